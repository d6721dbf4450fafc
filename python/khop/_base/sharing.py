"""How tensors reach another process: by path if they are mapped, and otherwise in shared memory.

torch would move a tensor into shared memory in place and free its old memory, which the engine may
still be reading. So one shared copy is made instead, and all processes get that.
"""

import copyreg
import os
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from khop._base.engine import C
from khop._base.rows import sparse_matrix

T = TypeVar("T")
Layout = tuple[int, tuple[int, ...], tuple[int, ...]]  # offset, shape and strides
TensorMap = Callable[[torch.Tensor], torch.Tensor]

_files = WeakIdKeyDictionary()  # a mapped storage's path and stamp
_copies = WeakIdKeyDictionary()  # a tensor's shared copy


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def map_file(path: Path) -> torch.Tensor:
    """A file's bytes, of which any view can be sent by path."""
    data = C.map_file(os.fsencode(path))
    _files[data.untyped_storage()] = (path.resolve(), _stamp(path))
    return data


def place_in_file(rows: "torch.Tensor | np.memmap[Any, Any]") -> tuple[Path, int] | None:
    """The file that holds these contiguous rows, and the byte at which they start."""
    if isinstance(rows, np.memmap):
        whole = rows
        while isinstance(whole.base, np.memmap):  # a slice keeps the offset of the whole
            whole = whole.base
        start = whole.offset + rows.ctypes.data - whole.ctypes.data
        return (Path(whole.filename), start) if whole.filename and rows.flags.c_contiguous else None
    path, stamp = _files.get(rows.untyped_storage(), (None, None))
    if path is None or not rows.is_contiguous() or (_stamp(path) or [0])[0] != stamp[0]:
        return None
    return path, int(rows.storage_offset()) * rows.itemsize


def _map_again(path: Path, stamp: object, dtype: torch.dtype, layout: Layout) -> torch.Tensor:
    if _stamp(path) != stamp:
        raise OSError(f"{path} was replaced while it was being sent to this process")
    view: torch.Tensor = torch.empty(0, dtype=dtype, device="cpu").set_(
        map_file(path).untyped_storage(), *layout
    )
    return view


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


class _Portable:
    """Unpickles as its tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[object, ...]:
        return _same, (self.tensor,)

    def for_process(self) -> tuple[Callable[..., torch.Tensor], tuple[object, ...]]:
        tensor = self.tensor
        if tensor.layout == torch.sparse_csr:
            parts = _copies.setdefault(
                tensor, (tensor.crow_indices(), tensor.col_indices(), tensor.values())
            )
            return sparse_matrix, (*portable(parts), tensor.shape[1])
        if not tensor.is_cpu or tensor.is_shared() or tensor.requires_grad:
            return _same, (tensor,)
        path, stamp = _files.get(tensor.untyped_storage(), (None, None))
        if path is not None and _stamp(path) == stamp:
            layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
            return _map_again, (path, stamp, tensor.dtype, layout)
        if tensor not in _copies:
            _copies[tensor] = torch.empty(
                tensor.shape, dtype=tensor.dtype, device="cpu"
            ).share_memory_()
        return _same, (_copies[tensor].copy_(tensor),)


ForkingPickler.register(_Portable, _Portable.for_process)


def map_tensors(value: Any, function: Callable[[torch.Tensor], object]) -> Any:
    """`value`, with `function` applied to the tensors in its lists, tuples and dicts.

    Another class takes part through a method of this name.
    """
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) is dict:
        return {key: map_tensors(item, function) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, function) for item in value)
    return value.map_tensors(function) if hasattr(type(value), "map_tensors") else value


def portable(value: T) -> T:
    """`value` for pickling, with its tensors made ready to send."""
    return cast(T, map_tensors(value, _Portable))


class _ByValue(_Portable):
    """For a tensor that will be gone before a starting process could open its shared memory."""

    def __reduce__(self) -> tuple[object, ...]:
        return torch.from_numpy, (self.tensor.numpy(),)


def _reduce_record(record: object) -> tuple[object, ...]:
    kind = type(record)
    arguments = tuple(getattr(record, name) for name in _RECORDS[kind])
    fields = {n: getattr(record, n) for n, p in vars(kind).items() if getattr(p, "fset", None)}
    return kind, map_tensors(arguments, _ByValue), (None, map_tensors(fields, _ByValue))


# The engine's plain records, and the arguments that make each. They pickle with all their fields.
_RECORDS: dict[type, tuple[str, ...]] = {
    C.HiddenEdges: ("relation", "ids"),
    C.LinkOptions: ("negatives", "draw_sources", "fixed", "disjoint"),
    C.LinkTargets: ("source_type", "destination_type", "sources", "destinations"),
    C.Padding: ("batch_size", "nodes", "edges"),
    C.SampleOptions: ("fanouts", "flags", "window"),
    C.Seeds: ("ids",),
}
for _kind in _RECORDS:
    copyreg.pickle(_kind, _reduce_record)  # type: ignore[arg-type]
