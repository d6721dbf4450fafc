"""Scores and pair features, against hand-worked cases and slow references."""

import math

import numpy as np
import pytest
import torch

import khop
from khop._base.engine import C, context
from khop._graph import structure_of
from khop._training.objectives import Classes, Number, Tags
from khop._training.scores import macro_f1, separation
from khop._training.tasks.ranks import _top_scores
from khop._training.tasks.rules import recent_means


def test_a_tie_counts_half_in_the_area_and_shares_a_threshold_in_average_precision():
    found = separation(torch.tensor([3.0, 1, 1, 0]), torch.tensor([True, True, False, False]))
    assert found.scores == pytest.approx({"roc_auc": 3.5 / 4, "average_precision": (1 + 2 / 3) / 2})


def test_a_part_with_one_class_has_no_area():
    assert separation(torch.rand(3), torch.ones(3, dtype=torch.bool)).scores["roc_auc"] is None


def test_macro_f1_counts_the_classes_that_occur_or_are_predicted():
    said, true = torch.tensor([0, 0, 1, 3]), torch.tensor([0, 1, 1, 1])
    assert macro_f1(said, true, 5) == pytest.approx((2 / 3 + 2 / 4 + 0) / 3)


def test_tags_and_numbers_are_scored_as_by_hand():
    y = torch.tensor([[1, 0], [1, torch.nan]])
    assert Tags(["a", "b"]).score(torch.tensor([[1.0, 1], [-1, 1]]), y).scores["f1"] == 0.5
    found = Number(10, 2).score(torch.tensor([[0.0], [1]]), torch.tensor([10.0, 14]))
    assert found.scores == {"r2": 0.5, "mae": 1}


@pytest.mark.parametrize(
    ("counts", "guide"),
    [
        ([60, 40], "roc_auc"),
        ([98, 2], "average_precision"),
        ([30, 30, 40], "accuracy"),
        ([90, 5, 5], "macro_f1"),
    ],
)
def test_the_balance_of_the_classes_decides_which_score_chooses_the_epoch(counts, guide):
    y = torch.repeat_interleave(torch.tensor(counts))
    assert Classes(list("abc"[: len(counts)])).guide(y) == guide


def test_a_querys_held_out_links_compete_for_its_twenty_places():
    # Among wrong answers, query 0's links rank 1 and 20, so in its list they stand 1st and 21st.
    scores, _ = _top_scores(torch.tensor([0, 1, 0]), torch.tensor([20.0, 3, 1]))
    assert scores["recall@20"] == pytest.approx((1 / 2 + 1) / 2)
    assert scores["ndcg@20"] == pytest.approx((1 / (1 + 1 / math.log2(3)) + 1 / 2) / 2)


def test_recent_means_take_only_the_last_rows_that_were_known():
    events = (
        torch.tensor([0, 0, 0, 1]),
        torch.tensor([1, 2, 3, 1]),
        torch.tensor([[8.0, 2, 4, 6]]).T,
    )
    nodes, times = torch.tensor([0, 0, 0, 1, 2]), torch.tensor([1, 3, 9, 9, 9])
    found = recent_means(events, nodes, times, 2, torch.tensor([[3.0]]))
    assert found[:, 0].tolist() == pytest.approx([3, 13 / 3, 3, 4.5, 3])


@pytest.mark.parametrize("timed", [False, True])
def test_pair_features_count_only_what_came_strictly_before(timed):
    rng = np.random.default_rng(0)
    events, asked = (rng.integers(12, size=(3, count)) for count in (150, 700))
    graph = khop.Graph.from_edges(events[:2], 12, time=events[2] if timed else None)
    history = C.PairHistory(context(), structure_of(graph).native, 0)
    sources, targets, times = torch.from_numpy(asked)
    found = history.features(context(), sources, targets, times if timed else times[:0])

    def expected(a, b, now):
        past = [(s, t, at) for s, t, at in events.T if at < now or not timed]
        row = []
        for pair in ((a, b), (b, a)):
            met = [at for s, t, at in past if (s, t) == pair]
            row += [len(met), now - max(met) if met and timed else 0]
        near = [{s + t - v for s, t, _ in past if v in (s, t)} - {v} for v in (a, b)]
        return [*row, len(near[0] & near[1])]

    assert found.view(-1, 5).tolist() == [expected(*row) for row in asked.T]
    with pytest.raises(IndexError, match="sources"):
        history.features(context(), sources + 12, targets, times[:0])
