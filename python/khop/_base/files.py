"""Tensors as .npy files."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from khop._base.engine import C, context
from khop._base.records import naming
from khop._base.rows import engine_rows
from khop._base.sharing import map_file

_CHUNK_BYTES = 1 << 26
_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32}  # for dtypes that NumPy lacks
_IN_NUMPY = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_NPY_MAGIC = b"\x93NUMPY\x01\x00"
# What plain bytes can be viewed as, by name. A quantized tensor without a scale crashes torch.
DTYPES = {
    name: dtype
    for name, dtype in vars(torch).items()
    if isinstance(dtype, torch.dtype) and not name.startswith(("qint", "quint"))
}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[np.generic]:
    known = _IN_NUMPY.fullmatch(dtype_name(dtype))  # not asked of NumPy, to which packages add
    return np.dtype(dtype_name(dtype if known else _SAME_SIZE[dtype.itemsize]))


def write_tensor(path: Path, tensor: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Size:
    """Writes it, or some rows of it, a piece at a time, and returns their shape."""
    shape = tensor.shape if rows is None else rows.shape + tensor.shape[1:]
    step = _CHUNK_BYTES // max(math.prod(shape[1:]) * tensor.itemsize, 1) + 1
    if rows is None:
        write_pieces(path, tensor.dtype, shape, tensor.detach().split(step))
    else:  # as bytes, since torch cannot index every dtype
        table = C.Column(C.Table(engine_rows(tensor)))
        pieces = (C.gather(context(), table, ids).values.rows for ids in rows.split(step))
        write_pieces(path, tensor.dtype, shape, pieces)
    return shape


def write_pieces(
    path: Path, dtype: torch.dtype, shape: Sequence[int], pieces: Iterable[torch.Tensor]
) -> None:
    header = {"descr": _numpy_dtype(dtype).str, "fortran_order": False, "shape": tuple(shape)}
    with naming(path), path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            if piece.numel():
                file.write(bytes_of(piece))


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Of a tensor that is not empty, in C order."""
    rows = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
    return rows.view(-1).view(torch.uint8).numpy().data


def map_tensor(
    path: Path, dtype: torch.dtype, shape: tuple[int, ...], grows: bool = False
) -> torch.Tensor:
    """Maps a .npy file, which must hold exactly this dtype and shape.

    If it `grows`, its header may count fewer rows, and bytes after the rows are passed over.
    """
    with path.open("rb") as file:
        if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
            raise ValueError(f"{path.name} is not a .npy file of version 1.0")
        header = file.read(2)
        header += file.read(int.from_bytes(header, "little"))
        if not _IN_NUMPY.fullmatch(dtype_name(dtype)):
            # Format 1 stored it under the code that ml_dtypes gave it, if that was imported.
            stored = _numpy_dtype(dtype).str.encode()
            header = re.sub(rb"'[<|][A-Za-z]%d'" % dtype.itemsize, b"'%b'" % stored, header)
        try:
            found_shape, fortran, found_dtype = np.lib.format.read_array_header_1_0(
                io.BytesIO(header)
            )
        except Exception as error:  # NumPy lets out whatever Python's own parser raises
            raise ValueError(f"{path.name} has a damaged header: {error!s:.200}") from error
        start = file.tell()
    if fortran or start % dtype.itemsize:
        raise ValueError(f"{path.name} is in Fortran order, or its data is not aligned")
    if grows and found_shape[:1] < shape[:1]:
        found_shape = (shape[0], *found_shape[1:])
    if (found_shape, found_dtype) != (shape, _numpy_dtype(dtype)):
        raise ValueError(
            f"{path.name} holds {found_dtype} of shape {list(found_shape)}, "
            f"but the manifest says {dtype_name(dtype)} of shape {list(shape)}"
        )
    data = map_file(path)[start:]
    size = math.prod(shape) * dtype.itemsize
    data = data[:size] if grows else data
    if len(data) != size:
        state = "truncated" if len(data) < size else "too long"
        raise ValueError(f"{path.name} is {state}: it has {len(data)} bytes of data, not {size}")
    return data.view(dtype).view(shape) if size else torch.empty(shape, dtype=dtype, device="cpu")
