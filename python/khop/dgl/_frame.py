"""The fields of one node type or relation, and the views through which programs reach them."""

import functools
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from khop._base.arguments import as_ids, as_selection, as_tensor, as_text, is_dense
from khop._base.engine import C, context
from khop._base.rows import has_contiguous_rows
from khop._base.sharing import portable
from khop._data import table_of
from khop._graph import Key, RelationKey, is_key
from khop.dgl._errors import DGLError, not_offered

V = TypeVar("V")
NID = EID = "_ID"
Stored = torch.Tensor | Callable[[], torch.Tensor]  # a function computes its field once


def rows_of(column: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    if not has_contiguous_rows(column):
        return column.index_select(0, ids.to(column.device)).to(ids.device)
    return table_of(column).gather(ids)


def _value(stored: Stored) -> torch.Tensor:
    return stored if isinstance(stored, torch.Tensor) else stored()


def as_idtype(value: object) -> torch.dtype:
    if not isinstance(value, torch.dtype) or value not in (torch.int32, torch.int64):
        raise TypeError(f"idtype must be torch.int32 or torch.int64, not {value!r}")
    return value


class _Fields(MutableMapping[str, V]):
    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(eq=False, repr=False)
class Frame(_Fields[torch.Tensor]):
    """Tensors by name, with `count` rows each, of the node type or the relation `key`."""

    key: str | RelationKey
    count: int
    device: torch.device
    idtype: torch.dtype
    fields: dict[str, Stored] = field(default_factory=dict)
    sizes: torch.Tensor | None = None  # in a batch of graphs, the rows of each

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "fields": portable(dict(self))}

    @property
    def owner(self) -> str:
        """What errors call the node type or the relation."""
        return f"{'node' if isinstance(self.key, str) else 'edge'} type {self.key!r}"

    def ids(self) -> torch.Tensor:
        return torch.arange(self.count, dtype=self.idtype, device=self.device)

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self.fields:
            raise KeyError(f"{self.owner} has no field {name!r}; it has {list(self.fields)}")
        return _value(self.fields[name])

    def __setitem__(self, name: str, value: torch.Tensor) -> None:
        self.fields[name] = self.checked(name, value)

    def __delitem__(self, name: str) -> None:
        del self.fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def checked(self, name: str, value: object) -> torch.Tensor:
        what = f"the field {as_text(name, 'the name of a field')!r} of {self.owner}"
        if not is_dense(value):
            raise TypeError(f"{what} must be a dense tensor, not {value!r:.60}")
        if value.shape[:1] != (self.count,):
            raise DGLError(f"{what} has shape {list(value.shape)}, but needs {self.count} rows")
        if value.device != self.device:
            raise DGLError(
                f"{what} is on {value.device}, but the graph is on {self.device}; "
                f'move it with .to("{self.device}")'
            )
        return value

    def operand(self, name: str) -> torch.Tensor:
        """Checked again, since `Module.to` moves a parameter in place."""
        return self.checked(name, self[name])

    def copy(self) -> "Frame":
        return Frame(self.key, self.count, self.device, self.idtype, dict(self.fields), self.sizes)

    def blank(self) -> "Frame":
        return Frame(self.key, self.count, self.device, self.idtype)

    def unbatched(self) -> "Frame":
        return Frame(self.key, self.count, self.device, self.idtype, dict(self.fields))

    def to(self, device: torch.device) -> "Frame":
        def moved(stored: Stored) -> Stored:
            if isinstance(stored, torch.Tensor):
                return stored.to(device)
            return functools.cache(lambda: stored().to(device))

        fields = {name: moved(stored) for name, stored in self.fields.items()}
        sizes = None if self.sizes is None else self.sizes.to(device)
        return Frame(self.key, self.count, device, self.idtype, fields, sizes)

    def batch_sizes(self) -> torch.Tensor:
        return torch.tensor([self.count], device=self.device) if self.sizes is None else self.sizes

    def rows(self, ids: object, name: str, masks: bool = False) -> torch.Tensor:
        """Checked ids, or one id, on the frame's device."""
        given, of = torch.atleast_1d(as_tensor(ids, name)), "rows"
        rows = (as_selection if masks else as_ids)(given, name, self.count, of)
        C.check_row_ids(context(), name, rows, self.count)
        return rows.to(self.device)

    def part(self, ids: torch.Tensor, store_ids: bool = True) -> "Frame":
        """As `select`, with the ids as a field."""
        part = self.select(ids)
        if store_ids:
            part.fields[NID] = functools.cache(functools.partial(ids.to, self.idtype, copy=True))
        return part

    def select(self, ids: torch.Tensor) -> "Frame":
        """The rows `ids`, which are in range, on their device. Each field is gathered when read."""

        def selected(name: str, stored: Stored) -> Stored:
            return functools.cache(lambda: rows_of(self.checked(name, _value(stored)), ids))

        fields = {name: selected(name, stored) for name, stored in self.fields.items()}
        return Frame(self.key, len(ids), ids.device, self.idtype, fields)


def of_type(frames: Mapping[str, Frame], ntype: object) -> Frame:
    """The frame of a node type; for None, the only one."""
    if ntype is None and len(frames) == 1:
        return next(iter(frames.values()))
    if not isinstance(ntype, str) or ntype not in frames:
        raise DGLError(f"the node type is {ntype!r}, but must be one of {list(frames)}")
    return frames[ntype]


class TypedData(_Fields[dict[Key, torch.Tensor]]):
    """`ndata` and its kin on a graph of many types: each field is a dict by type."""

    def __init__(self, frames: Mapping[Key, Frame], find: Callable[[object], Frame]) -> None:
        self._frames, self._find = frames, find

    def __getitem__(self, name: str) -> dict[Key, torch.Tensor]:
        return {key: frame[name] for key, frame in self._frames.items() if name in frame}

    def __setitem__(self, name: str, values: Mapping[Key, torch.Tensor]) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(f"the field {name!r} must be a dict over some of {list(self._frames)}")
        checked = [(self._find(key), self._find(key).checked(name, v)) for key, v in values.items()]
        for frame, value in checked:
            frame.fields[name] = value

    def __delitem__(self, name: str) -> None:
        for frame in self._frames.values():
            frame.fields.pop(name, None)

    def __contains__(self, name: object) -> bool:
        return any(name in frame for frame in self._frames.values())

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name for frame in self._frames.values() for name in frame))


class Space(NamedTuple):
    data: Frame


class View:
    """`g.nodes` and `g.edges`: index one by type for its `data`, or call it for ids."""

    def __init__(
        self, find: Callable[[object], Frame], call: Callable[..., object] | None = None
    ) -> None:
        self._find, self._call = find, call or (lambda ntype=None: find(ntype).ids())

    def __getitem__(self, key: str | RelationKey | None) -> Space:
        if key is not None and not is_key(key):
            raise not_offered("indexing g.nodes or g.edges by id (index the field instead)")
        return Space(self._find(key))

    def __call__(self, *arguments: object, **named: object) -> Any:
        return self._call(*arguments, **named)
