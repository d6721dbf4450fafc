"""Samplers and columns from outside the package get all that a loader gives."""

import itertools
import multiprocessing
import os
import pickle
import threading

import pytest
import torch

import khop
from support import edges, fields, random_graph, typed_data
from toys import NODES, Squares, one_step, ring


def toy_loader(**options):
    data = khop.Dataset(ring(), {"x": Squares()}, {"w": torch.arange(2 * NODES) * 10})
    options = {"sampler": one_step, "batch_size": 8, "shuffle": True, "random_seed": 3, **options}
    return khop.NodeLoader(data, range(NODES), **options)


def contents(batches):
    return [(fields(b), b.x.tolist(), b.w.tolist(), b.length.tolist()) for b in batches]


def by_fanouts(graph, seeds, random_seed):
    return khop.sample(graph, seeds, [3, 2], random_seed=random_seed)


def test_a_toy_sampler_and_column_give_their_own_edges_and_rows(device):
    batches = list(toy_loader(device=device))
    assert sorted(torch.cat([b.n_id[: b.batch_size] for b in batches]).tolist()) == [*range(NODES)]
    for batch in batches:
        sources, destinations = batch.n_id[batch.edge_index]
        assert batch.x.device == batch.w.device == batch.length.device == device
        assert destinations.tolist() == batch.input_id.tolist()
        assert ((sources - destinations) % NODES).tolist() == batch.length.tolist()
        assert batch.x.tolist() == [[v, v * v] for v in batch.n_id.tolist()]
        assert batch.w.tolist() == (10 * (destinations + NODES * (batch.length - 1))).tolist()
    assert set(torch.cat([b.length for b in batches]).tolist()) == {1, 2}


@pytest.mark.parametrize("fetch", [None, []])
def test_threads_and_workers_give_the_same_batches(fetch, set_threads):
    set_threads(1)
    expected = contents(toy_loader())
    set_threads(4)
    assert contents(toy_loader(fetch=fetch)) == expected
    assert contents(toy_loader(fetch=fetch, num_workers=2)) == expected
    assert contents(pickle.loads(pickle.dumps(toy_loader(fetch=fetch)))) == expected


@pytest.mark.slow
def test_spawned_workers_get_the_sampler_and_the_column(monkeypatch):
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    assert contents(toy_loader(num_workers=1, fetch=[])) == contents(toy_loader())


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_loader_resumes(num_workers):
    first, second = toy_loader(), toy_loader(random_seed=9, num_workers=num_workers)
    earlier, stream = contents(first), iter(first)
    list(itertools.islice(stream, 3))
    second.load_state_dict(first.state_dict())
    rest = contents(stream)
    assert contents(second) == rest != earlier[3:]


def test_batches_are_made_ahead_on_other_threads():
    calls, ahead = [], threading.Event()

    class Watched(Squares):
        def gather(self, ids):
            calls.append(threading.get_ident())
            if len(calls) > 1:
                ahead.set()
            return super().gather(ids)

    stream = iter(
        khop.NodeLoader(khop.Dataset(ring(), {"x": Watched()}), range(9), [1], batch_size=1)
    )
    next(stream)
    assert ahead.wait(60)
    assert threading.get_ident() not in calls


def test_a_forked_child_goes_on_with_the_pass():
    expected, stream = contents(toy_loader()), iter(toy_loader())
    next(stream)
    if (child := os.fork()) == 0:
        os._exit(contents(stream) != expected[1:])
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("links", [False, True])
def test_a_sampler_that_calls_khop_gives_the_built_in_batches(typed, links):
    data = typed_data() if typed else khop.Dataset(random_graph())
    graph = data.graph
    if links:  # targets that are edges, so that there is something to hide
        pairs = khop.split_links(data, 0, 0, relation=graph.relations[2] if typed else None)[
            0
        ].pairs
        make = lambda *a, **k: khop.LinkLoader(data, pairs, *a, **k)  # noqa: E731
    else:
        seeds = {"paper": range(30), "author": range(5)} if typed else range(100)
        make = lambda *a, **k: khop.NodeLoader(data, seeds, *a, **k)  # noqa: E731
    options = {"batch_size": 16, "shuffle": True, "random_seed": 1}
    ours, theirs = make(sampler=by_fanouts, **options), make([3, 2], **options)
    assert [*map(fields, ours)] == [*map(fields, theirs)]


def test_hand_picked_edges_cannot_show_a_link_its_own_target():
    star = edges("1>0 2>0 3>0 4>0 0>1 0>2 0>3 0>4")

    def all_edges(graph, seeds, random_seed):
        return khop.Sample.from_hops(graph, seeds, [star[:, torch.isin(star[1], seeds)]])

    graph = khop.Graph.from_edges(star)
    (batch,) = khop.LinkLoader(graph, edges("1>0"), sampler=all_edges, batch_size=1, negatives=0)
    assert batch.n_id[batch.edge_index].tolist() == edges("2>0 3>0 4>0").tolist()
    assert batch.blocks[0].eligible_degrees()[:2].tolist() == [3, 0]

    def own_graph(_, seeds, random_seed):
        return khop.sample(graph, seeds, [-1])

    with pytest.raises(ValueError, match="hides the batch's targets"):
        list(khop.LinkLoader(graph, edges("1>0"), sampler=own_graph, batch_size=1))


@pytest.mark.parametrize("resample", [False, True])
def test_a_sample_of_given_edges_equals_the_drawn_one(resample):
    data, seeds = typed_data(), {"paper": [3, 1, 8], "author": [2]}
    drawn = khop.sample(data.graph, seeds, [3, 2], resample=resample)
    hops, ids = [{}, {}], [{}, {}]
    for key, rows in drawn.edge_index.items():
        ends = torch.stack([drawn.n_id[key[0]][rows[0]], drawn.n_id[key[2]][rows[1]]])
        sizes = drawn.num_sampled_edges[key]
        hops[0][key], hops[1][key] = ends.split(sizes, dim=1)
        ids[0][key], ids[1][key] = drawn.e_id[key].split(sizes)
    given = khop.Sample.from_hops(data.graph, seeds, hops, e_id=ids, resample=resample)
    assert fields(given) == fields(drawn)
    model = khop.nn.RGCN({}, 4, 2, 2, graph=data.graph)
    torch.testing.assert_close(model(given), model(drawn))


def test_given_edges_are_grouped_and_a_repeated_seed_gets_them_all():
    sample = khop.Sample.from_hops(ring(), [4, 2, 4], [edges("9>2 7>4 2>4"), edges("4>7")])
    assert sample.n_id.tolist() == [4, 2, 4, 7, 9]
    assert sample.edge_index.tolist() == [[3, 1, 4, 3, 1, 0], [0, 0, 1, 2, 2, 3]]
    assert (sample.num_sampled_nodes, sample.num_sampled_edges) == ([3, 2, 0], [5, 1])
    assert sample.e_id.tolist() == [-1] * 6


@pytest.mark.parametrize(
    ("hops", "e_id", "error", "message"),
    [
        (["50>0"], None, IndexError, r"hops\[0\]\[0\].* 50"),
        (["1>0", "2>-1"], None, IndexError, r"hops\[1\]\[1\].* -1"),
        (["2>1"], None, ValueError, "into node 1, which that hop does not expand"),
        (["1>0", "2>0"], None, ValueError, "into node 0, .* resample=True"),
        (["1>0"], [[1]], ValueError, "does not run from 1 to 0"),
        (["2>0"], [[1]], ValueError, "does not run from 2 to 0"),
        (["1>0"], [[100]], IndexError, "has 100 edges"),
        (["1>0"], [[0, 0]], ValueError, "2 entries for 1 edges"),
        (["1>0"], [], ValueError, "each of the 1 hops"),
    ],
)
def test_wrong_edges_are_refused(hops, e_id, error, message):
    with pytest.raises(error, match=message):
        khop.Sample.from_hops(ring(), [0], [*map(edges, hops)], e_id=e_id)


@pytest.mark.parametrize(
    ("sampler", "error", "message"),
    [
        (lambda g, s, _: s, TypeError, "must return a khop.Sample"),
        (lambda g, s, _: khop.sample(g, s.flip(0), [1]), ValueError, "in the order given"),
        (lambda g, s, _: khop.sample(g, s.add_(1) % NODES, [1]), ValueError, "of its seeds"),
        (lambda g, s, _: khop.sample(random_graph(), s, [1]), ValueError, "the loader's nodes"),
        (lambda g, s, _: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_wrong_sample_is_refused(sampler, error, message):
    with pytest.raises(error, match=message):
        list(toy_loader(sampler=sampler))


def test_a_sampler_cannot_replace_a_field_that_the_blocks_would_not_follow():
    def filtered(graph, seeds, random_seed):
        sample = one_step(graph, seeds, random_seed)
        sample.edge_index = sample.edge_index[:, :1]
        return sample

    with pytest.raises(ValueError, match="edge_index.*from_hops"):
        list(toy_loader(sampler=filtered))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_edges_of_another_graph_have_no_edge_columns(num_workers):
    other = khop.Graph.from_edges(torch.randint(NODES, (2, 900)), NODES)
    for sampler in (
        lambda graph, seeds, _: khop.sample(other, seeds, [2]),
        lambda graph, seeds, _: khop.Sample.from_hops(graph, seeds, [seeds.expand(2, -1)]),
    ):
        batch = next(iter(toy_loader(sampler=sampler, num_workers=num_workers)))
        assert batch.x[:, 0].tolist() == batch.n_id.tolist()
        with pytest.raises(ValueError, match="no edge columns"):
            batch.edges["w"]


def test_what_cannot_reach_a_sampler_is_refused_when_the_loader_is_made(tmp_path):
    for options in ({"fanouts": [2]}, {"sampler": None}):
        with pytest.raises(TypeError, match="either fanouts"):
            toy_loader(**options)
    for options in ({"replace": True}, {"seed_time": range(NODES)}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} does not reach a sampler"):
            toy_loader(**options)
    khop.distributed.partition(ring(), 2, tmp_path / "parts")
    with pytest.raises(ValueError, match="needs the whole graph"):
        khop.NodeLoader(khop.open(tmp_path / "parts"), [0], sampler=one_step, batch_size=1)


def test_a_column_of_ones_own_feeds_models_and_is_saved(tmp_path):
    column, model = Squares(), khop.nn.GraphSAGE(2, 4, 3, 2)
    data, rows = khop.Dataset(ring(), {"x": column}), column.gather(torch.arange(NODES))
    assert data.nodes["x"] is column
    expected = model(ring(), rows)
    (batch,) = khop.NodeLoader(data, range(NODES), [-1, -1], batch_size=NODES, fetch=[])
    torch.testing.assert_close(model(batch), expected)
    torch.testing.assert_close(khop.infer(model, data), expected)
    data.save(tmp_path / "data")
    assert torch.equal(khop.open(tmp_path / "data").nodes["x"], rows)


@pytest.mark.parametrize("wrong", [lambda ids: torch.ones(1, 2), lambda ids: ids.expand(2, -1).T])
def test_rows_of_the_wrong_shape_or_dtype_are_refused(wrong):
    column = Squares()
    column.gather = wrong
    with pytest.raises(ValueError, match=r"nodes\['x'\].gather returned"):
        list(khop.NodeLoader(khop.Dataset(ring(), {"x": column}), [0], [2], batch_size=1))


class Plain(khop.nn.Layer):
    def forward(self, block, x):
        ends = x if isinstance(x, tuple) else (x,)
        assert {type(rows) for rows in ends} == {torch.Tensor}
        return khop.ops.spmm(block, ends[0])


class Wrapped(khop.nn.SAGEConv):
    def forward(self, block, x):
        assert type(x) is torch.Tensor
        return super().forward(block, x)


def test_a_users_layers_and_hooks_get_ordinary_tensors():
    graph = typed_data().graph
    typed = khop.Dataset(graph, {t: {"x": torch.randn(n, 4)} for t, n in graph.num_nodes.items()})
    (batch,) = khop.NodeLoader(typed, {"paper": [0, 1]}, [2], batch_size=2, fetch=[])
    layers = {key: Plain() for key in graph.relations} | {
        graph.relations[0]: khop.nn.SAGEConv(4, 4)
    }
    assert khop.nn.Sequential(khop.nn.HeteroConv(layers))(batch)["paper"].shape == (2, 4)

    data, seen = khop.Dataset(ring(), {"x": torch.randn(NODES, 4)}), []
    (batch,) = khop.NodeLoader(data, [0, 1], [2, 2], batch_size=2, fetch=[])
    model = khop.nn.GraphSAGE(4, 16, 4, 2)
    expected = model(batch)
    model.convs[0].register_forward_hook(lambda _, given, out: seen.append((type(given[1]), out)))
    torch.testing.assert_close(model(batch), expected)
    assert seen[0][0] is torch.Tensor
    assert seen[0][1].min() < 0  # the layer's own output, before the model's ReLU
    model.convs[0] = Wrapped(4, 16)
    assert model(batch).shape == khop.infer(model, data, [0, 1]).shape == (2, 4)
