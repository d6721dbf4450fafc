"""khop.pyg.NeighborLoader, on graphs small enough to work by hand."""

import importlib.util
import itertools
import pickle

import numpy as np
import pytest
import torch

import khop
from support import run_python

if importlib.util.find_spec("torch_geometric") is None:
    pytest.skip("needs torch-geometric", allow_module_level=True)

from khop.pyg import NeighborLoader

# isort: split
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors

EDGES = torch.tensor([[3, 1, 2, 4, 0, 2], [1, 0, 0, 2, 4, 1]])


@pytest.fixture
def data():
    return Data(
        x=torch.arange(5.0)[:, None] * 10,
        edge_index=EDGES,
        edge_attr=torch.arange(6) + 100,
        at=torch.tensor([1, 5, 6, 2, 3, 9]),
        born=torch.tensor([4, 4, 7, 0, 0]),
    )


def first(*args, **options):
    return next(iter(NeighborLoader(*args, **options)))


def ids(loader):
    return [batch.input_id.tolist() for batch in loader]


def test_a_batch_has_pygs_attributes(data, device):
    data.scale = torch.tensor([2.0, 3.0])
    batch = first(data, [-1, -1], [0], device=device)
    assert type(batch) is Data
    assert batch.n_id.tolist() == [0, 1, 2, 3, 4]
    assert batch.edge_index.tolist() == [[1, 2, 3, 2, 4], [0, 0, 1, 1, 2]]
    assert batch.e_id.tolist() == [1, 2, 0, 5, 3]
    assert batch.edge_attr.tolist() == [101, 102, 100, 105, 103]
    assert (batch.num_sampled_nodes, batch.num_sampled_edges) == ([1, 2, 2], [2, 3])
    assert (batch.batch_size, batch.input_id.tolist(), batch.batch) == (1, [0], None)
    assert {v.device for _, v in batch if isinstance(v, torch.Tensor)} == {device}
    assert data.edge_index is EDGES
    assert "n_id" not in data


@pytest.mark.filterwarnings("ignore:Sparse")
def test_attributes_of_every_kind_follow_their_nodes(data):
    data.update({"names": list("abcde"), "codes": np.array(list("vwxyz")), "y": np.arange(5)})
    data.update({"title": "graph", "bag": torch.eye(5).to_sparse(), "num_nodes": 5})
    data.update({"n_id": torch.arange(5) + 50, "e_id": torch.arange(6) + 60})
    data.pair_index = torch.arange(12).view(2, 6)
    batch = first(data, [-1], [2])
    assert (batch.names, batch.codes.tolist(), batch.y.tolist()) == (["c", "e"], ["x", "z"], [2, 4])
    assert (batch.title, batch.num_nodes) == ("graph", 2)
    assert (batch.n_id.tolist(), batch.e_id.tolist()) == ([52, 54], [63])
    assert batch.bag.indices().tolist() == [[0, 1], [2, 4]]
    assert batch.pair_index.tolist() == [[3], [9]]


def test_a_pass_sees_attributes_changed_before_it(data):
    loader = NeighborLoader(data, [-1], [2])
    del loader.data.x
    loader.data.num_nodes, loader.data.y = 5, torch.arange(5) * 2
    (batch,) = loader
    assert (batch.x, batch.y.tolist()) == (None, [4, 8])


def test_input_ids_of_a_mask_are_node_ids(data):
    mask = torch.tensor([False, True, False, True, True])
    assert ids(NeighborLoader(data, [1], mask, batch_size=2)) == [[1, 3], [4]]
    assert ids(NeighborLoader(data, [1], [1, 3, 4], batch_size=2)) == [[0, 1], [2]]
    assert ids(NeighborLoader(data, [1], mask, batch_size=3, input_id=[7, 8, 9])) == [[7, 8, 9]]


def test_time_is_inclusive_and_defaults_to_the_seeds_own(data):
    batch = first(data, [-1], [0, 0], torch.tensor([5, 4]), time_attr="at", batch_size=2)
    assert (batch.e_id.tolist(), batch.batch.tolist()) == ([1], [0, 1, 0])
    assert batch.seed_time.tolist() == [5, 4]
    assert first(data, [-1], [0], time_attr="born").n_id.tolist() == [0, 1]
    assert first(data, [1], [0], [9], time_attr="at", temporal_strategy="last").e_id.tolist() == [2]


def test_zero_weight_edges_are_never_drawn(data):
    data.weight = torch.tensor([1.0, 0, 1, 1, 1, 1])
    assert first(data, [20], [0], weight_attr="weight", replace=True).e_id.tolist() == [2] * 20


def test_subgraph_types(data):
    assert sorted(first(data, [-1], [0], subgraph_type="induced").e_id.tolist()) == [1, 2, 5]
    with pytest.warns(UserWarning, match="directed"):
        assert sorted(first(data, [-1], [0], directed=False).e_id.tolist()) == [1, 2, 5]
    batch = first(data, [-1], [0], subgraph_type="bidirectional")
    assert batch.edge_index.tolist() == [[1, 2, 0, 0], [0, 0, 1, 2]]
    assert batch.edge_attr.tolist() == [101, 102, 101, 102]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_adj_t_comes_back_as_the_batchs_matrix(layout):
    dense = torch.zeros(5, 5).index_put_((EDGES[1], EDGES[0]), torch.arange(6.0) + 1)
    batch = first(
        Data(adj_t=dense.to_sparse(layout=layout), num_nodes=5), [-1], [2, 1], batch_size=2
    )
    assert batch.n_id.tolist() == [2, 1, 4, 3]
    assert batch.adj_t.layout == layout
    assert batch.adj_t.to_dense().tolist() == [[0, 0, 4, 0], [6, 0, 0, 1], [0] * 4, [0] * 4]


def test_typed_nodes_come_in_the_order_of_the_datas_relations(device):
    data = HeteroData()
    data["user"].x, data["item"].num_nodes = torch.arange(3.0), 2
    data["user", "views", "item"].edge_index = torch.tensor([[2], [0]])
    data["user", "buys", "item"].edge_index = torch.tensor([[1], [0]])
    batch = first(data, [-1], "item", device=device)
    assert batch["user"].x.tolist() == [2, 1]
    assert batch["buys"].edge_index.tolist() == [[1], [0]]
    assert (batch["item"].num_nodes, batch["item"].batch_size) == (1, 1)
    fanouts = NumNeighbors({("user", "views", "item"): [0]}, default=[5])
    assert first(data, fanouts, ("item", [0]))["user"].n_id.tolist() == [1]
    with pytest.raises(TypeError, match="input_nodes must be a node type"):
        NeighborLoader(data, [1])


@pytest.mark.parametrize("time_attr", ["time", "at"])
def test_a_dataset_gives_its_columns_and_times(data, time_attr):
    graph = khop.Graph.from_edges(EDGES, time=data.at if time_attr == "time" else None)
    dataset = khop.Dataset(graph, {"x": data.x}, {"at": data.at})
    batch = first(dataset, [-1], [0], [5], time_attr=time_attr)
    assert (batch.x.tolist(), batch.at.tolist(), batch.num_nodes) == ([[0], [10]], [5], 2)


def test_samplers_decide_the_batches(data):
    loader = NeighborLoader(data, [1], sampler=[4, 0, 2], batch_size=2)
    assert (len(loader), ids(loader)) == (2, [[4, 0], [2]])
    ragged = [[3], [1, 1, 0], [4, 2, 0], [2, 4], [0, 3]]
    loader = NeighborLoader(data, [1], [4, 3, 2, 1, 0], batch_sampler=ragged)
    assert (len(loader), ids(loader)) == (5, ragged)
    assert [b.n_id[: b.batch_size].tolist() for b in loader] == [[4 - i for i in b] for b in ragged]
    endless = NeighborLoader(data, [1], sampler=itertools.cycle([1, 2]))
    assert ids(itertools.islice(endless, 3)) == [[1], [2], [1]]


def test_generators_fix_each_pass():
    data = Data(num_nodes=40)
    generator = torch.Generator().manual_seed(1)
    loader = NeighborLoader(data, [1], batch_size=40, shuffle=True, generator=generator)
    one, two = ids(loader), ids(loader)
    generator.manual_seed(1)
    assert ids(loader) == one != two
    assert sorted(one[0]) == list(range(40))


def test_it_behaves_as_a_data_loader(data):
    loader = NeighborLoader(
        data, [-1], batch_size=2, drop_last=True, transform=lambda b: b.n_id.tolist(),
        num_workers=3, persistent_workers=True, pin_memory=True, filter_per_worker=True,
    )  # fmt: skip
    assert (len(loader), len(loader.dataset), repr(loader)) == (2, 5, "NeighborLoader()")
    assert list(loader) == [[0, 1, 2, 3], [2, 3, 4]]
    assert loader([4]) == [4, 0]
    loader.transform = None
    assert [b.x.sum() for b in pickle.loads(pickle.dumps(loader))] == [60, 90]
    with pytest.raises(IndexError, match="index gives 5, but the loader has 5 inputs"):
        loader([5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform_sampler_output": print}, "does not support transform_sampler_output"),
        ({"neighbor_sampler": object()}, "does not support neighbor_sampler"),
        ({"fanout": 1}, "no argument 'fanout'"),
        ({"batch_size": None}, "batch_size must be an integer"),
        ({"subgraph_type": "full"}, "subgraph_type is 'full'"),
        ({"input_nodes": [5]}, r"input_nodes\[0\] is 5"),
        ({"input_time": [1]}, "input_time needs time_attr"),
        ({"time_attr": "at"}, "input_time is needed"),
        ({"time_attr": "when"}, "time_attr is 'when'"),
        ({"weight_attr": "mass"}, "weight_attr is 'mass'"),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises((IndexError, TypeError, ValueError), match=message):
        NeighborLoader(data, [1], **options)


@pytest.mark.slow
def test_only_khop_pyg_needs_the_extra():
    result = run_python(
        """
        import sys
        import khop
        assert "torch_geometric" not in sys.modules
        sys.modules["torch_geometric"] = None
        import khop.pyg
        """
    )
    assert "pip install 'khop[pyg]'" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("pairs", [EDGES, torch.cat([EDGES, EDGES[:, 1:3]], 1)])
def test_edge_attributes_follow_edge_index_beside_an_adj_t_in_another_order(pairs, layout):
    count = pairs.shape[1]
    whole = torch.zeros(5, 5).index_put_(tuple(pairs.flip(0)), torch.arange(count) + 1.0, True)
    adj_t = whole.to_sparse(layout=layout)
    data = Data(edge_index=pairs, edge_attr=torch.arange(count), adj_t=adj_t, num_nodes=5)
    batch = first(data, [-1], input_nodes=torch.arange(5), batch_size=5)
    assert sorted(batch.edge_attr.tolist()) == list(range(count))
    assert torch.equal(batch.edge_index, pairs[:, batch.edge_attr])
    assert torch.equal(batch.adj_t.to_dense(), whole)


def test_attributes_that_a_batch_could_not_cut_are_refused_by_name(data):
    adj_t = torch.eye(5).to_sparse()
    with pytest.raises(ValueError, match="sparse attribute 'adj_2hop'"):
        first(Data(edge_index=EDGES, adj_2hop=adj_t, num_nodes=5), [1])
    with pytest.raises(ValueError, match="edge_attr.* has 6 rows for 5 edges"):
        first(Data(adj_t=adj_t, edge_attr=data.edge_attr, num_nodes=5), [1])
    data.adj_t = adj_t
    with pytest.raises(ValueError, match="edge_attr follows edge_index"):
        first(data, [1])
