"""PyG's LinkNeighborLoader."""

import dataclasses
from typing import Any

import torch
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from khop._base.arguments import ArrayLike, as_flag, as_int64, as_number, as_tensor, as_weights
from khop._base.devices import Device
from khop._base.engine import C, context
from khop._data import Dataset
from khop._graph import MAX_NODES, Reverses, as_pairs, edges_of, is_key
from khop._loader import Batch, LinkPlan, Plan, Transform, step_of
from khop.pyg._attributes import Attributes
from khop.pyg._base import Adapter, Drawing, NumNeighborsLike
from khop.pyg._structure import PygData


class LinkNeighborLoader(Adapter):
    """Yields `Data` or `HeteroData` around batches of target links, as PyG's loader does.

    The arguments are those of `torch_geometric.loader.LinkNeighborLoader`, and `data` may also be
    a `khop.Dataset`. There are two more:

    Args:
        hide_targets: Hide a batch's targets and their reverses from its neighbourhoods. Edges that
            have times are hidden by a strict bound instead, so earlier events stay visible.
        device: Where batches are made and delivered, as in `khop.NodeLoader`.
    """

    def __init__(
        self,
        data: PygData | Dataset,
        num_neighbors: NumNeighborsLike,
        edge_label_index: ArrayLike | None = None,
        edge_label: ArrayLike | None = None,
        edge_label_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | dict[str, object] | str | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Transform | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        input_id: ArrayLike | None = None,
        hide_targets: bool = False,
        device: Device | None = None,
        **kwargs: object,
    ) -> None:
        if (edge_label_time is None) != (time_attr is None):
            missing = "time_attr" if time_attr is None else "edge_label_time"
            raise ValueError(
                f"sampling by time needs both edge_label_time and time_attr, but {missing!r} is "
                "not set"
            )
        kwargs.update(
            transform_sampler_output=transform_sampler_output, neighbor_sampler=neighbor_sampler
        )
        drawing = Drawing(replace, subgraph_type, disjoint, temporal_strategy, directed)
        self._read(data, num_neighbors, drawing, time_attr, weight_attr, transform, kwargs)
        self.edge_label_index = edge_label_index
        self._read_targets(edge_label_index)
        count = self._pairs.shape[1]
        self._times = None
        if edge_label_time is not None:
            self._times = as_int64(edge_label_time, "edge_label_time", count, "targets").clone()
        if neg_sampling_ratio is not None and as_number(
            neg_sampling_ratio, "neg_sampling_ratio", 0, MAX_NODES
        ):
            neg_sampling = NegativeSampling("binary", neg_sampling_ratio)
        self._read_negatives(neg_sampling)
        self._read_labels(edge_label)
        self._hidden: tuple[list[int], list[int]] = [], []
        if as_flag(hide_targets, "hide_targets"):
            self._hide_targets()
        self._start(count, input_id, device)

    def _read_targets(self, given: Any) -> None:
        graph, name = self._graph, "edge_label_index"
        types, relations = self._whole.schema.types, self._whole.schema.relations
        self._key = relations.keys[0]
        if relations.typed:
            listed = isinstance(given, list | tuple) and len(given) > 0
            whole = listed and is_key(tuple(given))
            if not (whole or (listed and len(given) == 2 and _names_edge_type(given[0]))):
                raise TypeError(
                    f"{name} must be an edge type or (edge type, pairs), since the graph is typed; "
                    f"for example {relations.keys[0]!r}"
                )
            key, given = (given, None) if whole else given
            # PyG lets a relation go by its name alone, or by its two node types.
            canonical = self._attributes.blank._to_canonical  # noqa: SLF001 (it has no public twin)
            key = canonical(*([key] if isinstance(key, str) else key))
            if not isinstance(key, tuple) or len(key) != 3:
                raise ValueError(f"{name} names {key!r}, which is not one of {relations.keys}")
            self._key = key
        self._ends = types.index(self._key[0], name), types.index(self._key[2], name)
        if given is None:
            given = edges_of(graph, relations.index(self._key, name)).pairs
        self._pairs = as_pairs(given, name).as_subclass(torch.Tensor).long().contiguous().clone()
        for end, t in enumerate(self._ends):
            C.check_node_ids(context(), f"{name}[{end}]", self._pairs[end], self._whole.types[t])

    def _read_negatives(self, given: object) -> None:
        try:
            self.neg_sampling = negatives = NegativeSampling.cast(given)
        except (TypeError, ValueError) as error:
            raise ValueError(f"neg_sampling is {given!r:.60}: {error}") from error
        self._binary = negatives is not None and negatives.is_binary()
        self._triplet = negatives is not None and negatives.is_triplet()
        self._weights: list[torch.Tensor | None] = []
        for name, t in zip(("src_weight", "dst_weight"), self._ends, strict=True):
            weights = getattr(negatives, name, None)
            if weights is not None:
                count = self._whole.node_counts[t]
                weights = as_weights(weights, name, count, "nodes").double().contiguous()
            self._weights.append(weights)

        # The engine drops a negative that it cannot draw, which would leave a hole in a triplet.
        born = self._whole.node_arrays[self._ends[1]].get("times")
        if self._triplet and born is not None and self._times is not None and len(self._times):
            born = born if self._weights[1] is None else born[self._weights[1] > 0]
            if len(born) and self._times.min() < born.min():
                raise ValueError(
                    f"edge_label_time holds {int(self._times.min())}, but no node exists before "
                    f"{int(born.min())} to be that triplet's negative"
                )

    def _read_labels(self, given: object) -> None:
        self._labels, count = None, self._pairs.shape[1]
        if given is None:
            return
        if self._triplet:
            raise ValueError("edge_label cannot go with triplet negatives, which have no labels")
        labels = as_tensor(given, "edge_label").cpu()
        if labels.is_complex():
            raise TypeError(f"edge_label must hold real numbers, not {labels.dtype}")
        if labels.shape[:1] != (count,):
            raise ValueError(f"edge_label has shape {list(labels.shape)} for {count} targets")
        # Class 0 is for the negatives.
        self._labels = labels + 1 if self._binary and count and labels.min() == 0 else labels

    def _hide_targets(self) -> None:
        graph, schema = self._graph, self._whole.schema
        own = [r for r, key in enumerate(schema.relations.keys) if key == self._key]
        opposite = [r for r, ends in enumerate(schema.endpoints) if ends == self._ends[::-1]]
        reverses = Reverses(graph).of(own[0]) if own else opposite
        timed = {
            r
            for r in own + reverses
            if self._times is not None and "times" in self._whole.edge_arrays[r]
        }
        if timed:
            self._options = dataclasses.replace(self._options, inclusive=False)
        self._hidden = sorted(set(own) - timed), sorted(set(reverses) - timed)

    def _plan(self, items: torch.Tensor | slice) -> Plan:
        targets = C.LinkTargets(*self._ends, self._pairs[0][items], self._pairs[1][items])
        if self._times is not None:
            targets.times = self._times[items]
        if self._weights[0] is not None:
            targets.source_weights = self._weights[0]
        if self._weights[1] is not None:
            targets.destination_weights = self._weights[1]
        targets.hidden_in, targets.hidden_reversed_in = self._hidden
        amount = 0 if self.neg_sampling is None else float(self.neg_sampling.amount)
        disjoint = bool(self._options.disjoint) or self._times is not None
        options = C.LinkOptions(amount, draw_sources=self._binary, disjoint=disjoint)
        return LinkPlan(self._attributes.dataset, {self._key: targets}, options)

    def _label(self, batch: Batch, items: torch.Tensor, attributes: Attributes) -> PygData:
        pairs, count = step_of(batch).link_pairs[0], len(items)
        device = pairs.device
        # The target that each pair is, or is a negative of.
        owners = torch.cat(
            [torch.arange(count, device=device), step_of(batch).targets_of_negatives[0]]
        )
        roots = None
        if batch.batch is not None:  # the seeds are in order of node type, sources first in one
            ends = [owners if self._binary else owners[:count], owners]
            roots = torch.cat(ends[::-1] if self._ends[0] > self._ends[1] else ends)
        out = attributes.data_of(batch, self._subgraph_type, roots)
        store, times = attributes.store(out, self._key), self._pick(self._times, items)
        store.input_id = self._input_ids(items)
        if self._triplet:
            source, destination = (attributes.store(out, self._key[end]) for end in (0, 2))
            source.src_index, destination.dst_pos_index = pairs[:, :count]
            destination.dst_neg_index = pairs[1, count:].view(-1, count).t().squeeze(1).contiguous()
            source.seed_time = destination.seed_time = times
            store.edge_label_index = store.edge_label_time = None
            return out
        labels = self._pick(self._labels, items)
        if self._binary:
            labels = torch.ones(count, device=device) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(len(owners) - count, *labels.shape[1:])])
        store.edge_label_index, store.edge_label = pairs, labels
        store.edge_label_time = None if times is None else times[owners]
        return out


def _names_edge_type(value: object) -> bool:
    return is_key(tuple(value) if isinstance(value, list) else value)
