"""From a run to a table of predictions, by original id."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop._base import devices
from khop._base.arguments import as_flag, as_int, as_path
from khop._data import contents_of, open_dataset
from khop._graph import edges_of, structure_of
from khop._importer import read_pairs
from khop._inference import infer
from khop._training import checkpoint
from khop._training.ages import with_times
from khop._training.links import both_ways, link_loader, pair_scores
from khop._training.nodes import node_loader
from khop._training.objectives import OBJECTIVES, Table
from khop._training.task import node_record
from khop._training.top_k import top_k as best_destinations


def predict(
    run: str | os.PathLike[str],
    *,
    dataset: str | os.PathLike[str] | None = None,
    embeddings: bool = False,
    pairs: Any = None,
    top_k: int | None = None,
    device: Any = "cpu",
) -> Table:
    """Does what `khop predict` does, and returns the table as NumPy columns by name.

    `pairs` is a file or a data frame. A link run with none of the three choices gives its top 10.
    """
    if sum([as_flag(embeddings, "embeddings"), pairs is not None, top_k is not None]) > 1:
        raise ValueError("choose one of --embeddings, --pairs and --top-k")
    trained = checkpoint.read(as_path(run, "run"))
    if dataset is None and not os.path.exists(trained.dataset):
        raise FileNotFoundError(
            f"{run} was trained on {trained.dataset}, which is gone; name it with --dataset"
        )
    folder = trained.dataset if dataset is None else as_path(dataset, "dataset")
    predictor = _Predictor(trained, folder, devices.usable_device(device))
    links = trained.task["kind"] == "links"
    if not links and (pairs is not None or top_k is not None):
        raise ValueError(f"--pairs and --top-k need a run on links, but {run} learned node labels")
    with torch.no_grad():
        if not links:
            return predictor.labels(embeddings)
        if embeddings:
            return predictor.link_embeddings()
        if pairs is not None:
            return predictor.scores(pairs)
        return predictor.best(as_int(10 if top_k is None else top_k, "--top-k", least=1))


def _vector_columns(rows: torch.Tensor) -> Table:
    return {f"embedding_{i}": column for i, column in enumerate(rows.t().contiguous().numpy())}


class _Predictor:
    def __init__(self, trained: checkpoint.Checkpoint, path: Path, device: torch.device) -> None:
        self.task, self.settings, self.device = trained.task, trained.settings, device
        self.given = self.data = open_dataset(path)
        trained.check(self.given, path)
        self.types = structure_of(self.given.graph).schema.types
        if self.task["kind"] == "links":
            self.key: Any = tuple(self.task["relation"])
            self.relation = structure_of(self.given.graph).schema.relations.index(
                self.key, "the run"
            )
            self.ends = structure_of(self.given.graph).schema.endpoints[self.relation]
            self.data = both_ways(self.given, self.task["timed"])
        elif self.task["timed"]:
            self.data = with_times(self.given)
        self.model = trained.model(self.data, path).to(device)

    def ids(self, t: int) -> Any:
        ids = contents_of(self.data).ids[t]
        return np.arange(structure_of(self.data.graph).node_counts[t]) if ids is None else ids.array

    def at_times(self, t: int, times: torch.Tensor) -> torch.Tensor:
        loader = node_loader(
            self.data, t, torch.arange(len(times)), times, self.settings, device=self.device
        )
        return torch.cat([self.types.unpack(self.model(batch), "out")[t].cpu() for batch in loader])

    def labels(self, embeddings: bool) -> Table:
        t = self.types.index(self.task["node_type"], "the run")
        if not self.task["timed"]:
            out = self.types.unpack(infer(self.model, self.data, embeddings=embeddings), "out")[t]
        elif embeddings:
            raise ValueError("--embeddings is not offered for node labels that were split by time")
        elif (times := structure_of(self.data.graph).node_arrays[t].get("times")) is None:
            raise ValueError("the run was split by time, so the dataset needs --node-time")
        else:
            out = self.at_times(t, times + 1)
        objective = OBJECTIVES[self.task["kind"]](**self.task["objective"])
        columns = _vector_columns(out) if embeddings else objective.predictions(out)
        name = node_record(self.data, self.task["node_type"]).get("id", "id")
        return {"id" if name.lower() in columns else name: self.ids(t), **columns}

    def now(self) -> int:
        """Just after the dataset's last event."""
        groups = [
            *structure_of(self.data.graph).node_arrays,
            *structure_of(self.data.graph).edge_arrays,
        ]
        return 1 + max(int(a["times"].max()) for a in groups if len(a.get("times", ())))

    def vectors(self) -> dict[int, torch.Tensor]:
        """The rows that the decoder reads, for the types at both ends."""
        if not self.task["timed"]:
            out = self.types.unpack(infer(self.model, self.data), "out")
            return {t: out[t] for t in self.ends}
        counts = structure_of(self.data.graph).node_counts
        return {t: self.at_times(t, torch.full([counts[t]], self.now())) for t in set(self.ends)}

    def link_embeddings(self) -> Table:
        vectors = dict(sorted(self.vectors().items()))
        ids = [
            self.ids(t) if len(vectors) == 1 else self.ids(t).astype(str).astype(object)
            for t in vectors
        ]
        names = np.array([self.types.keys[t] for t in vectors], dtype=object).repeat(
            [*map(len, ids)]
        )
        columns = {"id": np.concatenate(ids), **_vector_columns(torch.cat([*vectors.values()]))}
        return {"type": names, **columns} if self.types.typed else columns

    def pair_columns(self, pairs: torch.Tensor, scores: torch.Tensor) -> Table:
        ids = [self.ids(t)[nodes.numpy()] for t, nodes in zip(self.ends, pairs, strict=True)]
        return {"source": ids[0], "target": ids[1], "score": scores.double().sigmoid().numpy()}

    def scores(self, given: Any) -> Table:
        unit = self.given.metadata.get("import", {}).get("time_unit") or "integer"
        pairs, times = read_pairs(
            given, [self.ids(t) for t in self.ends], unit if self.task["timed"] else None
        )
        if self.task["timed"]:
            times = torch.full_like(pairs[0], self.now()) if times is None else times
            relations = structure_of(self.data.graph).schema.relations
            asked = [relations.only(relations.keys.index(self.key), v) for v in (pairs, times)]
            loader = link_loader(
                self.data, asked[0], asked[1], self.settings, negatives=0, device=self.device
            )
            parts = [pair_scores(self.model, batch, self.key).cpu() for batch in loader]
        else:
            vectors = self.vectors()
            assert self.model.decoder is not None
            parts = [
                self.model.decoder(
                    *(vectors[t][n].to(self.device) for t, n in zip(self.ends, piece, strict=True))
                ).cpu()
                for piece in pairs.split(1 << 16, dim=1)
            ]
        return self.pair_columns(pairs, torch.cat([torch.zeros(0), *parts]))

    def best(self, k: int) -> Table:
        vectors, known = self.vectors(), edges_of(self.given.graph, self.relation).pairs
        sources, destinations = (vectors[t] for t in self.ends)
        if self.ends[0] == self.ends[1]:
            known = torch.cat([known, torch.arange(len(sources)).expand(2, -1)], dim=1)
        assert self.model.decoder is not None
        scores, found = best_destinations(self.model.decoder, sources, destinations, known, k)
        rows, ranks = (scores > -torch.inf).nonzero().unbind(1)
        columns = self.pair_columns(torch.stack([rows, found[rows, ranks]]), scores[rows, ranks])
        return {**columns, "rank": (ranks + 1).numpy()}
