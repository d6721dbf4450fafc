"""The interface of a sampler, and the kind that users write."""

import dataclasses
from dataclasses import dataclass
from typing import Protocol

import torch

from khop._base.engine import CPU, C
from khop._graph import ByType, Graph, graph_of, structure_of
from khop._sampling.hops import Hops
from khop._sampling.sampled import Sample, attributes_of, hops_of


class HopSampler(Protocol):
    """How a neighbourhood is drawn."""

    @property
    def options(self) -> C.SampleOptions | None:
        """Set if the engine draws by these alone. Then a GPU or partitions can draw as well."""

    def draw(self, graph: Graph, seeds: C.Seeds) -> Hops:
        """Draws on the host, on any thread."""


class Sampler(Protocol):
    """A sampler of your own, for a loader's `sampler=`: any function with this signature.

    It is called from several threads at once, or in worker processes. Take all randomness from
    `random_seed`, so that an epoch can be repeated and resumed.

    Examples:
        >>> def widening(graph, seeds, random_seed):
        ...     return khop.sample(graph, seeds, [1, 10], random_seed=random_seed)
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> len(next(iter(khop.NodeLoader(graph, [0], sampler=widening, batch_size=1))).blocks)
        2
    """

    def __call__(self, graph: Graph, seeds: ByType[torch.Tensor], random_seed: int, /) -> Sample:
        """Returns a sample around exactly these seeds, from `khop.sample` or `Sample.from_hops`.

        The graph and the seeds are on the CPU. `random_seed` is an unsigned 64-bit integer.
        """


@dataclass(frozen=True)
class UserSampler:
    """Runs a user's `Sampler`, and checks what the rest of the loader will rely on."""

    function: Sampler
    options: None = None

    def draw(self, graph: Graph, seeds: C.Seeds) -> Hops:
        graph, excluded, ids = graph.to(CPU), seeds.excluded, seeds.ids
        whole, hides = structure_of(graph), any(map(len, excluded))
        shown = graph_of(dataclasses.replace(whole, hidden=excluded)) if hides else graph
        given = whole.schema.types.pack([part.clone() for part in ids])
        sample = self.function(shown, given, seeds.random_seed)
        if not isinstance(sample, Sample):
            raise TypeError(f"sampler must return a khop.Sample, not {type(sample).__name__}")
        hops = hops_of(sample)
        origin = hops.graph
        if origin is None or (origin.schema, origin.node_counts) != (
            whole.schema,
            whole.node_counts,
        ):
            raise ValueError("sampler must return a sample that it drew among the loader's nodes")
        if hides and origin.hidden is not excluded:
            raise ValueError(
                "sampler must draw from the graph that it is given, which hides the batch's "
                "targets; or pass hide_targets=False"
            )
        extended = dataclasses.replace(hops, extras=attributes_of(sample))
        hops = extended.map_tensors(torch.Tensor.cpu)
        for own, found, counts in zip(ids, hops.node_ids, hops.nodes_per_hop, strict=True):
            if not torch.equal(own, found[: counts[0]]):
                raise ValueError("sampler must return a sample of its seeds, in the order given")
        hops.has_edge_ids &= origin.native is whole.native
        return hops
