import multiprocessing
import os
import socket

import pytest
import torch

import emulated
import khop

# Tests give workers lambdas, which only a fork passes on. Other start methods have their own tests.
multiprocessing.set_start_method("fork", force=True)

HAS_GPU = torch.cuda.is_available()
GPU = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")]
EMULATED = [
    pytest.mark.gpu,
    pytest.mark.skipif(not emulated.ACTIVE, reason="needs the emulated device of `make test-gpu`"),
]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Shares the cores among the test processes. Two threads each keep parallel code under test."""
    share = len(os.sched_getaffinity(0)) // len(specs)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(share, 2)))
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # a spinning thread takes another's core


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A fault on the emulated device fails the test that caused it, even one that never waited."""
    try:
        return (yield)
    finally:
        if emulated.ACTIVE and (faults := emulated.take_faults()):
            pytest.fail("\n".join(faults))


@pytest.fixture(autouse=True)
def _fixed_torch_seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=GPU)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU), pytest.param("pinned", marks=GPU)])
def place(request):
    """Moves a graph to each of the places that it can be sampled from."""
    if request.param == "pinned":
        return lambda graph: graph.pin()
    return lambda graph: graph.to(request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


FORMS = {"cuda": "warp", "cuda-plain": "plain"}


@pytest.fixture(params=[*khop._C.simd_levels(), *(pytest.param(f, marks=GPU) for f in FORMS)])
def kernel_device(request):
    """The CPU at each SIMD level, and the GPU with each form of its kernels."""
    if request.param in FORMS:
        before = khop._C.gpu_kernels()
        khop._C.set_gpu_kernels(FORMS[request.param])
        yield torch.device("cuda:0")
        khop._C.set_gpu_kernels(before)
        return
    before = khop._C.simd_level()
    khop._C.set_simd_level(request.param)
    yield torch.device("cpu")
    khop._C.set_simd_level(before)


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def port():
    """Bound but not listening: a rank can take it, and no test that runs alongside is given it."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield str(reserved.getsockname()[1])
