"""Batches of fixed shapes, and steps that are captured over them."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F

import khop
from conftest import GPU
from support import fields, random_graph

NODES = 400
MODELS = {
    "sage": lambda: khop.nn.GraphSAGE(6, 8, 3, num_layers=2),
    "gcn": lambda: khop.nn.GCN(6, 8, 3, 2),
    "gat": lambda: khop.nn.Sequential(khop.nn.GATConv(6, 4, 2), khop.nn.GATConv(8, 3)),
}


def dataset(loops=False):
    generator = torch.Generator().manual_seed(0)
    pairs = torch.randint(NODES, (2, 3000), generator=generator)
    pairs = pairs if loops else pairs[:, pairs[0] != pairs[1]]
    columns = {"x": torch.rand(NODES, 6, generator=generator), "y": torch.arange(NODES) % 3}
    return khop.Dataset(khop.Graph.from_edges(pairs, NODES), columns)


def loader_of(data, seeds=130, **options):
    options = {"batch_size": 16, "shuffle": True, "random_seed": 0, **options}
    return khop.NodeLoader(data, range(seeds), [4, 3], **options)


def loss_of(model, batch):
    losses = F.cross_entropy(model(batch), batch.y[: batch.batch_size], reduction="none")
    return (losses * batch.seed_mask).sum() / batch.seed_mask.sum()


@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_no_output_and_no_gradient(device, name):
    data, model = dataset(loops=True), MODELS[name]().to(device).eval()
    loaders = (loader_of(data, 35, device=device, pad=pad) for pad in (False, True))
    for plain, padded in zip(*loaders, strict=True):
        assert padded.batch_size == 18
        assert torch.equal(padded.input_id[padded.seed_mask], plain.input_id)
        torch.testing.assert_close(model(padded)[padded.seed_mask], model(plain))
        torch.testing.assert_close(
            *(torch.autograd.grad(loss_of(model, b), model.parameters()) for b in (padded, plain))
        )


def test_an_epoch_has_few_shapes_and_they_do_not_follow_the_random_seed():
    graph = random_graph(20_000, 200_000)
    shapes = {True: set(), False: set()}
    for pad, seed in [(False, 0), (True, 0), (True, 1)]:
        for batch in loader_of(graph, 5000, batch_size=128, pad=pad, random_seed=seed):
            shapes[pad].add((*batch.num_sampled_nodes, *batch.num_sampled_edges))
    assert len(shapes[True]) <= 2 < 30 <= len(shapes[False])
    assert min(map(sum, shapes[True])) < 1.2 * max(map(sum, shapes[False]))


def test_a_batch_far_above_the_typical_one_still_fits():
    pairs = [[*range(1, 2001)], [0] * 2000]
    loader = khop.NodeLoader(khop.Graph.from_edges(pairs), range(50), [-1], batch_size=1, pad=True)
    hub, other, *_ = loader
    assert hub.blocks[0].in_degrees()[0] == 2000
    assert other.blocks[0].in_degrees()[0] == 0
    assert len(other.n_id) < 50


@pytest.mark.parametrize(
    "options", [{"num_workers": 1}, pytest.param({"device": "cuda", "disjoint": True}, marks=GPU)]
)
def test_padded_batches_are_the_same_from_every_source(options):
    data = dataset()
    expected = loader_of(data, 40, pad=True, disjoint="disjoint" in options)
    found = loader_of(data, 40, pad=True, **options)
    for batch, other in zip(found, pickle.loads(pickle.dumps(expected)), strict=True):
        assert fields(batch) == fields(other)
        assert batch.seed_mask.tolist() == other.seed_mask.tolist()
        assert other.batch is None or batch.batch.tolist() == other.batch.tolist()


@pytest.mark.parametrize(
    ("graph", "options", "named"),
    [
        (random_graph(), {"induced": True}, "induced"),
        (random_graph(), {"resample": True}, "resample"),
        (random_graph(), {"fanouts": [1] * 9}, "8 hops"),
        (random_graph(), {"fanouts": None, "sampler": print}, "sampler"),
        (random_graph(count=0), {}, "without edges"),
        (khop.Graph.from_edges({("a", "r", "a"): [[0], [1]]}), {"seeds": {"a": [0]}}, "typed"),
    ],
)
def test_what_cannot_be_padded_is_refused_when_the_loader_is_made(graph, options, named):
    with pytest.raises(ValueError, match=f"pad=True .*{named}"):
        khop.NodeLoader(graph, **{"seeds": [0], "fanouts": [1], **options}, batch_size=1, pad=True)


@pytest.mark.parametrize(("name", "fetch"), [("sage", None), ("gcn", ["y"]), ("gat", [])])
def test_a_captured_step_trains_as_the_plain_one_does(device, name, fetch):
    data, first = dataset(), MODELS[name]().to(device).eval()
    results, calls = [], []
    for wrap in (lambda step: step, khop.capture):
        model = copy.deepcopy(first)
        optimizer = torch.optim.Adam(model.parameters(), 0.01, capturable=device.type == "cuda")

        def step(batch, model=model, optimizer=optimizer):
            calls.append(model)
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        train = wrap(step)
        losses = [train(batch) for batch in loader_of(data, device=device, pad=True, fetch=fetch)]
        results.append([torch.stack(losses), *model.parameters()])
    torch.testing.assert_close(*results)
    assert calls.count(model) == (9 if device.type == "cpu" else 3)


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
def test_a_recording_is_not_replayed_on_another_datasets_rows(gpu):
    graph, total = random_graph(), khop.capture(lambda batch: batch.x.mean())
    for value in (1.0, 2.0):
        data = khop.Dataset(graph.to(gpu), {"x": torch.full((300, 2), value)})
        assert {float(total(b)) for b in loader_of(data, pad=True, fetch=[])} == {value}


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
def test_a_step_that_needs_the_host_is_refused_by_name(gpu):
    model = MODELS["gcn"]().to(gpu)
    run = khop.capture(model)
    with pytest.raises(RuntimeError, match="cannot be captured.*self-loops"):
        list(map(run, loader_of(dataset(loops=True), device=gpu, pad=True)))


def test_padding_belongs_to_no_true_seed_and_makes_no_hub(device):
    graph = random_graph(2000, 40_000, time=torch.zeros(40_000, dtype=torch.int64))
    options = {"seed_time": [1] * 256, "batch_size": 256, "device": device}
    (plain,), (padded,) = (loader_of(graph, 256, pad=pad, **options) for pad in (False, True))
    assert torch.equal(padded.batch.bincount()[:256], plain.batch.bincount())
    assert padded.blocks[0].in_degrees().max() <= 8
    assert torch.equal(*(b.blocks[0].eligible_degrees()[:256] for b in (plain, padded)))


def test_results_in_any_container_outlive_the_next_replay(device):
    batches = list(loader_of(dataset(), device=device, pad=True))
    found = list(map(khop.capture(lambda batch: batch.x[:3].max(1)), batches))
    torch.testing.assert_close([f.values for f in found], [b.x[:3].amax(1) for b in batches])
    with pytest.raises(TypeError, match="tensors or None, not 18"):
        khop.capture(lambda batch: batch.batch_size)(batches[0])


def test_gradients_without_an_optimisers_step_are_refused():
    model = MODELS["sage"]()
    step = khop.capture(lambda batch: loss_of(model, batch).backward())
    with pytest.raises(ValueError, match="must also call optimizer.step"):
        step(next(iter(loader_of(dataset(), pad=True))))


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
@pytest.mark.parametrize(("name", "value"), [("w", 0.5), ("y", torch.ones(1)), ("blocks", [])])
def test_what_a_replay_could_not_refill_is_refused(gpu, name, value):
    batch = next(iter(loader_of(dataset(), device=gpu, pad=True)))
    setattr(batch, name, value)
    with pytest.raises(ValueError, match=f"cannot refill the batch's '{name}'"):
        khop.capture(lambda _: None)(batch)


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
def test_a_replay_under_autocast_reads_the_weights_of_the_moment(gpu):
    layer, batch = (
        torch.nn.Linear(6, 1).to(gpu),
        next(iter(loader_of(dataset(), device=gpu, pad=True))),
    )
    step = khop.capture(lambda batch: layer(batch.x))
    with torch.autocast("cuda", torch.bfloat16), torch.no_grad():
        assert all(step(batch).any() for _ in range(3))
        layer.weight.zero_(), layer.bias.zero_()
        assert not step(batch).any()


def test_a_batch_that_is_not_padded_is_refused():
    with pytest.raises(ValueError, match="pad=True"):
        khop.capture(print)(next(iter(loader_of(dataset()))))
