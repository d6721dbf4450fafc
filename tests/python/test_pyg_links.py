"""khop.pyg.LinkNeighborLoader, on graphs small enough to work by hand."""

import importlib.util

import pytest
import torch

import khop

if importlib.util.find_spec("torch_geometric") is None:
    pytest.skip("needs torch-geometric", allow_module_level=True)

from khop.pyg import LinkNeighborLoader

# isort: split
from torch_geometric.data import Data, HeteroData

RATES, REVERSE = ("user", "rates", "item"), ("item", "rev_rates", "user")


@pytest.fixture
def data():
    edges = torch.tensor([[0, 1, 2, 3, 0], [1, 0, 1, 2, 1]])
    return Data(
        edge_index=edges, at=torch.tensor([5, 5, 6, 1, 2]), born=torch.arange(4), num_nodes=4
    )


@pytest.fixture
def typed():
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 3, 9
    data[RATES].edge_index = torch.tensor([[0, 1, 2], [7, 7, 8]])
    data[REVERSE].edge_index = data[RATES].edge_index.flip(0)
    return data


def first(*args, **options):
    return next(iter(LinkNeighborLoader(*args, **options)))


def test_targets_index_sorted_distinct_seeds(data, device):
    batch = first(data, [0], [[3, 1], [1, 2]], torch.tensor([7, 8]), batch_size=2, device=device)
    assert batch.n_id.tolist() == [1, 2, 3]
    assert batch.edge_label_index.tolist() == [[2, 0], [0, 1]]
    assert (batch.edge_label.tolist(), batch.input_id.tolist()) == ([7, 8], [0, 1])
    assert {v.device for _, v in batch if isinstance(v, torch.Tensor)} == {device}


def test_targets_are_kept_unless_asked(data, typed):
    assert sorted(first(data, [-1]).e_id.tolist()) == [0, 1, 2, 4]
    assert first(data, [-1], hide_targets=True).e_id.tolist() == [2]
    timed = {"edge_label_index": [[0], [1]], "edge_label_time": [5], "time_attr": "at"}
    assert sorted(first(data, [-1], **timed).e_id.tolist()) == [0, 1, 4]
    assert first(data, [-1], hide_targets=True, **timed).e_id.tolist() == [4]
    batch = first(typed, [-1], RATES, hide_targets=True)
    assert (batch[RATES].e_id.tolist(), batch[REVERSE].e_id.tolist()) == ([1], [])


def test_binary_negatives_take_class_zero_and_their_targets_time(data, device):
    batch = first(
        data, [0], [[0, 2, 3], [1, 1, 2]], torch.tensor([0, 1, 0]), [0, 1, 2], time_attr="born",
        neg_sampling_ratio=0.5, batch_size=3, device=device,
    )  # fmt: skip
    assert batch.edge_label.tolist() == [1, 2, 1, 0, 0]
    assert batch.edge_label_time.tolist() == [0, 1, 2, 0, 1]
    assert batch.batch[batch.edge_label_index].tolist() == [[0, 1, 2, 0, 1]] * 2
    assert (batch.born[batch.edge_label_index[:, 3:]] <= batch.edge_label_time[3:]).all()


@pytest.mark.parametrize("amount", [1, 3])
def test_a_triplet_shares_its_batch_number(typed, amount, device):
    negatives = {"mode": "triplet", "amount": amount, "dst_weight": torch.eye(9)[4]}
    batch = first(
        typed, [-1], RATES, neg_sampling=negatives, disjoint=True, batch_size=3, device=device
    )
    user, item = batch["user"], batch["item"]
    assert user.n_id[user.src_index].tolist() == user.batch[user.src_index].tolist() == [0, 1, 2]
    assert item.n_id[item.dst_pos_index].tolist() == [7, 7, 8]
    assert item.dst_neg_index.shape == ((3,) if amount == 1 else (3, amount))
    assert item.n_id[item.dst_neg_index].unique().tolist() == [4]
    assert item.batch[item.dst_neg_index].view(3, -1).tolist() == [[i] * amount for i in range(3)]


def test_targets_need_not_be_a_relation_of_the_graph(typed):
    key = ("user", "will_buy", "item")
    batch = first(typed, [-1], (key, [[2], [7]]))
    assert batch[key].edge_label_index.tolist() == [[0], [0]]
    assert batch["item"].n_id.tolist() == [7, 8]


def test_a_typed_dataset_gives_hetero_data(typed):
    graph = khop.Graph.from_edges(typed.edge_index_dict, {"user": 3, "item": 9})
    batch = first(khop.Dataset(graph, {"user": {"x": torch.arange(3) + 10}}), [-1], RATES)
    assert type(batch) is HeteroData
    assert (batch["user"].x.tolist(), batch["item"].num_nodes) == ([10, 11], 1)


def test_calls_and_samplers_keep_labels_with_their_targets(data):
    loader = LinkNeighborLoader(data, [1], edge_label=torch.arange(5), sampler=[3, 2], batch_size=2)
    assert (len(loader), repr(loader)) == (1, "LinkNeighborLoader()")
    for batch in (*loader, loader([3, 2])):
        assert batch.n_id[batch.edge_label_index].tolist() == [[3, 2], [2, 1]]
        assert batch.edge_label.tolist() == batch.input_id.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_attr": "at"}, "both edge_label_time and time_attr"),
        ({"edge_label": [1]}, r"edge_label has shape \[1\] for 5 targets"),
        ({"edge_label": [1] * 5, "neg_sampling": "triplet"}, "edge_label cannot go with triplet"),
        ({"edge_label_index": [[0], [4]]}, r"edge_label_index\[1\]\[0\] is 4"),
        (
            {"neg_sampling": "triplet", "time_attr": "born", "edge_label_time": [-1] * 5},
            "no node exists before 0",
        ),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises((IndexError, ValueError), match=message):
        LinkNeighborLoader(data, [1], **options)


def test_typed_data_without_edges_gives_batches_without_edges():
    data = HeteroData(user={"x": torch.arange(3.0)}, item={"x": torch.arange(4.0)})
    targets = RATES, torch.tensor([[2], [3]])
    (batch,) = LinkNeighborLoader(data, [-1, -1], targets, batch_size=1)
    assert (batch["user"].x.tolist(), batch["item"].x.tolist()) == ([2], [3])
    assert (batch.edge_types, batch[RATES].edge_label_index.tolist()) == ([RATES], [[0], [0]])
    assert "edge_index" not in batch[RATES]


def test_time_attr_alone_is_refused_in_pygs_words(data):
    with pytest.raises(ValueError, match="'edge_label_time' is not set"):
        LinkNeighborLoader(data, [1], time_attr="at")
