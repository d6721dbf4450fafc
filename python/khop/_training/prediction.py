"""From a run to a table of predictions, by original id."""

import os
from pathlib import Path
from typing import cast

import numpy as np
import torch

from khop._base import devices
from khop._base.arguments import as_flag, as_int, as_path
from khop._base.devices import Device
from khop._base.records import explaining
from khop._base.sharing import TensorMap
from khop._data import IdArray, contents_of, dataset_of, import_record, open_dataset
from khop._graph import edges_of
from khop._importer import Clock, read_pairs
from khop._inference import infer, infer_summary
from khop._training import checkpoint
from khop._training.ages import with_times
from khop._training.links import both_ways, pair_scores
from khop._training.models import Decoder
from khop._training.objectives import LinkGoal, NodeGoal, Predictions, finite
from khop._training.task import Setup, own
from khop._training.top_k import top_k as best_destinations


@devices.host_by_default()
def predict(
    run: str | os.PathLike[str],
    *,
    dataset: str | os.PathLike[str] | None = None,
    embeddings: bool = False,
    pairs: object = None,
    top_k: int | None = None,
    device: Device = "cpu",
) -> Predictions:
    """Does what `khop predict` does, and returns the table as NumPy columns by name.

    `pairs` is a file or a data frame. A link run with none of the three choices gives its top 10.
    """
    if sum([as_flag(embeddings, "embeddings"), pairs is not None, top_k is not None]) > 1:
        raise ValueError("choose one of `embeddings`, `pairs` and `top_k`")
    trained = checkpoint.read(as_path(run, "run"))
    if dataset is None:
        with explaining(trained.folder, checkpoint.CHECKPOINT.file):
            dataset = (trained.folder.resolve() / trained.run.dataset).resolve()
        if not os.path.exists(dataset):
            raise FileNotFoundError(
                f"{run} was trained on {dataset}, which is gone; name it with `dataset`"
            )
    goal, place = trained.run.task, (as_path(dataset, "dataset"), devices.usable_device(device))
    with torch.no_grad():
        if not isinstance(goal, LinkGoal):
            if pairs is not None or top_k is not None:
                raise ValueError(f"`pairs` and `top_k` need a run on links, and {run} is on nodes")
            return _Predictor(trained, *place).labels(goal, embeddings)
        links = _LinkPredictor(trained, *place)
        if embeddings:
            return links.embeddings()
        if pairs is not None:
            return links.scores(pairs)
        return links.best(as_int(10 if top_k is None else top_k, "`top_k`", least=1))


def _vector_columns(rows: torch.Tensor) -> Predictions:
    return {f"embedding_{i}": column for i, column in enumerate(rows.t().contiguous().numpy())}


class _Predictor:
    def __init__(self, trained: checkpoint.Checkpoint, path: Path, device: torch.device) -> None:
        goal, self.setup = trained.run.task, Setup(trained.run.settings, device)
        self.timed, self.data = goal.timed, open_dataset(path)
        self.given = given = contents_of(self.data)
        self.graph, self.types = given.structure, given.schema.types
        trained.check(given, path)
        if isinstance(goal, LinkGoal):
            self.data = both_ways(given, self.timed)
        elif self.timed:
            self.data = dataset_of(with_times(given))
        self.model = trained.model(given, self.data.graph, path).to(device)

    def ids(self, t: int) -> IdArray:
        ids = self.given.ids[t]
        return np.arange(self.graph.node_counts[t]) if ids is None else ids.array

    def at_times(self, t: int, times: torch.Tensor, summary: TensorMap = finite) -> torch.Tensor:
        seeds, at = (self.types.only(t, v) for v in (torch.arange(len(times)), times))
        loader = self.setup.node_loader(self.data, seeds, at)
        return torch.cat([summary(own(self.model(b), self.types.keys[t])).cpu() for b in loader])

    def labels(self, goal: NodeGoal, embeddings: bool) -> Predictions:
        t = self.types.index(goal.node_type, "the run")
        if embeddings and not self.timed:
            out = finite(own(infer(self.model, self.data, embeddings=True), goal.node_type))
        elif not self.timed:
            out = own(infer_summary(self.model, self.data, goal.objective.summary), goal.node_type)
        elif embeddings:
            raise ValueError("`embeddings` is not offered for node labels that were split by time")
        elif (times := self.graph.node_arrays[t].get("times")) is None:
            raise ValueError("the run was split by time, so import the dataset with `node_time`")
        else:
            out = self.at_times(t, times + 1, goal.objective.summary)
        columns = _vector_columns(out) if embeddings else goal.objective.predictions(out)
        name = import_record(self.given.metadata).of_type(goal.node_type).id
        return {"id" if name.lower() in columns else name: self.ids(t), **columns}


class _LinkPredictor(_Predictor):
    def __init__(self, trained: checkpoint.Checkpoint, path: Path, device: torch.device) -> None:
        super().__init__(trained, path, device)
        self.key = cast(LinkGoal, trained.run.task).relation
        self.relation = self.graph.schema.relations.index(self.key, "the run")
        self.ends = self.graph.schema.endpoints[self.relation]
        self.decoder = cast(Decoder, self.model.decoder)

    def now(self) -> int:
        """Just after the dataset's last event."""
        groups = self.graph.node_arrays + self.graph.edge_arrays
        return 1 + max(int(a["times"].max()) for a in groups if len(a.get("times", ())))

    def vectors(self) -> dict[int, torch.Tensor]:
        """The rows that the decoder reads, for the types at both ends."""
        ends, counts = sorted(set(self.ends)), self.graph.node_counts
        if self.timed:
            return {t: self.at_times(t, torch.full([counts[t]], self.now())) for t in ends}
        out = infer_summary(self.model, self.data, finite)
        return {t: own(out, self.types.keys[t]) for t in ends}

    def embeddings(self) -> Predictions:
        vectors = self.vectors()
        ids = [self.ids(t) for t in vectors]
        ids = ids if len(ids) == 1 else [part.astype(str).astype(object) for part in ids]
        columns = {"id": np.concatenate(ids), **_vector_columns(torch.cat([*vectors.values()]))}
        names = np.array([self.types.keys[t] for t in vectors], dtype=object)
        return {"type": names.repeat([*map(len, ids)]), **columns} if self.types.typed else columns

    def pair_columns(self, pairs: torch.Tensor, scores: torch.Tensor) -> Predictions:
        ids = [self.ids(t)[nodes.numpy()] for t, nodes in zip(self.ends, pairs, strict=True)]
        return {
            "source": ids[0],
            "target": ids[1],
            "score": finite(scores).double().sigmoid().numpy(),
        }

    def scores(self, table: object) -> Predictions:
        unit = import_record(self.given.metadata).time_unit or "integer"
        clock = Clock(unit, self.now()) if self.timed else None
        pairs, times = read_pairs(table, [self.ids(t) for t in self.ends], clock)
        if self.timed:
            times = torch.full_like(pairs[0], self.now()) if times is None else times
            asked, at = (self.graph.schema.relations.only(self.relation, v) for v in (pairs, times))
            loader = self.setup.link_loader(self.data, asked, at)
            parts = [pair_scores(self.model, batch, self.key).cpu() for batch in loader]
        else:
            vectors, parts = self.vectors(), []
            for piece in pairs.split(1 << 16, dim=1):
                rows = [vectors[t][n] for t, n in zip(self.ends, piece, strict=True)]
                parts.append(self.decoder(*(side.to(self.setup.device) for side in rows)).cpu())
        return self.pair_columns(pairs, torch.cat([torch.zeros(0), *parts]))

    def best(self, k: int) -> Predictions:
        vectors, known = self.vectors(), edges_of(self.given.graph, self.relation).pairs
        sources, destinations = (vectors[t] for t in self.ends)
        if self.ends[0] == self.ends[1]:
            known = torch.cat([known, torch.arange(len(sources)).expand(2, -1)], dim=1)
        scores, found = best_destinations(self.decoder, sources, destinations, known, k)
        rows, ranks = (scores > -torch.inf).nonzero().unbind(1)
        columns = self.pair_columns(torch.stack([rows, found[rows, ranks]]), scores[rows, ranks])
        return {**columns, "rank": (ranks + 1).numpy()}
