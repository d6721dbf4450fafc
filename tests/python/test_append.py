"""`graph.append` gives the bits of a graph that was built at once, and leaves its own alone."""

import pickle
import threading

import pytest
import torch

import khop
from support import edges, fields

KINDS = ["plain", "weighted", "timed", "node times", "everything"]
OPTIONS = [
    {},
    {"replace": True},
    {"disjoint": True, "resample": True},
    {"labor": True},
    {"weighted": True},
    {"weighted": True, "replace": True},
    {"weighted": True, "labor": True},
    {"seed_time": 60},
    {"seed_time": 70, "window": 30, "temporal": "last"},
    {"seed_time": 50, "inclusive": True, "weighted": True},
    {"induced": True},
    {"exclude": [0, 5, 700, 750]},
]


class History:
    """Edges and nodes in the order in which they come. Node 3 is a hub, and times often tie."""

    def __init__(self, kind, nodes=150, count=3000):
        self.nodes = (torch.arange(count) * nodes // count).clamp(min=nodes // 3) + 1
        self.pairs = (torch.rand(2, count) * self.nodes).long()
        self.pairs[1, ::4] = 3
        self.given = {}
        if kind in ("weighted", "everything"):
            self.given["weight"] = torch.rand(count) * (
                (torch.rand(count) > 0.2) | (torch.arange(count) < 700)
            )
        if kind in ("timed", "everything"):
            late = torch.randint(30, [count]) * (torch.rand(count) < 0.2)
            self.given["time"] = torch.arange(count) // 30 - late
        self.born = torch.randint(90, [nodes]) if kind in ("node times", "everything") else None

    def build(self, end):
        count = int(self.nodes[max(end - 1, 0)])
        given = {name: values[:end] for name, values in self.given.items()}
        born = None if self.born is None else self.born[:count]
        return khop.Graph.from_edges(self.pairs[:, :end], count, node_time=born, **given)

    def extend(self, graph, end):
        start, count = graph.num_edges, int(self.nodes[end - 1])
        given = {name: values[start:end] for name, values in self.given.items()}
        born = None if self.born is None else self.born[graph.num_nodes : count]
        return graph.append(self.pairs[:, start:end], count, node_time=born, **given)

    def suits(self, options):
        has_times = "time" in self.given or self.born is not None
        return ("weight" in self.given or "weighted" not in options) and (
            has_times or "seed_time" not in options
        )


def drawn(graph, fanouts=(5, 3), seed_time=None, **options):
    seeds = torch.arange(graph.num_nodes).flip(0)
    times = None if seed_time is None else seed_time + seeds % 7
    got = khop.sample(graph, seeds, fanouts, random_seed=1, seed_time=times, **options)
    return fields(got), got.blocks[0].eligible_degrees().tolist()


def arrays(graph):
    whole = graph._structure
    groups = whole.node_arrays + whole.edge_arrays
    return [{name: (a.dtype, a.tolist()) for name, a in group.items()} for group in groups]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", [0, 600])
def test_every_version_samples_as_if_it_were_built_at_once(kind, start, place):
    history = History(kind)
    versions = [place(history.build(start))]
    for end in (601, 602, 610, 800, 801, 830, 860, 2000, 2040, 3000):
        versions.append(history.extend(versions[-1], end))
    for graph in versions[4::3]:
        built = history.build(graph.num_edges)
        assert graph.device == versions[0].device
        for options in filter(history.suits, OPTIONS):
            assert graph._structure.native.is_folded <= bool({"induced", "exclude"} & {*options})
            for fanouts in ([5, 3], [70], [-1]):
                assert drawn(graph, fanouts, **options) == drawn(built, fanouts, **options)
        assert arrays(graph) == arrays(built)


@pytest.mark.parametrize("kind", KINDS)
def test_two_appends_to_one_graph_do_not_see_each_other(kind):
    one, other = History(kind), History(kind)
    other.pairs[:, :2000] = one.pairs[:, :2000]
    for name, values in other.given.items():
        values[:2000] = one.given[name][:2000]
    if one.born is not None:
        other.born[: one.nodes[1999]] = one.born[: one.nodes[1999]]
    shared = one.extend(one.extend(one.build(1000), 1990), 2000)
    first, second = one.extend(shared, 2040), other.extend(shared, 2040)
    first = one.extend(first, 2050)
    assert arrays(second) == arrays(other.build(2040))
    assert arrays(first) == arrays(one.build(2050))
    assert arrays(shared) == arrays(one.build(2000))


def test_a_typed_graph_grows_where_it_is_told(place):
    buys, likes = ("user", "buys", "item"), ("item", "like", "item")
    times = {"item": [5, 6], "user": None}
    graph = khop.Graph.from_edges(
        {buys: edges("0>0 1>1"), likes: edges("0>1")}, time={buys: [1, 2]}, node_time=times
    )
    later = place(graph).append(
        {buys: edges("2>2 0>0")}, time={buys: [3, 0]}, node_time={"item": [4]}
    )
    later = later.append({likes: edges("2>1")}, {"user": 5})
    pairs = {buys: edges("0>0 1>1 2>2 0>0"), likes: edges("0>1 2>1")}
    built = khop.Graph.from_edges(
        pairs, {"user": 5}, time={buys: [1, 2, 3, 0]}, node_time={"item": [5, 6, 4]}
    )
    found, expected = (khop.sample(g, {"item": [0, 1, 2]}, [-1, -1]) for g in (later, built))
    assert fields(found) == fields(expected)
    assert arrays(later) == arrays(built)


def test_loaders_walks_and_whole_graph_operators_take_a_grown_graph(place):
    history = History("plain")
    built, x = place(history.build(3000)), torch.randn(150, 4)

    def grown():
        return history.extend(history.extend(place(history.build(1000)), 2000), 3000)

    def batches(graph, loader, inputs):
        return [fields(b) for b in loader(graph, inputs, [4, 4], batch_size=50, random_seed=0)]

    uses = [
        lambda g: batches(g, khop.NodeLoader, torch.arange(150)),
        lambda g: batches(g, khop.LinkLoader, history.pairs[:, -90:]),
        lambda g: khop.random_walks(g, range(150), 5, q=2, random_seed=0).tolist(),
        lambda g: khop.ops.spmm(g.to("cpu"), x).tolist(),
        lambda g: (g.in_degrees().tolist(), g.out_degrees().tolist(), g.nbytes),
        lambda g: arrays(g.reverse()),
        lambda g: arrays(pickle.loads(pickle.dumps(g))),
    ]
    for use in uses:
        assert use(grown()) == use(built)


def test_a_node_loader_does_not_fold_the_graph(place):
    history = History("timed")
    graph = history.extend(place(history.build(1000)), 1100)
    list(khop.NodeLoader(graph, range(50), [3], batch_size=20, seed_time=[40] * 50))
    assert not graph._structure.native.is_folded


def test_far_apart_nodes_and_many_new_ones_are_found():
    graph = khop.Graph.from_edges(edges("1>0"), 20_000)
    graph = graph.append(edges("5>16383 6>16384 7>63 8>64")).append([], 70_000)
    graph = graph.append(edges("9>69999 2>0")).append([], 200_000)
    got = khop.sample(graph, [0, 63, 64, 65, 16383, 16384, 20_000, 69_999, 199_999], [-1])
    assert got.n_id[got.edge_index].tolist() == [
        [1, 2, 7, 8, 5, 6, 9],
        [0, 0, 63, 64, 16383, 16384, 69999],
    ]


def test_old_copies_of_lists_do_not_pile_up():
    graph, folds = khop.Graph.from_edges(torch.zeros(2, 5000).long(), weight=torch.ones(5000)), 0
    for _ in range(100):
        graph = graph.append(edges("0>0"), weight=[1.0])
        folds += graph._structure.native.is_folded
    assert 5 < folds < 20  # a copy of the list takes 140 kB, and about a megabyte may go to waste


def test_readers_of_earlier_graphs_are_not_disturbed():
    history, faults = History("timed"), []
    latest = [history.build(500)]

    def read():
        while (graph := latest[0]).num_edges < 3000:
            if drawn(graph, seed_time=60) != drawn(history.build(graph.num_edges), seed_time=60):
                faults.append(graph.num_edges)

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for end in range(505, 3001, 5):
        latest[0] = history.extend(latest[0], end)
    for reader in readers:
        reader.join()
    assert not faults


def test_node_times_may_be_those_of_the_new_nodes_or_of_all():
    graph = khop.Graph.from_edges(edges("0>1"), node_time=[5, 6])
    expected = arrays(khop.Graph.from_edges(edges("0>1"), node_time=[5, 6, 7, 8]))
    assert arrays(graph.append([], node_time=[7, 8])) == expected
    assert arrays(graph.append([], 4, node_time=[5, 6, 7, 8])) == expected


@pytest.mark.parametrize(
    ("built", "given", "error", "cause"),
    [
        ({}, {"num_nodes": 1}, ValueError, "num_nodes"),
        ({}, {"num_nodes": 2}, IndexError, r"edge_index\[0\]\[0\] is 2"),
        ({}, {"weight": [1.0]}, ValueError, "have no weights"),
        ({}, {"node_time": [1]}, ValueError, "have no times"),
        ({"time": [1]}, {}, ValueError, "need time"),
        ({"time": [1]}, {"time": [1, 2]}, ValueError, "time"),
        ({"weight": [1.0]}, {"weight": [-1.0]}, ValueError, r"weight\[0\] is -1"),
        ({"node_time": [1, 2]}, {}, ValueError, "1 new ones need node_time"),
        (
            {"node_time": [1, 2]},
            {"num_nodes": 3, "node_time": [1, 9, 3]},
            ValueError,
            "1 new nodes",
        ),
    ],
)
def test_edges_that_do_not_fit_the_graph_are_refused(built, given, error, cause):
    graph = khop.Graph.from_edges(edges("0>1"), **built)
    before = arrays(graph)
    with pytest.raises(error, match=cause):
        graph.append(edges("2>1"), **given)
    assert arrays(graph) == before
