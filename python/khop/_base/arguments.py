"""Turns what users pass into what the engine takes, or says what is wrong with it."""

import math
import numbers
import operator
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
import numpy.typing as npt
import torch

from khop._base.engine import C, context

ArrayLike: TypeAlias = torch.Tensor | npt.NDArray[Any] | Sequence[object]
F = TypeVar("F")
INT64_MAX = 2**63 - 1


def shown(names: Iterable[object]) -> str:
    """Names for a message: at most ten, and none of more than 60 characters."""
    names = list(names)
    first = (repr(n[:60] + "..." * (len(n) > 60) if isinstance(n, str) else n) for n in names[:10])
    return ", ".join(first) + f" and {len(names) - 10:,} more" * (len(names) > 10)


def is_dense(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def as_tensor(value: object, name: str) -> torch.Tensor:
    """A dense tensor that shares the value's memory wherever torch can."""
    if isinstance(value, torch.Tensor):
        if not is_dense(value) or value.is_meta:
            raise TypeError(f"{name} must be a dense tensor with data")
        return value.resolve_conj().resolve_neg()
    if np.ma.is_masked(value):  # NumPy would hand over the values under the mask
        raise TypeError(f"{name} is a masked array; fill it, or leave the masked entries out")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error
    if array.dtype.kind not in "biufc":
        what = type(value).__name__ if array.ndim == 0 else f"an array of {array.dtype}"
        raise TypeError(f"{name} must be an array of numbers, not {what}")
    uneven = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if uneven or not array.dtype.isnative or not array.flags.aligned:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    with warnings.catch_warnings():  # khop never writes to its inputs
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def as_integers(value: object, name: str, dimensions: int = 1) -> torch.Tensor:
    """An int32 or int64 tensor on the CPU, of any strides."""
    tensor = as_tensor(value, name)
    if tensor.numel() and (
        tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool
    ):
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    check_dimensions(tensor, name, dimensions)
    tensor = tensor.detach().cpu()
    if tensor.dtype in (torch.int32, torch.int64):
        return tensor
    signed = tensor.long()
    if tensor.dtype == torch.uint64 and (signed < 0).any():
        raise ValueError(f"{name} holds {tensor.numpy().max()}, but the limit is {INT64_MAX}")
    return signed


def check_dimensions(tensor: torch.Tensor, name: str, dimensions: int) -> None:
    if tensor.dim() != dimensions:
        raise ValueError(
            f"{name} must have {dimensions} dimension{'s' * (dimensions > 1)}, "
            f"but has shape {list(tensor.shape)}"
        )


def as_int64(value: object, name: str, length: int | None = None, of: str = "") -> torch.Tensor:
    """A contiguous int64 vector, with one entry for each of `length` things if that is given."""
    tensor = as_integers(value, name)
    if length is not None and len(tensor) != length:
        raise ValueError(f"{name} has {len(tensor)} entries for {length} {of}")
    return tensor.long().contiguous()


def as_weights(value: object, name: str, length: int, of: str) -> torch.Tensor:
    tensor = as_tensor(value, name).detach().cpu()
    check_dimensions(tensor, name, 1)
    if tensor.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {tensor.dtype}")
    if len(tensor) != length:
        raise ValueError(f"{name} has {len(tensor)} entries for {length} {of}")
    narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.float32 if narrow else torch.float64)


def as_ids(value: object, name: str, count: int, of: str) -> torch.Tensor:
    """Ids among `count` things, where a mask is not taken. Their range is not checked."""
    ids = as_int64(value, name)
    if isinstance(value, list | tuple) and {bool, np.bool_} & set(map(type, value)):
        raise TypeError(f"{name} mixes True or False with ids")
    if len(ids) == count > 2 and ids.min() >= 0 and ids.max() <= 1:
        warnings.warn(
            f"{name} has a 0 or a 1 for each of the {count} {of}, so it looks like a mask, but "
            "integers are read as ids; pass a boolean array for a mask",
            stacklevel=5,
        )
    return ids


def as_selection(value: object, name: str, count: int, of: str) -> torch.Tensor:
    """The ids in a list or a boolean mask, as a vector of its own. Their range is not checked."""
    tensor = as_tensor(value, name)
    if tensor.dtype != torch.bool:
        return as_ids(value, name, count, of).clone()
    if tensor.shape != (count,):
        raise ValueError(f"{name} is a mask of shape {list(tensor.shape)} for {count} {of}")
    return tensor.cpu().nonzero().flatten()


def as_node_ids(value: object, name: str, node_type: C.NodeType) -> torch.Tensor:
    ids = as_selection(value, name, node_type.count, "nodes")
    C.check_node_ids(context(), name, ids, node_type)
    return ids


def as_int(value: object, name: str, least: int = 0, most: int = INT64_MAX) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(cast(int, value))
    except (TypeError, RuntimeError):
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        limit = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} is {number}, but must be {limit}")
    return number


def as_number(value: object, name: str, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, torch.Tensor) and value.dim() == 0 and not value.is_meta:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r:.60}")
    number = float(value)
    if not (math.isfinite(number) and least <= number <= most):
        limits = [f"at least {least:g}"] * (least > -math.inf)
        limits += [f"at most {most:g}"] if most < math.inf else ["finite"]
        raise ValueError(f"{name} is {value}, but must be {' and '.join(limits)}")
    return number


def as_share(value: object, name: str) -> float:
    return as_number(value, name, 0, 1)


def as_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {value!r:.60}")
    return value


def as_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {value!r:.60}")
    return Path(value)


def as_function(value: F, name: str) -> F:
    """A function, or None."""
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r:.60}")
    return value


def as_plain(value: object, name: str) -> object:
    """An array's or a tensor's values as Python's own. Anything else stays as it is."""
    if isinstance(value, torch.Tensor):
        value = as_tensor(value, name)
    return value.tolist() if hasattr(value, "tolist") else value


def as_list(value: object, name: str, of: str) -> list[Any]:
    """The items of something that has an order."""
    unordered = isinstance(value, str | bytes | Mapping | Set) or getattr(value, "ndim", 1) == 0
    if unordered or not isinstance(value, Iterable):
        raise TypeError(f"{name} must list {of}, not {value!r:.60}")
    return list(value)


def as_names(value: object, name: str) -> list[str]:
    """One name, or a collection of them."""
    if isinstance(value, str):
        return [value]
    names = list(value) if isinstance(value, Set) else as_list(value, name, "names")
    return [as_text(item, f"a name in {name}") for item in names]


def check_mapping(value: object, name: str, by: str) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict by {by}, not {type(value).__name__}")


def as_flag(value: object, name: str) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_choice(value: object, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")
    return value


def as_random_seed(value: object) -> int:
    """64 bits, drawn from torch's generator for None."""
    if value is None:
        return int(torch.randint(INT64_MAX, (), device="cpu"))
    return as_int(value, "random_seed", -(2**63), 2**64 - 1) % 2**64


def as_bytes(value: object, name: str) -> int:
    """A size given as a number of bytes, or as text such as "4GB" (10^9) or "4GiB" (2^30)."""
    if not isinstance(value, str):
        return as_int(value, name)
    pattern = r"(\d{1,30}(?:\.\d{0,30})?)\s*(?:([kmgt])(i?)b|b?)"
    match = re.fullmatch(pattern, value.strip().lower())
    if match:
        number, prefix, binary = match.groups()
        unit = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1) if prefix else 1
        size = Fraction(number) * unit
        if prefix or size.denominator == 1:  # a bare "0.5" was not meant as half a byte
            return as_int(int(size), name)
    raise ValueError(f'{name} is {value!r}, but must be a size such as "500MB" or "4GiB"')
