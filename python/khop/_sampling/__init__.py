"""Drawing neighbourhoods: a graph and seeds go in, and hops come out.

Users hold a `Sample`. Other packages work on its `Hops`, which `hops_of` gives, and run every kind
of sampler as a `HopSampler`.
"""

from khop._sampling.access import access_probability
from khop._sampling.degrees import LazyDegrees
from khop._sampling.hops import Hops
from khop._sampling.neighbours import NeighbourSampler, draw_across, sample
from khop._sampling.options import NO_IDS, Fanouts, Options, as_hops, node_ids, node_seeds
from khop._sampling.sampled import Sample, hops_of, mapped
from khop._sampling.samplers import HopSampler, Sampler, UserSampler
from khop._sampling.subgraphs import BudgetSampler, seeds_alone, subgraph
from khop._sampling.walks import (
    most_visited,
    pinsage_neighbors,
    random_walks,
    round_trips,
    walk,
    walk_options,
)
from khop._sampling.wire import hops_message, read_hops, read_seeds, request_message
