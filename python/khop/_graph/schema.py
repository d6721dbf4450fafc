"""Node types and relations, and the one place where plain and typed graphs differ.

Inside khop everything is a list by type or by relation. Users of a typed graph see dicts, and
users of a plain graph see the only element.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

from khop._base.arguments import shown

RelationKey: TypeAlias = tuple[str, str, str]
Key = TypeVar("Key")
T = TypeVar("T")
# One value for a plain graph, and a dict of them for a typed one.
ByType: TypeAlias = T | Mapping[str, T]
ByRelation: TypeAlias = T | Mapping[RelationKey, T]


def is_key(value: object) -> bool:
    """Whether the value could name a node type or a relation."""
    return all(isinstance(part, str) for part in (value if isinstance(value, tuple) else [value]))


@dataclass(frozen=True)
class Axis(Generic[Key]):
    """The node types or the relations of a graph, in the engine's order."""

    keys: tuple[Key, ...]
    typed: bool
    noun: str

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _places(self) -> dict[object, int]:
        return {key: place for place, key in enumerate(self.keys)}

    def index(self, key: object, name: str) -> int:
        if not is_key(key) or key not in self._places:
            known = shown(self.keys)
            raise ValueError(f"{name} names the {self.noun} {key!r}, but the graph has {known}")
        return self._places[key]

    def unpack(self, value: object, name: str) -> list[Any]:
        """A user's argument as a list, with None for each key that it leaves out."""
        if not self.typed:
            return [value]
        values: list[object] = [None] * len(self)
        if value is None:
            return values
        if not isinstance(value, Mapping):
            raise TypeError(
                f"{name} must be a dict by {self.noun}, since the graph is typed; "
                f"for example {{{self.keys[0]!r}: ...}}"
            )
        for key, item in value.items():
            values[self.index(key, name)] = item
        return values

    def pack(self, values: Sequence[T]) -> T | dict[Key, T]:
        return dict(zip(self.keys, values, strict=True)) if self.typed else values[0]

    def only(self, index: int, value: T) -> T | dict[Key, T]:
        """An argument that is given for one key."""
        return {self.keys[index]: value} if self.typed else value

    def label(self, name: str, index: int) -> str:
        """How an error refers to one element of the argument `name`."""
        return f"{name}[{self.keys[index]!r}]" if self.typed else name


@dataclass(frozen=True)
class Schema:
    types: Axis[str]
    relations: Axis[RelationKey]
    endpoints: tuple[tuple[int, int], ...]  # each relation's source and destination type

    @property
    def typed(self) -> bool:
        return self.types.typed

    @staticmethod
    def of(types: Sequence[str], relations: Sequence[RelationKey], typed: bool = True) -> "Schema":
        """Sorted, so that the order of a user's dicts never changes a sample."""
        for key in relations:
            if not (isinstance(key, tuple) and len(key) == 3):
                raise TypeError(f"a relation is (source type, name, destination type), not {key!r}")
        for name in [*types, *(part for key in relations for part in key)]:
            if not isinstance(name, str):
                raise TypeError(f"node types and relations are named by text, not {name!r}")
        if not relations:
            raise ValueError("a typed graph needs at least one relation")
        names = sorted({*types, *(key[end] for key in relations for end in (0, 2))})
        keys, places = sorted(relations), {name: t for t, name in enumerate(names)}
        return Schema(
            Axis(tuple(names), typed, "node type"),
            Axis(tuple(keys), typed, "relation"),
            tuple((places[key[0]], places[key[2]]) for key in keys),
        )


PLAIN = Schema.of([], [("", "", "")], typed=False)
