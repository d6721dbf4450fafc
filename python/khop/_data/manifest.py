"""What manifest.json holds, as docs/format.md describes it."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from khop._base.records import Count, Finite, Named, convert
from khop._graph import MAX_NODES, RelationKey


class Array(Struct):
    file: str
    dtype: str
    shape: tuple[Count, ...]


class SparseColumn(Struct):
    csr: Named[Array]  # indptr, indices and values
    width: Count


class Group(Struct):
    structure: Named[Array]
    columns: dict[str, object]  # an Array or a SparseColumn, with no tag for msgspec to go by


class StoredType(Group):
    name: str
    count: Annotated[int, Meta(ge=0, le=MAX_NODES)]
    ids: Array | None


class StoredRelation(Group):
    key: RelationKey


class Manifest(Struct):
    typed: bool
    node_types: list[StoredType]
    relations: list[StoredRelation]
    metadata: dict[str, object]

    def __post_init__(self) -> None:
        import_record(self.metadata)


class Feature(Struct):
    """What some columns of `x` mean. A checkpoint repeats these records."""

    encoding: str
    width: Annotated[int, Meta(ge=0, lt=2**31)]
    column: str | UnsetType = UNSET
    mean: Finite | UnsetType = UNSET
    std: Finite | UnsetType = UNSET
    categories: list[str] | UnsetType = UNSET
    offset: Finite | UnsetType = UNSET  # taken from each number before it was stored
    fill: Finite | UnsetType = UNSET  # what the gaps hold, and no other cell does

    def __post_init__(self) -> None:
        if self.categories is not UNSET and len(self.categories) != self.width:
            raise ValueError(f"width is {self.width}, but must be the number of categories")


class Label(Struct):
    kind: str
    classes: list[str] = field(default_factory=list)


class ImportedType(Struct):
    id: str = "id"
    label: Label = field(default_factory=lambda: Label("none"))
    splits: list[str] = field(default_factory=list)
    features: list[Feature] = field(default_factory=list)
    id_like: list[str] = field(default_factory=list)


class ImportedRelation(Struct):
    key: RelationKey
    undirected: bool = False
    reverse_of: RelationKey | None = None


class ImportRecord(Struct):
    nodes: Named[ImportedType] = field(default_factory=Named)
    relations: list[ImportedRelation] = field(default_factory=list)
    time_unit: str | None = None

    def of_type(self, name: str) -> ImportedType:
        return self.nodes.get(name, ImportedType())


def import_record(metadata: Mapping[str, object]) -> ImportRecord:
    """What the importer noted about a dataset; nothing if Python built it."""
    return convert(metadata.get("import", {}), ImportRecord, "metadata['import']")
