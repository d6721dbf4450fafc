"""Loads the C++ engine, and gives each call its resources."""

import hashlib
from pathlib import Path

import torch

from khop._version import __version__

__all__ = ["CPU", "POOLED_BYTES", "C", "context", "empty"]

try:
    import khop._C as C
except ImportError as error:
    raise ImportError(
        f"khop's compiled extension did not load ({error}); install khop with pip, or run "
        "`make build` in its source folder"
    ) from error

_PACKAGE = Path(__file__).parents[1]
_stub_hash = hashlib.sha256((_PACKAGE / "_C.pyi").read_bytes()).hexdigest()
if C.build_id() != f"{__version__}+{_stub_hash}":
    raise ImportError(
        f"khop's compiled extension ({C.__file__}) does not match its Python files "
        f"({_PACKAGE}); reinstall khop, or run `make build` in its source folder"
    )

# The public twins of these wrap them in Python, which every tensor of every call would pay for.
C.set_converters(torch._C._to_dlpack, torch._C._from_dlpack)  # noqa: SLF001

CPU = torch.device("cpu")
POOLED_BYTES = 1 << 20  # torch's own allocator serves smaller tensors as well


def context(device: torch.device = CPU, record: list[torch.Tensor] | None = None) -> C.Context:
    """On a GPU: torch's current stream and its allocator. `record` collects what is allocated."""
    if device.type == "cpu":
        return C.Context(torch.get_num_threads())
    if torch.compiler.is_compiling():
        # Tracing loses a stream's handle, and would compile the allocator when it is called.
        untraced: C.Context = torch.compiler.disable(_gpu_context)(device, record, compiled=True)
        return untraced
    return _gpu_context(device, record, compiled=False)


def _gpu_context(
    device: torch.device, record: list[torch.Tensor] | None, compiled: bool
) -> C.Context:
    def allocate(size: int) -> torch.Tensor:
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        if record is not None:
            record.append(memory)
        return memory

    index = torch.cuda.current_device() if device.index is None else device.index
    stream = torch.cuda.current_stream(device).cuda_stream
    own = torch.compiler.disable(allocate) if compiled else allocate
    return C.Context(torch.get_num_threads(), index, stream, own)


def empty(rows: int, columns: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """An uninitialised matrix. A large one on the CPU reuses pages that are already mapped."""
    size = rows * columns * dtype.itemsize
    if device.type != "cpu" or size < POOLED_BYTES:
        return torch.empty(rows, columns, dtype=dtype, device=device)
    # Neither a view nor a second owner of its storage: autograd changes neither of those in place.
    return C.allocate_pooled(size).view(dtype).view(rows, columns).detach()
