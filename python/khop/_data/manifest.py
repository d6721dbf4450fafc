"""What manifest.json holds, as docs/format.md describes it."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from khop._base.records import Count, Finite, Named, convert
from khop._graph import MAX_NODES, RelationKey

NEVER = 2**62  # the time of a database's row that has none, which no example may see


class Array(Struct):
    file: str
    dtype: str
    shape: tuple[Count, ...]


class SparseColumn(Struct):
    csr: Named[Array]  # indptr, indices and values
    width: Count


class QuantizedColumn(Struct):
    int8: Array
    scales: Array  # a row of scales, and one of offsets


class Group(Struct):
    structure: Named[Array]
    columns: dict[str, object]  # of the three kinds above, with no tag for msgspec to go by


class StoredType(Group):
    name: str
    count: Annotated[int, Meta(ge=0, le=MAX_NODES)]
    ids: Array | None
    added: Count | UnsetType = UNSET  # nodes after the `count` that the structure was built for


class StoredRelation(Group):
    key: RelationKey
    added: Named[Array] | UnsetType = UNSET  # later edges as a list: pairs, times and weights


class Manifest(Struct):
    typed: bool
    node_types: list[StoredType]
    relations: list[StoredRelation]
    metadata: dict[str, object]
    lengths: dict[str, Count] | UnsetType = UNSET  # each file's bytes, once rows may be appended

    def __post_init__(self) -> None:
        import_record(self.metadata)


class Feature(Struct):
    """What some columns of `x` or `edge_x` mean. A checkpoint repeats these records."""

    encoding: str
    width: Annotated[int, Meta(ge=0, lt=2**31)]
    column: str | UnsetType = UNSET
    mean: Finite | UnsetType = UNSET
    std: Finite | UnsetType = UNSET
    categories: list[str] | UnsetType = UNSET
    offset: Finite | UnsetType = UNSET  # taken from each number before it was stored
    fill: Finite | UnsetType = UNSET  # what the gaps hold, and no other cell does
    model: str | UnsetType = UNSET  # that embedded the text
    # Of the standardised values, where a run has fitted a number or date to its training period.
    bounds: tuple[Finite, Finite] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.categories is not UNSET and len(self.categories) != self.width:
            raise ValueError(f"width is {self.width}, but must be the number of categories")


class Label(Struct):
    kind: str
    column: str = "y"
    classes: list[str] = field(default_factory=list)


class ForeignKey(Struct, forbid_unknown_fields=True, omit_defaults=True):
    columns: Annotated[list[str], Meta(min_length=1)]
    table: str
    references: list[str] = field(default_factory=list)  # if not that table's key
    gives_time: bool = False  # whether a row is known no earlier than the one that it points at

    @property
    def name(self) -> str:
        """Of its relation."""
        return "+".join(self.columns)


class ImportedTable(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A table of a database, as its schema describes it."""

    key: list[str] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    time: str | None = None
    time_of_day: str | None = None
    time_format: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # the features, with their kinds


class ImportedType(Struct):
    id: str = "id"
    label: Label = field(default_factory=lambda: Label("none"))
    splits: list[str] = field(default_factory=list)
    features: list[Feature] = field(default_factory=list)
    id_like: list[str] = field(default_factory=list)
    time: str | None = None  # the column of times
    table: ImportedTable | None = None  # if it came from a database


class ImportedRelation(Struct):
    key: RelationKey
    undirected: bool = False
    reverse_of: RelationKey | None = None
    columns: dict[str, str] = field(default_factory=dict)  # the table's, by role, such as "source"
    label: Label = field(default_factory=lambda: Label("none"))
    features: list[Feature] = field(default_factory=list)


class ImportRecord(Struct):
    nodes: Named[ImportedType] = field(default_factory=Named)
    relations: list[ImportedRelation] = field(default_factory=list)
    time_unit: str | None = None
    time_format: str | None = None
    fill_missing: bool = False

    def of_type(self, name: str) -> ImportedType:
        return self.nodes.get(name, ImportedType())

    def features(self) -> list[Feature]:
        """Of all node types and relations."""
        of_nodes = [feature for own in self.nodes.values() for feature in own.features]
        return of_nodes + [feature for own in self.relations for feature in own.features]

    def encodings(self) -> set[str]:
        return {feature.encoding for feature in self.features()}

    def of_relation(self, key: RelationKey) -> ImportedRelation:
        return next((own for own in self.relations if own.key == key), ImportedRelation(key))


def import_record(metadata: Mapping[str, object]) -> ImportRecord:
    """What the importer noted about a dataset; nothing if Python built it."""
    return convert(metadata.get("import", {}), ImportRecord, "metadata['import']")
