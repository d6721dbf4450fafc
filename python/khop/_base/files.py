"""Tensors as .npy files."""

import io
import math
import re
from pathlib import Path

import numpy as np
import torch

from khop._base.records import naming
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


def write_tensor(path: Path, tensor: torch.Tensor) -> None:
    """Writes a piece at a time, so that a strided or mapped tensor is never copied whole."""
    header = {
        "descr": _numpy_dtype(tensor.dtype).str,
        "fortran_order": False,
        "shape": tuple(tensor.shape),
    }
    row_bytes = math.prod(tensor.shape[1:]) * tensor.itemsize
    with naming(path), path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in tensor.detach().split(_CHUNK_BYTES // max(row_bytes, 1) + 1):
            if piece.numel():
                rows = torch.empty(piece.shape, dtype=piece.dtype, device="cpu").copy_(piece)
                file.write(rows.view(-1).view(torch.uint8).numpy().data)


def map_tensor(path: Path, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    """Maps a .npy file, which must hold exactly this dtype and shape."""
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
    if (found_shape, found_dtype) != (shape, _numpy_dtype(dtype)):
        raise ValueError(
            f"{path.name} holds {found_dtype} of shape {list(found_shape)}, "
            f"but the manifest says {dtype_name(dtype)} of shape {list(shape)}"
        )
    data = map_file(path)[start:]
    size = math.prod(shape) * dtype.itemsize
    if len(data) != size:
        state = "truncated" if len(data) < size else "too long"
        raise ValueError(f"{path.name} is {state}: it has {len(data)} bytes of data, not {size}")
    return data.view(dtype).view(shape) if size else torch.empty(shape, dtype=dtype, device="cpu")
