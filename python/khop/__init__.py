"""Neighbour sampling, feature loading and message passing for graph neural networks."""

from khop import distributed, nn, ops
from khop._base.queue import SampleQueue
from khop._data import Column, Dataset, Features, GraphDataset, LinkPart, split_links
from khop._data import open_dataset as open
from khop._graph import Block, Graph, TypedBlock, add_reverse_relations
from khop._importer import append_tables, import_tables
from khop._inference import infer
from khop._loader import (
    Batch,
    ClusterLoader,
    GraphBatch,
    GraphLoader,
    LinkBatch,
    LinkLoader,
    NodeLoader,
    SaintLoader,
    Timings,
    capture,
)
from khop._sampling import (
    Sample,
    Sampler,
    access_probability,
    pinsage_neighbors,
    random_walks,
    sample,
    subgraph,
)
from khop._serving import Predictor
from khop._training import fit, load, predict
from khop._version import __version__

__all__ = [
    "Batch",
    "Block",
    "ClusterLoader",
    "Column",
    "Dataset",
    "Features",
    "Graph",
    "GraphBatch",
    "GraphDataset",
    "GraphLoader",
    "LinkBatch",
    "LinkLoader",
    "LinkPart",
    "NodeLoader",
    "Predictor",
    "SaintLoader",
    "Sample",
    "SampleQueue",
    "Sampler",
    "Timings",
    "TypedBlock",
    "__version__",
    "access_probability",
    "add_reverse_relations",
    "append_tables",
    "capture",
    "distributed",
    "fit",
    "import_tables",
    "infer",
    "load",
    "nn",
    "open",
    "ops",
    "pinsage_neighbors",
    "predict",
    "random_walks",
    "sample",
    "split_links",
    "subgraph",
]
