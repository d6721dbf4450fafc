"""Datasets: a graph with its columns, in memory, on disk and on partitions.

Users hold a `Dataset`. Other packages work on its `Contents`, which `contents_of` gives, and read
every kind of column as a `Table`.
"""

from khop._data.appending import Increment, NewEdges, NewNodes, Store
from khop._data.columns.features import Features, stored_table, tiered
from khop._data.columns.given import Column, ColumnLike, as_table
from khop._data.columns.quantized import Quantized, Stored, quantize, widened
from khop._data.columns.remote import RemoteTable
from khop._data.columns.table import EngineTable, MissingTable, Rows, Table, gathered, readable
from khop._data.columns.tensors import table_of
from khop._data.contents import EDGE_X, EDGE_Y, Contents, Place, Tables, labelled
from khop._data.dataset import Dataset, as_dataset, contents_of, dataset_of, open_whole
from khop._data.graphs import GraphDataset, starts_of
from khop._data.ids import IdArray, OriginalIds
from khop._data.manifest import (
    NEVER,
    Feature,
    ForeignKey,
    ImportedRelation,
    ImportedTable,
    ImportedType,
    import_record,
)
from khop._data.open import open_dataset, verify_stored
from khop._data.partitions.connection import Connection, gather_nodes
from khop._data.partitions.dataset import PartialStructure, PartitionedDataset, edge_times, home_of
from khop._data.partitions.served import ServedDataset, description, read_rows, rows_message
from khop._data.partitions.store import MAX_PARTS, PARTITIONS, write_partitions
from khop._data.partitions.whole import with_all_edges
from khop._data.split import LinkPart, edge_parts, split_links
from khop._data.storage import DATASET
