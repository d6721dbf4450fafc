import itertools

import numpy as np
import pytest
import torch

import khop
from reference import check_sample, random_case
from support import assert_frequencies, draws, edges, fields, random_graph, star


@pytest.mark.parametrize("group", [pytest.param(0, marks=pytest.mark.memcheck), *range(1, 10)])
def test_random_options_on_random_graphs_match_the_plain_reference(place, group):
    for seed in range(60 * group, 60 * group + 60):
        case = random_case(seed)
        got = khop.sample(place(case.graph()), **case.arguments(), random_seed=seed)
        check_sample(case, got)
        assert fields(got) == fields(
            khop.sample(case.graph(), **case.arguments(), random_seed=seed)
        )


@pytest.mark.parametrize(("seeds", "bad"), [([0, 5, 9], r"\[2\] is 9"), ([-1], r"\[0\] is -1")])
def test_a_seed_out_of_range_is_named_with_the_limit(place, seeds, bad):
    with pytest.raises(IndexError, match=rf"seeds{bad}.* 8 nodes"):
        khop.sample(place(star(7)), seeds, [2])


def test_fractional_seeds_are_refused():
    with pytest.raises(TypeError, match="seeds must hold integers"):
        khop.sample(star(7), [1.7], [2])


def test_a_mask_of_integers_draws_a_warning_and_a_boolean_one_selects():
    with pytest.warns(UserWarning, match="looks like a mask"):
        khop.sample(star(3), np.array([0, 1, 1, 0]), [2])
    assert khop.sample(star(3), [False, True, True, False], []).n_id.tolist() == [1, 2]
    with pytest.raises(ValueError, match="mask of shape"):
        khop.sample(star(3), [True], [2])


@pytest.mark.parametrize("fanouts", [[-2], [1.5], 3, "15", [[1]], [True]])
def test_bad_fanouts_are_refused(fanouts):
    with pytest.raises((TypeError, ValueError), match="fanouts"):
        khop.sample(star(3), [0], fanouts)


def test_a_repeated_seed_has_its_own_edges(place):
    got = khop.sample(place(star(4)), [0, 0], [-1])
    assert fields(got) == (
        [0, 0, 1, 2, 3, 4],
        [[2, 3, 4, 5] * 2, [0] * 4 + [1] * 4],
        [0, 1, 2, 3] * 2,
    )


def test_an_isolated_seed_among_self_loops_has_no_edges(place):
    got = khop.sample(place(khop.Graph.from_edges(edges("0>0 1>1 3>3"))), [2], [5, 5])
    assert fields(got) == ([2], [[], []], [])


@pytest.mark.parametrize(
    ("pairs", "seeds", "fanouts"),
    [([[1], [0]], [], [2]), ([], [0], [2]), ([[1], [0]], [0], [0]), ([[1], [0]], [0], [])],
    ids=["no seeds", "no edges", "fan-out 0", "no hops"],
)
def test_empty_samples_have_the_right_shape_and_dtype(place, pairs, seeds, fanouts):
    got = khop.sample(place(khop.Graph.from_edges(pairs, 2)), seeds, fanouts)
    assert got.n_id.tolist() == seeds
    assert (got.edge_index.shape, got.e_id.shape) == ((2, 0), (0,))
    assert {got.n_id.dtype, got.edge_index.dtype, got.e_id.dtype} == {torch.int64}
    assert [block.num_edges for block in got.blocks] == [0] * len(fanouts)


def test_every_pair_of_four_neighbours_is_equally_likely(place):
    pairs = dict.fromkeys(itertools.combinations(range(4), 2), 1 / 6)
    assert_frequencies(map(tuple, draws(place(star(4)), 2, 30_000).sort().values.tolist()), pairs)
    graph = star(4)
    by_seed = (khop.sample(graph, [0], [2], random_seed=s).e_id.tolist() for s in range(3000))
    assert_frequencies((tuple(sorted(pair)) for pair in by_seed), pairs)


@pytest.mark.parametrize("fanout", [25, 200])
def test_all_parts_of_a_hub_are_drawn_equally_often(place, fanout):
    quarters = draws(place(star(40_000)), fanout, 2000) // 10_000
    assert_frequencies(quarters.flatten().tolist(), dict.fromkeys(range(4), 1 / 4))


def test_a_large_subset_leaves_out_every_pair_equally_often():
    rows = draws(star(35), 33, 20_000).tolist()
    left_out = (tuple(sorted(set(range(35)).difference(row))) for row in rows)
    assert_frequencies(left_out, dict.fromkeys(itertools.combinations(range(35), 2), 1 / 595))


def test_seeds_draw_independently_with_replacement(place):
    sources = torch.arange(100_000)
    graph = khop.Graph.from_edges(torch.stack([sources + 100, sources // 1000]))
    got = khop.sample(place(graph), torch.arange(100), [25], replace=True, random_seed=0)
    assert 2445 < len(got.n_id) - 100 < 2495
    assert len((got.e_id % 1000).view(100, 25).unique(dim=0)) == 100


def test_torchs_generator_fixes_the_draws():
    graph, samples = random_graph(), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        samples.append(fields(khop.sample(graph, [1, 2, 3], [3, 3])))
    assert samples[0] == samples[1] != samples[2]


def test_a_sample_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError):
        khop.sample(star(3), [0] * 10_000, [2**31 - 1], replace=True)


@pytest.mark.parametrize("ids", [[3], [1], [-1]])
def test_block_degrees_take_local_ids_only(place, ids):
    block = khop.sample(place(khop.Graph.from_edges(edges("1>3 2>3"))), [3], [-1]).blocks[0]
    assert block.in_degrees([0]).tolist() == [2]
    with pytest.raises(IndexError, match="block ids are local"):
        block.in_degrees(ids)
