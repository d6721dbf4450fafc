"""What a loader or a dataset is given is used as it was meant, or is refused or named."""

import pickle

import numpy as np
import pytest
import torch

import khop
import khop.dgl as dgl
from support import edges, fields, random_graph, star

GRAPH = khop.Graph.from_edges(edges("1>0 2>0 3>1 0>2"), 4)
TAKERS = {
    "seeds": lambda ids: khop.sample(GRAPH, ids, [1]),
    "exclude": lambda ids: khop.sample(GRAPH, [0], [1], exclude=ids),
    "loader": lambda ids: khop.NodeLoader(GRAPH, ids, [1], batch_size=1),
    "features": lambda ids: khop.Features(torch.eye(4), "cpu")[ids],
    "degrees": lambda ids: khop.sample(GRAPH, range(4), [1]).blocks[0].in_degrees(ids),
    "dgl": lambda ids: dgl.graph(([1, 2, 3, 0], [0, 0, 1, 2])).find_edges(ids),
}


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_a_mask_is_never_silently_read_as_ids(take):
    with pytest.warns(UserWarning, match="looks like a mask"):
        take(torch.tensor([0, 1, 1, 0], dtype=torch.uint8))
    with pytest.raises(TypeError, match="masked array"):
        take(np.ma.array([0, 3], mask=[False, True]))


def test_flags_among_ids_are_refused():
    with pytest.raises(TypeError, match="mixes True or False with ids"):
        khop.sample(GRAPH, [True, 2], [1])


@pytest.mark.parametrize(
    ("ids", "reason"),
    [([7, 7], "repeats 7"), (["a", "a"], "repeats 'a'"), ([1, "b"], "all integers or all text")],
)
def test_ids_that_repeat_or_mix_kinds_are_refused(ids, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        khop.Dataset(star(1), ids=ids)


def loader(graph=None, seeds=range(8), fanouts=(2,), **options):
    return khop.NodeLoader(graph or random_graph(), seeds, fanouts, batch_size=2, **options)


@pytest.mark.parametrize(
    ("other", "part"),
    [
        ({"fanouts": [9, 9]}, "sampling"),
        ({"replace": True}, "sampling"),
        ({"fanouts": None, "sampler": lambda g, s, _: khop.sample(g, s, [2])}, "sampling"),
        ({"seeds": range(1, 9)}, "seeds"),
        ({"exclude": [5]}, "seeds"),
    ],
)
def test_a_state_of_another_loader_is_refused(other, part):
    with pytest.raises(ValueError, match=f"another loader, by its '{part}'"):
        loader(**other).load_state_dict(loader().state_dict())


@pytest.mark.parametrize(
    "other", [{"pairs": [[0], [2]]}, {"negatives": 2}, {"hide_targets": False}]
)
def test_a_state_of_another_link_loader_is_refused(other):
    usual = {"data": GRAPH, "pairs": [[1], [0]], "fanouts": [2], "batch_size": 1}
    khop.LinkLoader(**usual).load_state_dict(state := khop.LinkLoader(**usual).state_dict())
    with pytest.raises(ValueError, match="another loader, by its 'seeds'"):
        khop.LinkLoader(**usual | other).load_state_dict(state)


def test_a_state_resumes_on_other_edges_with_a_warning():
    resumed = loader(star(299))
    with pytest.warns(UserWarning, match="its nodes or edges differ"):
        resumed.load_state_dict(loader().state_dict() | {"step": 3})
    assert [batch.input_id.tolist() for batch in resumed] == [[6, 7]]


def test_a_state_tells_which_edges_are_excluded():
    loader(exclude=[]).load_state_dict(loader().state_dict())
    with pytest.raises(ValueError, match="another loader"):
        loader(exclude=[1]).load_state_dict(loader(exclude=[0]).state_dict())


def test_stored_states_still_load_and_an_unknown_key_is_named():
    first = {"random_seed": 5, "epoch": 0, "step": 3, "num_items": 8, "batch_size": 2}
    first |= {"shuffle": False, "drop_last": False, "world_size": 1}
    second = first | {"seeds": 2473483827, "sampling": 1202054985, "graph": 230672845}
    expected = [fields(batch) for batch in loader(star(9), random_seed=5)][3:]
    for state in (first, second):
        (resumed := loader(star(9))).load_state_dict(state)
        assert [fields(batch) for batch in resumed] == expected
    with pytest.warns(UserWarning, match="does not use 'steps'"):
        resumed.load_state_dict(first | {"steps": 1})


class Named(khop.NodeLoader):
    def __init__(self, name):
        super().__init__(GRAPH, [0, 1], [2], batch_size=1, random_seed=0)
        self.name = name


def test_a_pickled_loader_keeps_its_class_and_its_attributes():
    own = Named("train")
    own.note = [1]
    twin = pickle.loads(pickle.dumps(own))
    assert (type(twin), twin.name, twin.note) == (Named, "train", [1])
    assert [*map(fields, twin)] == [*map(fields, own)]


def test_arguments_that_nothing_uses_are_named():
    with pytest.warns(UserWarning, match="negative_weight"):
        khop.LinkLoader(GRAPH, [[1], [0]], [1], batch_size=1, negatives=0, negative_weight=[1] * 4)
    with pytest.warns(UserWarning, match="cliques is not used"):
        khop.Features(torch.eye(2), "cpu", cliques=[[0]])
