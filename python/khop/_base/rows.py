"""Tensors of any dtype and shape as the matrices that the engine reads, and back."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence

import torch

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def is_sparse(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.sparse_csr


def has_tangent(tensor: torch.Tensor) -> bool:
    """Whether forward-mode differentiation follows it. The engine would drop the tangent."""
    eager = not torch.compiler.is_compiling()
    return eager and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


@contextlib.contextmanager
def quiet_beta() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        yield


def sparse_matrix(
    indptr: torch.Tensor, indices: torch.Tensor, values: torch.Tensor, width: int
) -> torch.Tensor:
    with quiet_beta():
        shape = (len(indptr) - 1, width)
        return torch.sparse_csr_tensor(
            indptr, indices, values, shape, device=values.device, check_invariants=False
        )


def has_contiguous_rows(tensor: torch.Tensor) -> bool:
    return len(tensor) == 0 or tensor[0].is_contiguous()


def with_contiguous_rows(tensor: torch.Tensor, name: str) -> torch.Tensor:
    """Copies only a tensor whose rows are not contiguous."""
    if tensor.dim() == 0:
        raise ValueError(f"{name} must have one row per node or edge, but is a single value")
    return tensor if has_contiguous_rows(tensor) else tensor.contiguous()


def engine_rows(tensor: torch.Tensor) -> torch.Tensor:
    """A view with flat rows, which are bytes unless the engine computes in their dtype."""
    width = math.prod(tensor.shape[1:])
    dtype = tensor.dtype if tensor.dtype in FLOATS else torch.uint8
    if tensor.numel() == 0:
        return tensor.new_empty(len(tensor), width * tensor.itemsize // dtype.itemsize, dtype=dtype)
    return tensor.detach().as_strided((len(tensor), width), (tensor.stride(0), 1)).view(dtype)


def from_engine_rows(rows: torch.Tensor, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    if rows.numel() == 0:
        return rows.new_empty((len(rows), *shape), dtype=dtype)
    return rows.view(-1).view(dtype).view(len(rows), *shape)
