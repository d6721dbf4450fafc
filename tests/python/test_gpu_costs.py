"""What the GPU path asks of CUDA, counted on the emulated device, and what it does if refused."""

import itertools

import pytest
import torch

import emulated
import khop
from conftest import EMULATED
from khop._base.engine import C
from khop.cli import main
from support import fields, random_graph

pytestmark = EMULATED
DEVICE = torch.device("cuda:0")
NODES = 3000


def dataset(width=12):
    y = torch.arange(NODES) % 3
    return khop.Dataset(random_graph(NODES, 60_000), {"x": torch.rand(NODES, width), "y": y})


def loader_of(data, **options):
    return khop.NodeLoader(data, range(96), [15, 10, 5], batch_size=8, random_seed=0, **options)


def counts_of_a_batch(loader):
    batches = iter(loader)
    for _ in range(3):
        next(batches)
    with emulated.counting() as counts:
        next(batches)
    return counts


@pytest.mark.parametrize("kind", ["resident", "cached", "links"])
def test_a_batch_of_three_hops_keeps_to_its_budget(kind):
    data = dataset()
    if kind == "cached":
        columns = {**data.nodes, "x": khop.Features(data.nodes["x"], DEVICE, "20kB")}
        data = khop.Dataset(data.graph.pin(), columns)
    loader = loader_of(data, device=DEVICE)
    if kind == "links":
        pairs = torch.arange(48).view(2, -1)
        loader = khop.LinkLoader(data, pairs, [15, 10, 5], batch_size=2, device=DEVICE)
    counts = counts_of_a_batch(loader)
    assert counts.kernels.count("pick") == 3
    assert counts.launches <= 20
    assert counts.allocations <= 4
    assert counts.copies <= 2
    assert counts.waits <= 1
    assert 0 not in {call.stream for call in counts.of("kernel", "copy")}


def test_a_training_step_never_waits_and_multiplies_aligned_matrices():
    loader = loader_of(dataset(), device=DEVICE, fetch=["y"])
    model = khop.nn.GraphSAGE(12, 16, 3).to(DEVICE)
    batch, saved = next(iter(loader)), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with emulated.counting() as counts, hooks:
        torch.nn.functional.cross_entropy(model(batch), batch.y[:8]).backward()
    assert counts.waits == 0
    widths = {
        t.shape[1]
        for t in saved
        if t.dim() == 2 and len(t) in (8, *itertools.accumulate(batch.num_sampled_nodes))
    }
    assert {32, 40} <= widths  # for rows of 12 and 16


def test_a_staged_gather_has_two_buffers_in_flight_and_no_more():
    table, ids = khop.Features(torch.ones(1, 1 << 20), DEVICE, host="staged"), [0] * 32
    table[[0]]
    with emulated.counting() as counts:
        table[ids]
    events = [call.kind for call in counts.of("wait", "kernel") if call.name != "count_hits"]
    assert events == [
        "wait",
        "kernel",
        "kernel",
        "wait",
        "kernel",
        "wait",
        "kernel",
        "wait",
        "wait",
    ]


def test_batches_of_a_sampler_of_ones_own_are_uploaded_without_waiting():
    def draw(graph, seeds, random_seed):
        return khop.sample(graph, seeds, [3], random_seed=random_seed)

    loader = khop.NodeLoader(dataset(), range(96), sampler=draw, batch_size=8, device=DEVICE)
    counts = counts_of_a_batch(loader)
    assert (counts.waits, counts.copies > 0) == (0, True)


@pytest.mark.parametrize(("free", "ahead"), [(1 << 30, False), (1 << 20, True)])
def test_training_fetches_ahead_only_rows_that_cross_pcie(
    free, ahead, tmp_path, capsys, monkeypatch
):
    columns = {"x": torch.rand(400, 500), "y": torch.arange(400) % 3}
    khop.Dataset(random_graph(400, 400), columns).save(tmp_path / "data")
    flags = ["--device=cuda", "--epochs=1", "--hidden=2", "--fanouts=1"]
    monkeypatch.setattr(khop._base.devices, "free_bytes", lambda _: free)
    with emulated.counting() as counts:
        assert main(["train", str(tmp_path / "data"), "--out", str(tmp_path / "run"), *flags]) == 0
    assert ("x pinned in host memory" in capsys.readouterr().out) == ahead
    assert any(call.name == "gather" and call.stream for call in counts.calls) == ahead


def test_inference_keeps_its_layers_on_the_gpu_if_they_fit(monkeypatch):
    data, model = dataset(), khop.nn.GraphSAGE(12, 16, 3)
    expected = khop.infer(model, data)
    model.to(DEVICE)
    downloads = []
    for free in (1 << 30, 0):
        monkeypatch.setattr(khop._base.devices, "free_bytes", lambda _, free=free: free)
        with emulated.counting() as counts:
            torch.testing.assert_close(khop.infer(model, data), expected)
        pieces = counts.kernels.count("pick")  # each reads two sizes
        downloads.append([c.name for c in counts.of("copy")].count("device to host") - 2 * pieces)
    assert downloads[0] == pieces // 3  # the last layer's rows
    assert downloads[1] >= 2 * pieces  # every layer's, and the ids of the rows to stage


@pytest.mark.parametrize(
    "call", ["cudaLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync", "cudaEventCreateWithFlags"]
)
def test_a_failed_call_is_an_error_and_the_next_pass_is_right(call):
    data = khop.Dataset(random_graph(), {"x": torch.rand(300, 4)})
    options = {"batch_size": 8, "random_seed": 0}
    expected = [fields(batch) for batch in khop.NodeLoader(data, range(16), [2], **options)]
    loader = khop.NodeLoader(data, range(16), [2], device=DEVICE, **options)
    start = loader.state_dict()
    for nth in itertools.count(1):
        loader.load_state_dict(start)
        with emulated.failing(call, nth) as injection:
            try:
                batches = list(loader)
            except RuntimeError:
                batches = None
        if not injection.hits:
            break
        assert batches is None
    assert nth > 1
    assert [fields(batch) for batch in batches] == expected


def test_a_batch_that_does_not_fit_is_torchs_error_and_smaller_ones_still_work():
    data = khop.Dataset(random_graph(), {"x": torch.rand(300, 30_000, device=DEVICE)})
    with emulated.memory_limit(24 << 20):
        with pytest.raises(torch.OutOfMemoryError):
            next(iter(khop.NodeLoader(data, range(300), [1], batch_size=300)))
        assert len(next(iter(khop.NodeLoader(data, [0], [0], batch_size=1))).x) == 1


def test_the_doctor_names_the_form_of_the_kernels_that_fails(monkeypatch, capsys):
    spmm = khop.ops.spmm

    def faulty(graph, x, *more):
        return spmm(graph, x, *more) + (x.is_cuda and C.gpu_kernels() == "warp")

    monkeypatch.setattr(khop.ops, "spmm", faulty)
    monkeypatch.setattr(khop.cli._doctor, "_gpus", lambda: ["cuda:0"])
    monkeypatch.setattr(khop.cli._doctor, "_check_import", lambda: None)
    assert main(["doctor"]) == 1
    assert "the warp kernels fail; the plain ones pass" in capsys.readouterr().out
