"""Writing folders in one step, and tensors as .npy files."""

import contextlib
import fcntl
import glob
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from khop._base.engine import C
from khop._base.records import Format
from khop._base.sharing import map_file

_CHUNK_BYTES = 1 << 26
_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32}  # for dtypes that NumPy lacks
_NPY_MAGIC = b"\x93NUMPY\x01\x00"
# What plain bytes can be viewed as, by name. A quantized tensor without a scale crashes torch.
DTYPES = {
    name: dtype
    for name, dtype in vars(torch).items()
    if isinstance(dtype, torch.dtype) and not name.startswith(("qint", "quint"))
}


@contextlib.contextmanager
def replacing_folder(target: Path, kind: Format) -> Iterator[Path]:
    """Yields a new folder beside `target`, which takes its place if the block ends well.

    Whatever stops the block, an earlier `target` stays whole. The user's files in it are carried
    over.
    """

    def own(parent: str, names: list[str]) -> list[str]:
        return [n for n in names if Path(parent) == target and re.fullmatch(kind.own_names, n)]

    target = target.resolve()
    check_replaceable(target, kind)
    with scratch_folder(target, "partial") as draft:
        yield draft
        check_replaceable(target, kind)
        if target.exists():
            shutil.copytree(target, draft, symlinks=True, ignore=own, dirs_exist_ok=True)
        for path in [*draft.rglob("*"), draft]:
            if not path.is_symlink():
                _sync(path)
        _swap(draft, target)
        _sync(target.parent)


@contextlib.contextmanager
def scratch_folder(target: Path, purpose: str) -> Iterator[Path]:
    """A hidden folder beside `target`, since the temporary one is often small or in memory."""
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name[:128]}.{purpose}-"
    for stale in target.parent.glob(glob.escape(prefix) + "*"):
        with contextlib.suppress(OSError), _locked(stale):  # its process was killed
            shutil.rmtree(stale)
    folder = target.with_name(prefix + uuid.uuid4().hex)
    folder.mkdir()
    try:
        with _locked(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def check_replaceable(target: Path, kind: Format) -> None:
    is_empty = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    if not (is_empty or kind.describes(target)):
        raise FileExistsError(f"{target} exists and is not a khop {kind.noun}; choose another path")


def _swap(draft: Path, target: Path) -> None:
    if not target.exists():
        draft.rename(target)
    elif not C.exchange_paths(os.fsencode(draft), os.fsencode(target)):
        earlier = target.rename(target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex}"))
        draft.rename(target)
        earlier.rename(draft)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[np.generic]:
    known = dtype_name(dtype) in np.sctypeDict
    return np.dtype(dtype_name(dtype if known else _SAME_SIZE[dtype.itemsize]))


def write_tensor(path: Path, tensor: torch.Tensor) -> None:
    """Writes a piece at a time, so that a strided or mapped tensor is never copied whole."""
    header = {
        "descr": _numpy_dtype(tensor.dtype).str,
        "fortran_order": False,
        "shape": tuple(tensor.shape),
    }
    row_bytes = math.prod(tensor.shape[1:]) * tensor.itemsize
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in tensor.detach().split(_CHUNK_BYTES // max(row_bytes, 1) + 1):
            if piece.numel():
                rows = torch.empty(piece.shape, dtype=piece.dtype).copy_(piece)
                file.write(rows.view(-1).view(torch.uint8).numpy().data)


def map_tensor(path: Path, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    """Maps a .npy file, which must hold exactly this dtype and shape."""
    with path.open("rb") as file:
        if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
            raise ValueError(f"{path.name} is not a .npy file of version 1.0")
        try:
            found_shape, fortran, found_dtype = np.lib.format.read_array_header_1_0(file)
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
    return data.view(dtype).view(shape) if size else torch.empty(shape, dtype=dtype)
