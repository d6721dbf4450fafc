"""A batch is plain data."""

import pickle

import pytest
import scipy.sparse
import torch

import khop
from conftest import GPU
from support import fields, random_graph, typed_data


def dataset(nodes=300):
    loops = torch.arange(20).expand(2, -1)
    graph = khop.Graph.from_edges(torch.cat([torch.randint(300, (2, 3000)), loops], 1), nodes)
    columns = {"x": torch.randn(nodes, 4), "s": scipy.sparse.eye(nodes, 5, dtype="float32")}
    return khop.Dataset(graph, columns, {"w": torch.arange(3020)})


def link_batch(data, **options):
    pairs = torch.randint(20, (2, 4))
    return next(iter(khop.LinkLoader(data, pairs, [3, 3], batch_size=4, fetch=[], **options)))


def twin(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_pickled_batch_has_every_field_and_column(num_workers):
    data, model = dataset(), khop.nn.GCN(4, 4, 2, 2)
    batch = link_batch(data, num_workers=num_workers)
    expected = model(batch)
    expected.sum().backward()  # which leaves the engine's own objects on the blocks
    batch.note = "kept"
    got = twin(batch)
    assert (type(got), fields(got), got.note) == (khop.LinkBatch, fields(batch), "kept")
    for name in ("pairs", "labels", "triplets", "input_id", "seed_mask"):
        assert torch.equal(getattr(got, name), getattr(batch, name))
    assert torch.equal(got.x, data.nodes["x"][got.n_id])
    assert torch.equal(got.s.to_dense(), data.nodes["s"].to_dense()[got.n_id])
    assert torch.equal(got.w, got.e_id)
    torch.testing.assert_close(model(got), expected)
    assert torch.equal(twin(batch.blocks[0]).edge_index, batch.blocks[0].edge_index)


def test_a_pickle_holds_neither_the_graph_nor_the_tables():
    sizes = []
    for nodes in (300, 300_000):
        torch.manual_seed(0)
        sizes.append(len(pickle.dumps(link_batch(dataset(nodes), negatives=0, random_seed=0))))
    assert sizes[1] < 2 * sizes[0]


def test_a_batch_of_partitions_pickles_with_what_it_fetched(tmp_path):
    data = dataset()
    khop.distributed.partition(data, 2, tmp_path / "parts")
    (batch,) = khop.NodeLoader(khop.open(tmp_path / "parts"), [0], [3], batch_size=1, fetch=["x"])
    got = twin(batch)
    assert torch.equal(got.x, data.nodes["x"][got.n_id])
    with pytest.raises(ValueError, match="add 'w' to fetch"):
        got.edges["w"]


@pytest.mark.parametrize("target", ["meta", pytest.param("cuda:0", marks=GPU)])
def test_to_moves_a_copy_with_its_blocks_and_its_later_columns(target):
    data = typed_data()
    (batch,) = khop.NodeLoader(data, {"paper": [0, 1]}, [2], batch_size=2, disjoint=True)
    batch.own = [torch.ones(2)]
    assert batch.blocks[0].device.type == "cpu"
    moved = batch.to(target)
    key = data.graph.relations[0]
    tensors = [moved.n_id["paper"], moved.edge_index[key], moved.e_id[key], moved.batch["paper"]]
    tensors += [moved.x["paper"], moved.input_id["paper"], moved.own[0], moved.blocks[0][key].e_id]
    tensors.append(moved.blocks[0][key].eligible_degrees())
    assert {tensor.device for tensor in tensors} == {torch.device(target)}
    assert batch.x["paper"].is_cpu
    assert batch.n_id["paper"].is_cpu


def test_a_moved_batch_gives_the_same_output(device):
    batch, model = link_batch(dataset()), khop.nn.GCN(4, 4, 2, 2)
    expected = model(batch)
    torch.testing.assert_close(
        model.to(device)(batch.to(device, non_blocking=True)).cpu(), expected
    )


def test_pinning_gathers_the_columns_and_pins_each_tensor_once(monkeypatch):
    pinned = []
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda t: pinned.append(t.clone()) or pinned[-1]
    )
    data = dataset()
    got = link_batch(data).pin_memory()
    for tensor in (got.n_id, got.edge_index, got.pairs, got.x, got.w):
        assert sum(tensor is copy for copy in pinned) == 1
    assert torch.equal(got.x, data.nodes["x"][got.n_id])


def test_repr_shows_shapes_without_gathering():
    class Unread:
        shape, dtype, gather = (5, 7), torch.float32, NotImplemented

    data = khop.Dataset(khop.Graph.from_edges([[1, 2, 3], [0, 0, 4]]), {"x": Unread()})
    (batch,) = khop.NodeLoader(data, [0], [-1], batch_size=1, fetch=[])
    assert repr(batch) == "Batch(batch_size=1, n_id=[3], edge_index=[2, 2], x=[3, 7])"


def test_a_model_takes_a_sample_and_its_rows():
    graph, x, model = random_graph(), torch.randn(300, 4), khop.nn.GCN(4, 4, 2, 2)
    sample = khop.sample(graph, [5, 9], [-1, -1])
    torch.testing.assert_close(model(sample, x[sample.n_id]), model(graph, x)[[5, 9]])
    with pytest.raises(ValueError, match="needs x"):
        model(sample)
    with pytest.raises(ValueError, match=r"x\[sample.n_id\]"):
        model(sample, x)
