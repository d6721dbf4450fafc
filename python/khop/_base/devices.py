"""Naming a GPU, and saying why one cannot be used."""

import contextlib
import functools
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

from khop._base.engine import CPU, C

Device = torch.device | str | int


def any_device(value: Device) -> torch.device:
    try:
        return torch.device("cuda", value) if isinstance(value, int) else torch.device(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"device is {value!r}: {error}") from None


def parse_device(value: Device) -> torch.device:
    """The CPU or a GPU, without starting CUDA."""
    device = any_device(value)
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device is {value!r}, but khop runs on 'cpu' and 'cuda'")
    return CPU if device.type == "cpu" else device


def usable_device(value: Device) -> torch.device:
    """The CPU, or one particular GPU that works."""
    device = parse_device(value)
    if device == CPU:
        return device
    if reason := problem():
        raise C.CudaError(f"cannot use {device}: {reason}")
    return _checked_gpu(torch.cuda.current_device() if device.index is None else device.index)


@contextlib.contextmanager
def host_by_default() -> Iterator[None]:
    """Sets `torch.set_default_device` aside, for a whole job that takes its device by name."""
    # Its scope slows every call of torch, so it is entered only if it must be.
    # In older torch, `get_default_device` overlooks a `with torch.device(...)`.
    with contextlib.nullcontext() if torch.empty(0).device == CPU else CPU:
        yield


def problem() -> str:
    """Why no GPU can be used, or nothing."""
    return _engine_problem() or ("" if torch.cuda.is_available() else _torch_problem())


@functools.cache
def _engine_problem() -> str:
    return C.gpu_status().problem


def _torch_problem() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    return f"torch, built for CUDA {torch.version.cuda}, finds no GPU that it can use"


@functools.cache
def _checked_gpu(index: int) -> torch.device:
    if index >= torch.cuda.device_count():
        raise ValueError(f"device is cuda:{index}, but there are {torch.cuda.device_count()} GPUs")
    C.check_gpu_supported(index)
    return torch.device("cuda", index)


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor.to(device)`, except that an upload does not wait for the GPU's queued work."""
    uploads = tensor.is_cpu and device.type == "cuda" and tensor.layout == torch.strided
    if not uploads or torch.compiler.is_compiling():
        return tensor.to(device)
    if torch.cuda.is_current_stream_capturing():
        raise C.CudaError("this step cannot be captured, because it uploads from the host")
    # A copy even of page-locked memory, since its owner may change it while the upload is queued.
    locked = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return locked.to(device, non_blocking=True)


def free_bytes(device: torch.device) -> int:
    """What torch could still allocate, counting what its allocator holds idle."""
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + idle)


def lockable_bytes(shared: bool) -> int:
    """How much host memory a table may lock unasked: half, for all of a machine's ranks together.

    Locking a mapped file gives each process its own copy, and the kernel then kills one rather than
    fail the call. Only `shared` memory is locked once for all.
    """
    return C.memory_limit() // 2 // (1 if shared else _local_ranks())


def _local_ranks() -> int:
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_WORLD_SIZE"])
    joined = dist.is_available() and dist.is_initialized()
    return max(min(dist.get_world_size(), torch.cuda.device_count()), 1) if joined else 1


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"
