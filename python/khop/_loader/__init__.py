"""Loaders: iterables of sampled batches with their columns.

A `Recipe` says what a batch is: a `Plan` for its seeds, a sampler, and the columns to gather. A
`BatchSource` says where and when the recipe runs. A `Loader` only keeps the cursor.
"""

from khop._loader.base import WORKER_ARGUMENTS, Loader, fetch_across_link
from khop._loader.batch import Batch, LinkBatch, step_of
from khop._loader.clusters import ClusterLoader, ClusterPlan, cut_into
from khop._loader.graphs import GraphBatch, GraphLoader
from khop._loader.link import LinkLoader
from khop._loader.node import NodeLoader
from khop._loader.plans import LinkPlan, NodePlan, Plan, all_nodes
from khop._loader.recipe import Recipe, Schedule, Transform
from khop._loader.replay import capture
from khop._loader.saint import SaintLoader, SaintPlan
from khop._loader.sources.choice import source_for
from khop._loader.sources.source import BatchSource
from khop._loader.timings import Timings
