"""Types, weights and time. test_sample.py checks their combinations against the reference."""

import itertools
import math

import pytest
import torch

import khop
from support import assert_frequencies, draws, edges, fields, star

BUYS, REVERSE = ("user", "buys", "item"), ("item", "rev_buys", "user")
WEIGHTS = [0.5, 0.0, 3.0, 1.0, 8.0, 2.5]


def successive_draws(weights, count):
    """The exact chance of each subset."""
    chances = {}
    for order in itertools.permutations([i for i, w in enumerate(weights) if w], count):
        left = [sum(weights) - sum(weights[j] for j in order[:i]) for i in range(count)]
        chance = math.prod(weights[i] / total for i, total in zip(order, left, strict=True))
        chances[tuple(sorted(order))] = chances.get(tuple(sorted(order)), 0) + chance
    return chances


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    ("options", "eligible"),
    [
        ({}, range(6)),
        ({"exclude": [3]}, [0, 1, 2, 4, 5]),
        ({"seed_time": [6] * 30_000, "window": 4}, [2, 3, 4, 5]),
    ],
    ids=["all", "excluded", "window"],
)
def test_weighted_draws_follow_the_exact_chances(place, replace, options, eligible):
    graph = place(star(6, weight=WEIGHTS, time=range(6)))
    weights = [weight if i in eligible else 0 for i, weight in enumerate(WEIGHTS)]
    rows = draws(graph, 3, 30_000, weighted=True, replace=replace, **options)
    if replace:
        assert_frequencies(((e,) for e in rows.flatten().tolist()), successive_draws(weights, 1))
    else:
        assert_frequencies(map(tuple, rows.sort().values.tolist()), successive_draws(weights, 3))


def test_a_filtered_list_is_drawn_uniformly(place):
    graph = place(star(6, time=[0] * 6, node_time=[0, 0, 9, 0, 0, 0, 0]))
    rows = draws(graph, 2, 20_000, seed_time=[5] * 20_000, exclude=[4])
    chances = dict.fromkeys(itertools.combinations([0, 2, 3, 5], 2), 1 / 6)
    assert_frequencies(map(tuple, rows.sort().values.tolist()), chances)


def test_zero_weight_edges_are_never_drawn(place):
    got = khop.sample(place(star(4, weight=[0, 0, 1, 1])), [0], [3], weighted=True)
    assert got.e_id.tolist() == [2, 3]


def test_a_tiny_weight_never_rounds_to_zero(place):
    graph = place(star(4, weight=[1e308, 5e-324, 1e308, 0]))
    assert khop.sample(graph, [0], [3], weighted=True).e_id.tolist() == [0, 1, 2]


@pytest.mark.parametrize("bad", [-1.0, math.nan, math.inf])
def test_bad_weights_are_refused(bad):
    with pytest.raises(ValueError, match=r"weight\[1\] is .*finite and not negative"):
        star(2, weight=[1, bad])


def test_the_time_bound_is_strict_unless_inclusive(place):
    graph = place(khop.Graph.from_edges(edges("1>0 0>1 1>2"), time=[1, 2, 3]))
    assert khop.sample(graph, [1], [-1], seed_time=[2]).e_id.tolist() == []
    assert khop.sample(graph, [1], [-1], seed_time=[2], inclusive=True).e_id.tolist() == [1]


def test_extreme_times_do_not_overflow(place):
    least, most = -(2**63), 2**63 - 1
    graph = place(star(3, time=[least, 0, most]))
    got = khop.sample(graph, [0] * 3, [-1], seed_time=[least, -5, most], window=most)
    assert got.e_id.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed_time": [1], "temporal": "last", "replace": True}, "draws nothing"),
        ({"seed_time": [1], "temporal": "last", "weighted": True}, "draws nothing"),
        ({"window": 3}, "need seed_time"),
        ({"seed_time": [1, 2]}, "2 entries for 1 seeds"),
        ({"weighted": True}, "built with weight"),
    ],
)
def test_options_that_mean_nothing_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        khop.sample(star(2, time=[0, 1]), [0], [1], **options)


def test_a_seed_type_that_nothing_points_at_draws_a_warning():
    with pytest.warns(UserWarning, match="'user'.*reverse relations"):
        khop.sample(khop.Graph.from_edges({BUYS: edges("0>0")}), {"user": [0]}, [1])


def test_reverse_relations_share_ids_times_and_weights():
    graph = khop.add_reverse_relations(
        khop.Graph.from_edges(
            {BUYS: edges("0>2 0>1 0>0")}, time={BUYS: [9, 1, 1]}, weight={BUYS: [1, 1, 0]}
        )
    )
    assert graph.relations == khop.add_reverse_relations(graph).relations == [REVERSE, BUYS]
    got = khop.sample(graph, {"user": [0]}, [-1], seed_time={"user": [5]}, weighted=True)
    assert (got.e_id[REVERSE].tolist(), got.n_id["item"].tolist()) == ([1], [1])


def test_one_loader_mixes_seed_types_and_every_type_is_in_every_batch(device):
    graph = khop.add_reverse_relations(
        khop.Graph.from_edges({BUYS: edges("0>1 1>1 2>0")}, {"shop": 2}, time={BUYS: [1, 2, 3]})
    )
    data = khop.Dataset(graph, {"user": {"x": [10, 11, 12]}}, {BUYS: {"price": [5, 6, 7]}})
    seeds, times = {"user": [2, 0], "item": [1]}, {"user": [3, 9], "item": [2]}
    first, second = khop.NodeLoader(data, seeds, [-1], batch_size=2, seed_time=times, device=device)
    assert fields(first)[0] == {"item": [1], "shop": [], "user": [2, 0]}
    assert fields(second)[0] == {"item": [1], "shop": [], "user": [0]}
    assert (first.batch_size, second.input_id["user"].tolist()) == (
        {"item": 1, "shop": 0, "user": 1},
        [1],
    )
    assert {t: rows.tolist() for t, rows in first.x.items()} == {"user": [12, 10]}
    assert torch.equal(first.edges["price"][BUYS].cpu(), torch.tensor([5]))
