"""How tensors reach another process: by path if they are mapped, and otherwise in shared memory.

torch would move a tensor into shared memory in place and free its old memory, which the engine may
still be reading. So one shared copy is made instead, and all processes get that.
"""

import os
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from khop._engine import C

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


def _map_again(path: Path, stamp: Any, dtype: torch.dtype, layout: tuple[Any, ...]) -> torch.Tensor:
    if _stamp(path) != stamp:
        raise OSError(f"{path} was replaced while it was being sent to this process")
    view: torch.Tensor = torch.empty(0, dtype=dtype).set_(map_file(path).untyped_storage(), *layout)
    return view


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


class _Portable:
    """Unpickles as its tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (self.tensor,)

    def for_process(self) -> tuple[Any, ...]:
        tensor = self.tensor
        if tensor.layout == torch.sparse_csr:
            parts = _copies.setdefault(
                tensor, (tensor.crow_indices(), tensor.col_indices(), tensor.values())
            )
            return torch.sparse_csr_tensor, (*portable(parts), tuple(tensor.shape))
        if not tensor.is_cpu or tensor.is_shared() or tensor.requires_grad:
            return _same, (tensor,)
        path, stamp = _files.get(tensor.untyped_storage(), (None, None))
        if path is not None and _stamp(path) == stamp:
            layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
            return _map_again, (path, stamp, tensor.dtype, layout)
        if tensor not in _copies:
            _copies[tensor] = torch.empty(tensor.shape, dtype=tensor.dtype).share_memory_()
        return _same, (_copies[tensor].copy_(tensor),)


ForkingPickler.register(_Portable, _Portable.for_process)


def portable(value: Any) -> Any:
    """`value` for pickling, with the tensors in its lists, tuples and dicts made ready to send."""
    if isinstance(value, torch.Tensor):
        return _Portable(value)
    if type(value) is dict:
        return {key: portable(item) for key, item in value.items()}
    return type(value)(map(portable, value)) if type(value) in (list, tuple) else value
