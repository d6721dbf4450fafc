"""The fields of one node type or relation, and the views through which programs reach them."""

import functools
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch

from khop._base.arguments import as_text, is_dense
from khop._base.rows import has_contiguous_rows
from khop._base.sharing import portable
from khop._data import table_of
from khop._graph import is_key
from khop.dgl._errors import DGLError, not_offered

NID = EID = "_ID"
Stored = torch.Tensor | Callable[[], torch.Tensor]  # a function computes its field once


def rows_of(column: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    if not has_contiguous_rows(column):
        return column.index_select(0, ids.to(column.device)).to(ids.device)
    return table_of(column).gather(ids)


def _value(stored: Stored) -> torch.Tensor:
    return stored if isinstance(stored, torch.Tensor) else stored()


def _derived(stored: Stored, change: Callable[[torch.Tensor], torch.Tensor]) -> Stored:
    return functools.cache(lambda: change(_value(stored)))


class Frame(MutableMapping[str, torch.Tensor]):
    """Tensors by name, with `count` rows each. `owner` names the type or relation in errors."""

    def __init__(
        self,
        owner: str,
        count: int,
        device: torch.device,
        fields: Mapping[str, Stored] | None = None,
    ) -> None:
        self.owner, self.count, self.device = owner, count, device
        self.fields = dict(fields or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self.owner, self.count, self.device, portable(dict(self)))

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

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return repr(dict(self))

    def checked(self, name: str, value: Any) -> torch.Tensor:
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
        return Frame(self.owner, self.count, self.device, self.fields)

    def to(self, device: torch.device) -> "Frame":
        fields = {
            name: stored.to(device)
            if isinstance(stored, torch.Tensor)
            else _derived(stored, lambda value: value.to(device))
            for name, stored in self.fields.items()
        }
        return Frame(self.owner, self.count, device, fields)

    def select(self, ids: torch.Tensor) -> "Frame":
        """The rows `ids`, which are in range, on their device. Each field is gathered when read."""

        def gather(name: str, value: torch.Tensor) -> torch.Tensor:
            return rows_of(self.checked(name, value), ids)

        fields = {
            name: _derived(stored, functools.partial(gather, name))
            for name, stored in self.fields.items()
        }
        return Frame(self.owner, len(ids), ids.device, fields)


def node_frame(node_type: str, count: int, device: torch.device) -> Frame:
    return Frame(f"node type {node_type!r}", count, device)


def edge_frame(relation: tuple[str, str, str], count: int, device: torch.device) -> Frame:
    return Frame(f"edge type {relation}", count, device)


class TypedData(MutableMapping[str, dict[Any, torch.Tensor]]):
    """`ndata` and its kin on a graph of many types: each field is a dict by type."""

    def __init__(self, frames: Mapping[Any, Frame], find: Callable[[Any], Frame]) -> None:
        self._frames, self._find = frames, find

    def __getitem__(self, name: str) -> dict[Any, torch.Tensor]:
        return {key: frame[name] for key, frame in self._frames.items() if name in frame}

    def __setitem__(self, name: str, values: Mapping[Any, torch.Tensor]) -> None:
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

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


class Space(NamedTuple):
    data: Frame


class View:
    """`g.nodes` and `g.edges`: index one by type for its `data`, or call it for ids."""

    def __init__(self, find: Callable[[Any], Frame], call: Callable[..., Any]) -> None:
        self._find, self._call = find, call

    def __getitem__(self, key: Any) -> Space:
        if key is not None and not is_key(key):
            raise not_offered("indexing g.nodes or g.edges by id (index the field instead)")
        return Space(self._find(key))

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._call(*arguments, **named)
