"""Random walks against their exact odds, and what is built on them."""

import pytest
import torch

import khop
from support import assert_frequencies, edges, random_graph

# With a loop, a repeated edge and a dead end, node 4.
PAIRS = edges("1>0 2>0 3>0 0>1 2>1 2>1 4>1 0>2 1>2 3>2 2>2 0>3 2>3")
WEIGHTS = [1, 2, 0, 3, 1, 2, 1, 5, 1, 1, 2, 1, 4]


def exact_odds(length, p=1, q=1, restart=0, weighted=False):
    """Of every walk from node 0."""
    weights = WEIGHTS if weighted else [1] * len(WEIGHTS)
    lists = {node: [] for node in range(-1, 5)}
    for (source, node), weight in zip(PAIRS.t().tolist(), weights, strict=True):
        lists[node] += [(source, weight)] * (weight > 0)

    def steps(here, before):
        near = [source for source, _ in lists.get(before, ())]
        biased = [
            (x, w * (1 if before is None else 1 / p if x == before else 1 if x in near else 1 / q))
            for x, w in lists[here]
        ]
        total = sum(weight for _, weight in biased)
        moves = [(x, here, (1 - restart) * weight / total) for x, weight in biased]
        return [*moves, *[(0, None, restart)] * (restart > 0)] if moves else [(-1, None, 1)]

    walks = [((0,), None, 1.0)]
    for _ in range(length):
        walks = [
            ((*walk, node), last, chance * share)
            for walk, before, chance in walks
            for node, last, share in steps(walk[-1], before)
        ]
    odds = {}
    for walk, _, chance in walks:
        odds[walk] = odds.get(walk, 0) + chance
    return odds


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"p": 0.5, "q": 2}, {"p": 3, "q": 0.25}, {"restart": 0.3}, {"p": 4, "restart": 0.2}],
)
def test_walks_have_their_exact_odds(options, weighted):
    graph = khop.Graph.from_edges(PAIRS, weight=WEIGHTS)
    walks = khop.random_walks(graph, [0] * 40000, 3, weighted=weighted, random_seed=0, **options)
    assert_frequencies(map(tuple, walks.tolist()), exact_odds(3, weighted=weighted, **options))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_odds_hold_where_nearly_every_trial_is_rejected(weighted):
    # Node 1 cannot step back, which a tiny p makes the only step that a trial would keep.
    pairs, weights = edges("1>0 2>0 2>1 3>1 4>1"), [1, 1e-12, 1, 2, 3]
    graph = khop.Graph.from_edges(pairs, weight=weights)
    walks = khop.random_walks(graph, [0] * 9000, 2, p=1e-6, q=4, weighted=weighted, random_seed=0)
    masses = {2: 1, 3: 2 / 4, 4: 3 / 4} if weighted else {2: 1, 3: 1 / 4, 4: 1 / 4}
    odds = {node: mass / sum(masses.values()) for node, mass in masses.items()}
    assert_frequencies(walks[walks[:, 1] == 1, 2].tolist(), odds)


def test_after_a_dead_end_a_walk_holds_minus_one_even_if_it_may_restart():
    graph = khop.Graph.from_edges(edges("1>0 2>1"))
    assert khop.random_walks(graph, [0, 2], 3).tolist() == [[0, 1, 2, -1], [2, -1, -1, -1]]
    assert khop.random_walks(graph, [2], 2, restart=1).tolist() == [[2, -1, -1]]
    assert khop.random_walks(graph, [], 2).shape == (0, 3)
    assert khop.random_walks(graph, [1], 0).tolist() == [[1]]
    assert khop.random_walks(graph.reverse(), [2], 3).tolist() == [[2, 1, 0, -1]]


WROTE, BY = ("author", "wrote", "paper"), ("paper", "by", "author")
TYPED = khop.Graph.from_edges({WROTE: edges("5>0 6>1"), BY: edges("1>5 0>6 2>6")})


def test_a_metapath_repeats():
    walks = khop.random_walks(TYPED, [0] * 2000, 5, metapath=[WROTE, BY], random_seed=0)
    odds = {(0, 5, 1, 6, 0, 5): 0.5, (0, 5, 1, 6, 2, -1): 0.5}
    assert_frequencies(map(tuple, walks.tolist()), odds)
    assert khop.random_walks(TYPED, [1], 1, metapath=[WROTE]).tolist() == [[1, 6]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metapath": [WROTE, WROTE]}, "does not chain.*'author'.*'paper'"),
        ({"metapath": [WROTE]}, "does not chain"),
        ({"metapath": [WROTE, BY], "q": 2}, "one relation"),
        ({"metapath": [WROTE, BY], "restart": 0.1}, "one relation"),
        ({"metapath": [WROTE, BY], "weighted": True}, "built with weight"),
        ({}, "needs a metapath"),
    ],
)
def test_what_cannot_be_walked_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        khop.random_walks(TYPED, [0], 2, **options)


def test_the_bits_are_the_same_on_every_device_and_thread_count(place, set_threads):
    graph = random_graph(weight=torch.rand(3000))
    options = {"p": 0.5, "q": 2, "restart": 0.1, "weighted": True, "random_seed": 4}
    set_threads(1)
    expected = khop.random_walks(graph, range(300), 6, **options)
    set_threads(3)
    found = khop.random_walks(place(graph), range(300), 6, **options)
    assert found.device.type == place(graph).device.type
    assert torch.equal(found.cpu(), expected)


def test_a_link_loaders_targets_are_hidden_from_walks_in_both_directions():
    def check(graph, seeds, random_seed):
        assert set(khop.random_walks(graph, [0] * 50, 1)[:, 1].tolist()) == {2}
        assert set(khop.random_walks(graph.reverse(), [1] * 50, 1)[:, 1].tolist()) == {2}
        return khop.sample(graph, seeds, [1])

    graph = khop.Graph.from_edges(edges("1>2 1>0 2>0"))
    assert len(list(khop.LinkLoader(graph, [[1], [0]], sampler=check, batch_size=1))) == 1


def test_pinsage_ranks_other_nodes_by_their_visits(device):
    # Node 0 steps to 1, and from there, half of the time, to 2 or back to itself.
    graph = khop.Graph.from_edges(edges("1>0 2>1 0>1"), 4).to(device)
    pairs, visits = khop.pinsage_neighbors(graph, [0, 3], 5, walks=4000, random_seed=0)
    assert pairs.tolist() == [[1, 2], [0, 0]]
    assert visits[0] == 4000
    assert abs(visits[1] - 1000) < 4 * (4000 * 0.25 * 0.75) ** 0.5
    assert khop.pinsage_neighbors(graph, [0], 1)[0].tolist() == [[1], [0]]


def test_pinsage_counts_only_the_ends_of_a_metapath():
    pairs, visits = khop.pinsage_neighbors(TYPED, [0], 3, rounds=1, metapath=[WROTE, BY])
    assert (pairs.tolist(), visits.tolist()) == ([[1], [0]], [10])
    with pytest.raises(ValueError, match="lead back"):
        khop.pinsage_neighbors(TYPED, [0], 3, metapath=[WROTE])


def test_node2vec_separates_two_cliques_and_touches_only_the_rows_that_it_walks():
    clique = torch.cartesian_prod(torch.arange(10), torch.arange(10)).t()
    graph = khop.Graph.from_edges(torch.cat([clique, clique + 10], 1), 21)
    model = khop.nn.Node2Vec(graph, 8, length=5, window=2, negatives=5)
    optimizer = khop.nn.Adam(model.parameters(), lr=0.05)
    for _ in range(60):
        optimizer.zero_grad()
        model.loss(range(21)).backward()  # node 20 has no edge
        optimizer.step()
    assert model.embedding.weight.grad.is_sparse
    rows = torch.nn.functional.normalize(model(range(20)))
    alike = rows @ rows.t()
    assert min(alike[:10, :10].min(), alike[10:, 10:].min()) > alike[:10, 10:].max()
