"""The engine's dropout, which large activations on the CPU take."""

import pytest
import scipy.stats
import torch

import khop
from khop.nn._linear import dropout


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr("khop.nn._linear.POOLED_BYTES", 0)


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.9])
def test_elements_are_dropped_independently_and_the_rest_are_scaled(chance):
    out = dropout(torch.ones(4000, 67), chance)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - chance)])
    gone = (out == 0).long()
    odds = torch.tensor([1 - chance, chance], dtype=torch.float64)
    for first, second in [
        (gone[:, :66:2], gone[:, 1::2]),
        (gone[:, :16], gone[:, 16:32]),
        (gone[::2], gone[1::2]),
        (gone, (dropout(torch.ones(4000, 67), chance) == 0).long()),
    ]:
        seen = (2 * first + second).flatten().bincount()
        assert scipy.stats.chisquare(seen, odds.outer(odds).flatten() * seen.sum()).pvalue > 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_torchs_seed_fixes_the_mask_at_every_simd_level_and_thread_count(dtype, set_threads):
    x, before, found = torch.randn(5000, 37).to(dtype), khop._C.simd_level(), []
    for threads, level in enumerate(khop._C.simd_levels(), 1):
        khop._C.set_simd_level(level), set_threads(threads), torch.manual_seed(1)
        found.append(dropout(x, 0.5, after_relu=True))
    khop._C.set_simd_level(before), torch.manual_seed(1)
    expected = x.relu() * dropout(torch.ones(5000, 37), 0.5).to(dtype)
    assert all(torch.equal(out, expected) for out in found)


@pytest.mark.parametrize("after_relu", [False, True])
def test_gradients_of_both_orders_pass_the_numerical_check(after_relu):
    def run(x):
        torch.manual_seed(0)
        return dropout(x.t(), 0.3, after_relu).sin()

    x = torch.randn(9, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, x)
    assert torch.autograd.gradgradcheck(run, x)


def test_a_nan_is_never_hidden():
    assert dropout(torch.full((50, 20), torch.nan), 0.5, after_relu=True).isnan().all()
