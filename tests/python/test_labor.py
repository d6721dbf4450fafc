"""LABOR: each node's draw keeps its odds, and nodes agree on the neighbours that they share."""

import itertools
import math

import pytest
import torch

import khop
from support import assert_frequencies, fields, random_graph, star


def subsets(graph, fanout, times=3000, **options):
    """Node 0's edges, under one random seed after another."""
    loader = khop.NodeLoader(
        graph, [0] * times, [fanout], batch_size=1, labor=True, random_seed=1, **options
    )
    return [tuple(sorted(batch.e_id.tolist())) for batch in loader]


def successive_odds(weights, count):
    odds = dict.fromkeys(itertools.combinations([i for i, w in enumerate(weights) if w], count), 0)
    for subset in odds:
        for order in itertools.permutations(subset):
            left = itertools.accumulate((-weights[i] for i in order), initial=sum(weights))
            odds[subset] += math.prod(
                weights[i] / rest for i, rest in zip(order, left, strict=False)
            )
    return odds


def test_every_subset_is_equally_likely():
    assert_frequencies(subsets(star(6), 3), successive_odds([1] * 6, 3))


def test_with_weights_the_odds_are_those_of_successive_draws():
    weights = [1, 0, 2, 3, 6]
    drawn = subsets(star(5, weight=weights), 2, weighted=True)
    assert_frequencies(drawn, successive_odds(weights, 2))


def test_only_eligible_edges_are_ranked():
    graph, when = star(8, time=range(8)), {"seed_time": [6] * 2000, "window": 5}
    drawn = subsets(graph, 2, 2000, exclude=[3], **when)
    assert_frequencies(drawn, successive_odds([0, 1, 1, 0, 1, 1, 0, 0], 2))


def test_nodes_with_the_same_neighbours_draw_the_same_ones_in_any_relation():
    pairs = torch.cartesian_prod(torch.randperm(200), torch.arange(30)).t()
    graph = khop.Graph.from_edges({("a", "r", "b"): pairs, ("a", "s", "c"): pairs.flip(1)})
    seeds = {"b": range(30), "c": range(30)}
    drawn = [khop.sample(graph, seeds, [5], labor=True, random_seed=seed) for seed in (0, 1)]
    assert [len(sample.n_id["a"]) for sample in drawn] == [5, 5]
    assert drawn[0].num_sampled_edges == {key: [150] for key in graph.relations}
    assert set(drawn[0].n_id["a"].tolist()) != set(drawn[1].n_id["a"].tolist())


def test_a_batch_has_the_same_number_of_edges_in_its_first_hop_and_fewer_nodes():
    graph = random_graph(2000, 80000)
    plain, labor = (khop.sample(graph, range(100), [5], labor=flag) for flag in (False, True))
    assert plain.num_sampled_edges == labor.num_sampled_edges
    assert len(labor.n_id) < 0.8 * len(plain.n_id)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_bits_are_the_same_on_every_device(place, weighted):
    graph = random_graph(200, 20000, weight=torch.rand(20000))
    options = {
        "labor": True,
        "weighted": weighted,
        "exclude": range(0, 20000, 97),
        "random_seed": 3,
    }
    expected = khop.sample(graph, range(20), [7, 3], **options)
    assert fields(khop.sample(place(graph), range(20), [7, 3], **options)) == fields(expected)


@pytest.mark.parametrize("options", [{"replace": True}, {"temporal": "last", "seed_time": [1]}])
def test_what_cannot_combine_is_refused_when_the_loader_is_made(options):
    with pytest.raises(ValueError, match="labor"):
        khop.NodeLoader(star(3, time=[0, 0, 0]), [0], [2], batch_size=1, labor=True, **options)
