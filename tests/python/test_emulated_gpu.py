"""The emulated device is strict where CUDA is: each mistake here shows, and its remedy works."""

import ctypes
import subprocess
import sys

import pytest
import torch

import emulated
import khop
from conftest import EMULATED
from khop._base.engine import C
from khop._data import as_table
from support import run_python

pytestmark = EMULATED

GPU = torch.device("cuda:0")
INVALID_VALUE, ALREADY_REGISTERED = 1, 712


def cuda(name, *arguments):
    """Calls the runtime with integers and addresses, and returns its status."""
    status = getattr(emulated.runtime(), name)(*map(ctypes.c_void_p, arguments))
    emulated.runtime().cudaGetLastError()
    return status


def malloc(size):
    start = ctypes.c_void_p()
    assert cuda("cudaMalloc", ctypes.addressof(start), size) == 0
    return start.value


def floats_at(address, count):
    """A tensor that claims to be on the first GPU, wherever its memory is."""
    storage = torch._C._construct_storage_from_data_pointer(address, GPU, 4 * count)
    return torch.empty(0, device=GPU).set_(storage)


def gather(rows, ids):
    """One of khop's kernels, which trusts its ids."""
    return as_table(rows.view(-1, 1), "rows").gather(torch.as_tensor(ids, device=GPU).view(-1))


def the_fault():
    (fault,) = emulated.take_faults()
    return fault


def settled(*values):
    tensor = torch.tensor(values, device=GPU)
    torch.cuda.synchronize()
    return tensor


@pytest.fixture
def side():
    """A second stream, with no memory cached for it or for any other."""
    torch.cuda.empty_cache()
    return torch.cuda.Stream()


def test_host_code_that_reads_device_memory_is_a_fault():
    x = settled(1.0)
    ctypes.string_at(x.data_ptr(), 4)
    assert "host code read or wrote device memory" in the_fault()


def test_a_fault_that_nobody_took_fails_the_process():
    done = run_python(
        "import ctypes, torch; ctypes.string_at(torch.ones(1, device='cuda').data_ptr(), 4)"
    )
    assert done.returncode != 0
    assert "host code read or wrote device memory" in done.stderr


def test_fresh_memory_holds_garbage(side):
    with torch.cuda.stream(side):
        assert torch.empty(1000, device=GPU).isnan().all()


def test_a_kernel_may_read_host_memory_only_while_it_is_locked():
    host = torch.arange(1000.0)
    rows = floats_at(host.data_ptr(), 1000)
    gather(rows, 7)
    assert "'gather' on cuda:0 was given host memory that is not page-locked" in the_fault()
    assert cuda("cudaHostRegister", host.data_ptr(), host.nbytes, 0) == 0
    assert gather(rows, 7).item() == 7
    gather(rows, 7)
    assert cuda("cudaHostUnregister", host.data_ptr()) == 0  # which waits for nothing
    assert "not page-locked" in the_fault()


def test_a_kernel_may_read_another_device_only_with_peer_access():
    """In a process of its own, since peer access cannot be taken back."""
    done = run_python(
        """
        import torch, emulated
        from khop._base.engine import C, context
        far = torch.ones(1).to("cuda:1")
        storage = torch._C._construct_storage_from_data_pointer(far.data_ptr(), torch.device(0), 4)
        near = torch.empty(0, device=0).set_(storage)
        near + 1
        print(emulated.take_faults())
        C.enable_peer_access(context(near.device), 1)
        assert (near + 1).item() == 2
        """
    )
    assert done.returncode == 0, done.stderr
    assert "memory of cuda:1, without peer access" in done.stdout


def test_a_kernel_that_strays_or_reads_freed_memory_fails_the_wait():
    start = malloc(4096)
    rows = floats_at(start, 1024)
    gather(rows, 1024)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        torch.cuda.synchronize()
    assert "'gather' on cuda:0 touched memory" in the_fault()
    assert cuda("cudaFree", start) == 0
    gather(rows, 0)
    assert "memory that is freed" in the_fault()


def test_freeing_waits_for_its_own_device_only():
    start, host = malloc(8), torch.zeros(2, pin_memory=True)
    for gpu in range(2):
        host[gpu].copy_(torch.ones((), device=gpu), non_blocking=True)
    assert cuda("cudaFree", start) == 0
    assert host.tolist() == [1, 0]


def test_locking_refuses_zero_bytes_and_overlaps_and_a_copy_may_not_leave_a_lock():
    host, out = torch.ones(1000, dtype=torch.uint8), torch.empty(250, device=GPU)
    start = host.data_ptr()
    assert cuda("cudaHostRegister", start, 0, 0) == INVALID_VALUE
    assert cuda("cudaHostRegister", start + 100, 100, 0) == 0
    for first in (1, 199):
        assert cuda("cudaHostRegister", start + first, 100, 0) == ALREADY_REGISTERED
    assert cuda("cudaMemcpyAsync", out.data_ptr(), start + 100, 101, 4, 0) == INVALID_VALUE
    assert cuda("cudaMemcpyAsync", out.data_ptr(), start + 100, 100, 4, 0) == 0
    assert cuda("cudaHostUnregister", start + 100) == 0
    assert "unlocked before a queued copy" in the_fault()


@pytest.mark.parametrize("wait", ["made", "forgotten", "taken out"])
def test_a_reader_that_does_not_wait_runs_before_the_writer(side, wait):
    x = settled(0)
    with torch.cuda.stream(side):
        x += 1
    with emulated.skipping("cudaStreamWaitEvent", 1 if wait == "taken out" else 2):
        if wait != "forgotten":
            torch.cuda.current_stream().wait_stream(side)
    assert x.item() == (wait == "made")


def test_a_wait_runs_no_more_than_it_must_and_a_whole_device_runs_backwards(side):
    x = settled(1)
    event = torch.cuda.current_stream().record_event()
    x += 1
    event.synchronize()
    with torch.cuda.stream(side):
        x *= 10
    torch.cuda.synchronize()
    assert x.item() == 11


@pytest.mark.parametrize("recorded", [False, True])
def test_memory_that_is_reused_too_early_is_overwritten(side, recorded):
    with torch.cuda.stream(side):
        x = settled(1.0)
    y = x + 1
    if recorded:
        x.record_stream(torch.cuda.current_stream())
    del x
    with torch.cuda.stream(side):
        torch.full((1,), 7.0, device=GPU)
    side.synchronize()
    assert y.item() == (2 if recorded else 8)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_pageable_copy_uses_its_host_memory_at_once_and_a_pinned_one_later(pinned):
    up, down = (torch.ones(1, pin_memory=pinned) for _ in range(2))
    with emulated.counting() as counts:
        x = up.to(GPU, non_blocking=True)
        up += 1
        down.copy_(x * 10, non_blocking=True)
    assert (down.item(), counts.waits) == ((1, 0) if pinned else (10, 2))
    torch.cuda.synchronize()
    assert down.item() == (20 if pinned else 10)


def test_work_that_is_polled_or_that_fills_the_queue_comes_to_an_end():
    x, host = settled(1.0), torch.zeros(1, pin_memory=True)
    x += 1
    event = torch.cuda.current_stream().record_event()
    assert not event.query()
    assert any(event.query() for _ in range(1000))
    for _ in range(5000):
        host.copy_(x, non_blocking=True)
    assert host.item() == 2


def test_operators_refuse_mixed_devices_but_take_host_numbers_and_indices():
    x = settled(1.0, 2.0)
    for other in (torch.ones(2), torch.ones(2, device=1)):
        with pytest.raises(RuntimeError, match="same device"):
            x + other
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2)[settled(0)]
    assert (x * torch.tensor(3))[torch.tensor([1])].tolist() == [6]


def test_a_wrong_shape_is_an_error_at_once_and_a_wrong_index_later():
    x = settled(1.0, 2.0)
    with pytest.raises(RuntimeError, match="must match"):
        x + settled(1.0, 2.0, 3.0)
    x[settled(2)]
    assert "'aten::index' on cuda:0 failed: index 2 is out of bounds" in the_fault()


def test_a_kernel_that_nvcc_compiled_is_refused():
    assert cuda("cudaLaunchKernel", *[0] * 8) != 0
    assert "only a GPU can run" in the_fault()


def test_random_numbers_follow_the_devices_generator_alone():
    def draw():
        return torch.nn.functional.dropout(torch.rand(50, device=GPU)).tolist()

    on_host, first, second = torch.get_rng_state(), draw(), draw()
    torch.cuda.manual_seed(0)
    assert draw() == first != second
    assert torch.equal(torch.get_rng_state(), on_host)


def test_memory_runs_out_at_the_limit():
    with emulated.memory_limit(50 << 20):
        assert torch.cuda.mem_get_info()[0] == 50 << 20
        torch.empty(40 << 20, dtype=torch.uint8, device=GPU)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(60 << 20, dtype=torch.uint8, device=GPU)


def test_an_injected_failure_hits_the_chosen_call_only():
    x = settled(5.0)
    with emulated.failing("cudaLaunchKernel", 2) as injection:
        gather(x, 0)
        with pytest.raises(C.CudaError, match="failed in gather"):
            gather(x, 0)
        assert gather(x, 0).item() == 5
    assert injection.hits == 1


def test_a_table_is_staged_if_cuda_refuses_to_lock_it():
    x = torch.rand(1000, 1000)
    with emulated.failing("cudaHostRegister"), pytest.warns(UserWarning, match="staging buffers"):
        assert torch.equal(khop.Features(x, GPU)[[3, 999]].cpu(), x[[3, 999]])


def test_calls_are_counted_with_their_streams(side):
    table, ids = settled(1.0, 2.0), settled(1, 0)
    with emulated.counting() as counts, torch.cuda.stream(side):
        gather(table, ids).neg().cpu()
    assert counts.kernels == ["gather", "aten::neg"]
    assert (counts.launches, counts.allocations, counts.copies, counts.waits) == (2, 2, 1, 1)
    assert {call.stream for call in counts.of("kernel", "copy")} == {side.cuda_stream}


def test_only_a_result_whose_size_depends_on_values_makes_the_host_wait():
    x = settled(2, 0)
    with emulated.counting() as counts:
        results = [x[x // 2], 6 // (x + 1), torch.repeat_interleave(x, output_size=2)]
        assert not torch.cuda.current_stream().query()
        results.append(x[x > 0])
    assert [call.name for call in counts.of("wait")] == ["aten::index"]
    assert [result.tolist() for result in results] == [[0, 2], [2, 6], [0, 0], [2]]


def test_captured_work_runs_only_at_each_replay_with_new_random_numbers():
    table, ids, total = settled(1.0, 2.0), settled(1), settled(0.0)
    graph, seen = torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(graph):
        total += gather(table, ids)[0]
        noise = torch.rand((), device=GPU)
    for replays in range(3):
        assert total.item() == 2 * replays
        graph.replay()
        seen.add(noise.item())
    assert len(seen) == 3


@pytest.mark.parametrize(
    "mistake", ["stream wait", "device wait", "pageable copy", "malloc", "unjoined stream", None]
)
def test_a_capture_fails_if_the_host_waits_or_a_stream_is_left_open(side, mistake):
    """Through the runtime, since torch's allocator does not recover from a failed capture."""
    x, host, graph, other = settled(1.0), torch.ones(1), ctypes.c_void_p(), torch.cuda.Stream()
    stream, out = side.cuda_stream, ctypes.addressof(graph)
    assert cuda("cudaStreamBeginCapture", stream, 0) == 0
    other.wait_stream(side)
    cuda("cudaMemsetAsync", x.data_ptr(), 0, 4, other.cuda_stream)
    if mistake != "unjoined stream":
        side.wait_stream(other)
    calls = {
        "stream wait": ("cudaStreamSynchronize", stream),
        "device wait": ("cudaDeviceSynchronize",),
        "pageable copy": ("cudaMemcpyAsync", x.data_ptr(), host.data_ptr(), 4, 4, stream),
        "malloc": ("cudaMalloc", out, 8),
    }
    if mistake in calls:
        cuda(*calls[mistake])
    assert (cuda("cudaStreamEndCapture", stream, out) == 0) == (mistake is None)


def test_a_python_that_does_not_import_torch_loads_nothing():
    script = "print(open('/proc/self/maps').read())"
    assert "libcuda" not in subprocess.check_output([sys.executable, "-c", script], text=True)
