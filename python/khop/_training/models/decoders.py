"""From two nodes' rows to the score of their link, or to the label of their edge."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn import Dropout, Linear, ReLU, Sequential

from khop._base.devices import moved
from khop._data import EDGE_X, Contents, Table, gathered
from khop._loader import Batch, LinkBatch, step_of
from khop._sampling import hops_of
from khop._training.goals import Goal, LabelGoal, RankingGoal, TripleGoal
from khop._training.models.history import PAIR_WIDTH, History
from khop._training.models.inputs import Inputs, Preparation, describe_inputs, width_of
from khop._training.settings import PRODUCTS, Settings

# Scores some sources' rows, each with the number of its relation, against a slice of destinations.
TileScores = Callable[[torch.Tensor, torch.Tensor, slice], torch.Tensor]
_OWN_FEATURES = "khop.own"  # an attribute of a batch: the features of the edges that it asks about

_TEMPERATURE = 0.15  # of the softmax over cosines
_RELATION_SPREAD = 0.1


class Decoder(torch.nn.Module):
    takes_history = False

    def on_batch(self, batch: LinkBatch, out: object, history: History) -> torch.Tensor:
        """A result for each of the batch's pairs, from the model's rows for its seeds."""
        rows = ends_of(batch, out)
        return self(*rows, _pair_inputs(batch, history) if self.takes_history else None)  # type: ignore[no-any-return]

    def all_pairs(self, destinations: torch.Tensor) -> TileScores:
        """For pairs that have no history."""
        raise NotImplementedError


def ends_of(batch: LinkBatch, rows: object) -> list[torch.Tensor]:
    """The rows of each pair's source, and those of its destination."""
    schema, step = hops_of(batch).schema, step_of(batch)
    if len(step.keys) > 1:
        raise ValueError("the model takes batches with the pairs of one relation")
    ends = schema.endpoints[schema.relations.index(step.keys[0], "the batch")]
    by_type = schema.types.unpack(rows, "the rows")
    return [
        by_type[t].index_select(0, own) for t, own in zip(ends, step.link_pairs[0], strict=True)
    ]


def pair_counts(batch: LinkBatch, history: History) -> torch.Tensor:
    pairs, hops, times = torch.stack(ends_of(batch, batch.n_id)), hops_of(batch), None
    if len(hops.seed_times):
        times = moved(hops.seed_times, pairs.device)[ends_of(batch, batch.batch)[0]]
    return history.counts(pairs, times)


def _pair_inputs(batch: LinkBatch, history: History) -> torch.Tensor:
    return history.inputs(pair_counts(batch, history), step_of(batch).link_pairs[0].device)


def add_own_features(batch: Batch, columns: dict[str, Table], edges: torch.Tensor) -> None:
    """Gives a batch the features of the edges that it asks about, of which its loader has these."""
    if EDGE_X in columns:
        (places,) = step_of(batch).input_ids
        vars(batch)[_OWN_FEATURES] = moved(
            columns[EDGE_X].gather(edges[places.cpu()]), places.device
        )


class Joint(Decoder):
    """A small network on a directed pair, whose cost follows the width and not its square."""

    def __init__(self, width: int, takes_history: bool = False) -> None:
        super().__init__()
        self.source = Linear(width, 2 * width)
        self.destination = Linear(width, width)
        self.out = Linear(width, 1)
        self.takes_history = takes_history
        if takes_history:  # without biases, so that it adds nothing for strangers
            first, last = Linear(PAIR_WIDTH, width, bias=False), Linear(width, width, bias=False)
            self.history = Sequential(first, ReLU(), last)

    def forward(
        self, sources: torch.Tensor, destinations: torch.Tensor, past: torch.Tensor | None = None
    ) -> torch.Tensor:
        query, own = self.source(sources).chunk(2, dim=-1)
        affinity = (query * destinations).sum(-1) / destinations.shape[-1] ** 0.5
        joint = own + self.destination(destinations)
        joint = joint if past is None else joint + self.history(past)
        scores: torch.Tensor = self.out(joint.relu()).squeeze(-1) + affinity
        return scores

    def all_pairs(self, destinations: torch.Tensor) -> TileScores:
        """It forms no row for each pair.

        Since relu(z) = (z + |z|) / 2, the joint term is a part for each end, plus one L1 distance
        over the positive weights and less one over the others.
        """
        halves, root = self.out.weight[0] / 2, destinations.shape[-1] ** 0.5
        signs = halves > 0, halves <= 0
        theirs = self.destination(destinations) * halves
        ends, offsets = [-theirs[:, sign] for sign in signs], theirs.sum(1) + self.out.bias

        def scores(sources: torch.Tensor, _: torch.Tensor, which: slice) -> torch.Tensor:
            query, own = self.source(sources).chunk(2, dim=-1)
            own = own * halves
            rising, falling = (
                torch.cdist(own[:, sign], end[which], p=1)
                for sign, end in zip(signs, ends, strict=True)
            )
            joint: torch.Tensor = rising - falling + own.sum(1, keepdim=True) + offsets[which]
            return joint.addmm_(query, destinations[which].t(), alpha=1 / root)

        return scores


class Product(Decoder):
    """A dot product of the source's query and the destination's key.

    DistMult first scales the source by its relation's vector, and ComplEx multiplies the two as
    complex numbers, which lets it tell a direction. With one relation the rows have one length,
    which keeps popular nodes from winning every query.
    """

    def __init__(self, kind: str, width: int, relations: int) -> None:
        super().__init__()
        if kind == "complex" and width % 2:
            raise ValueError(f"`hidden` is {width}, but the decoder 'complex' needs an even width")
        self.kind, self.normalises = kind, relations == 1
        start = torch.randn(relations, width) * _RELATION_SPREAD
        if self.normalises:  # from the plain product
            start[:, : width // 2 if kind == "complex" else width] += 1
        self.relations = None if kind == "dot" else torch.nn.Parameter(start)

    def keys(self, rows: torch.Tensor) -> torch.Tensor:
        return F.normalize(rows, dim=-1) / _TEMPERATURE**0.5 if self.normalises else rows

    def queries(self, sources: torch.Tensor, relations: torch.Tensor | None) -> torch.Tensor:
        sources = self.keys(sources)
        if self.relations is None:
            return sources
        turn = (
            self.relations[:1] if relations is None else self.relations.index_select(0, relations)
        )
        if self.kind == "distmult":
            return sources * turn
        (a, b), (c, d) = sources.chunk(2, dim=-1), turn.chunk(2, dim=-1)
        return torch.cat([a * c - b * d, a * d + b * c], dim=-1)

    def forward(
        self,
        sources: torch.Tensor,
        destinations: torch.Tensor,
        relations: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return (self.queries(sources, relations) * self.keys(destinations)).sum(-1)

    def all_pairs(self, destinations: torch.Tensor) -> TileScores:
        keys = self.keys(destinations)
        return lambda sources, relations, which: self.queries(sources, relations) @ keys[which].t()


class EdgeLabels(Decoder):
    """A perceptron on both ends, their history and the edge's own features."""

    takes_history = True

    def __init__(
        self, settings: Settings, goal: LabelGoal, trained: Inputs, data: Contents
    ) -> None:
        super().__init__()
        r, hidden = data.schema.relations.index(goal.relation, "the run"), settings.hidden
        parts = trained.edges[r] if trained.edges else []
        self.prepare = (
            Preparation(parts, describe_inputs(data, settings).edges[r]) if parts else None
        )
        first = Linear(3 * hidden + PAIR_WIDTH + width_of(parts), hidden)
        last = Linear(hidden, goal.out_channels)
        self.network = Sequential(first, ReLU(), Dropout(settings.dropout), last)

    def on_batch(self, batch: LinkBatch, out: object, history: History) -> torch.Tensor:
        sources, destinations = ends_of(batch, out)
        parts = [sources, destinations, sources * destinations, _pair_inputs(batch, history)]
        if self.prepare is not None:
            if (own := vars(batch).get(_OWN_FEATURES)) is None:
                raise ValueError(
                    f"the model reads each edge's own {EDGE_X!r}, which a pair does not have; "
                    "import the pairs as edges without a label, and predict those"
                )
            parts.append(gathered(self.prepare(own)).to_dense().float())
        result: torch.Tensor = self.network(torch.cat(parts, dim=1))
        return result


def decoder_for(settings: Settings, goal: Goal, trained: Inputs, data: Contents) -> Decoder | None:
    if not isinstance(goal, RankingGoal):
        return None if goal.relation is None else EdgeLabels(settings, goal, trained, data)
    if settings.decoder in PRODUCTS:
        relations = 2 * len(goal.relations) if isinstance(goal, TripleGoal) else 1
        return Product(settings.decoder, settings.hidden, relations)
    return Joint(settings.hidden, settings.decoder == "pair")
