"""A run's checkpoint: the weights as safetensors, and all else that predicting needs as JSON."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import safetensors
import safetensors.torch
from msgspec import Struct, field

from khop._base.arguments import as_choice, shown
from khop._base.records import Format, Named, convert, explaining, naming
from khop._data import Contents, Feature, import_record
from khop._graph import RelationKey
from khop._training.defaults import SHAPING, Given
from khop._training.goals import Goal, RankingGoal, TripleGoal, is_about_pairs
from khop._training.models import Model, build_model
from khop._training.models.inputs import Inputs, MismatchError, matched_rows, stored_ids
from khop._training.notes import warn
from khop._training.settings import CLASSIC, MODELS, PRODUCTS, VECTORS, Settings
from khop._training.together import Tensors

_OWN_NAMES = r"(checkpoint|metrics)\.json|model\.safetensors|training\.png"
CHECKPOINT = Format("khop-checkpoint", 3, "checkpoint.json", "run", _OWN_NAMES)
WEIGHTS = "model.safetensors"
_IDS = "ids."  # before a learned table's name, the original ids of its rows
_SHAPING = {"model", "hidden", "fanouts", "dropout"}  # settings for which no default can stand in


class Layout(Struct, rename=lambda name: name.replace("_", " ")):
    """What another dataset must share for the model to mean the same on it."""

    node_types: list[str] | None
    relations: list[RelationKey]
    time_unit: str | None
    undirected: list[RelationKey] | None = None  # unknown in version 1

    @staticmethod
    def of(data: Contents) -> "Layout":
        graph, record = data.graph, import_record(data.metadata)
        undirected = sorted(own.key for own in record.relations if own.undirected)
        known = undirected if record.relations else None
        return Layout(graph.node_types, graph.relations or [], record.time_unit, known)


class Description(Struct):
    """What checkpoint.json holds."""

    dataset: str  # relative, so that a project's folder can be moved as a whole
    settings: Settings
    task: Goal
    inputs: Named[list[Feature]]
    layout: Layout
    edge_inputs: list[list[Feature]] = field(default_factory=list)  # empty if there are none

    def __post_init__(self) -> None:
        goal, types = self.task, self.layout.node_types or [""]
        as_choice(self.settings.model, "settings.model", MODELS)
        if list(self.inputs) != types:
            raise ValueError(f"inputs is for the node types {list(self.inputs)}, not {types}")
        if isinstance(goal, RankingGoal):
            width, relations = self.settings.hidden, goal.relations
        else:
            width, relations = goal.objective.width, [goal.relation] if goal.relation else []
            as_choice(goal.node_type, "task.node_type", types)
        for key in set(relations).difference(known := self.layout.relations or [("", "", "")]):
            raise ValueError(f"task.relation is {key}, but must be one of {known}")
        has_vectors = self.settings.model in VECTORS
        suits = isinstance(goal, RankingGoal) and relations and self.settings.decoder in PRODUCTS
        if (has_vectors and not suits) or (isinstance(goal, TripleGoal) and not has_vectors):
            raise ValueError("settings.model does not suit the task")
        question = None if isinstance(goal, RankingGoal) else goal.question
        if question and not (goal.timed and len(question.prior) == width):
            raise ValueError("task.question does not suit the task")
        if goal.out_channels != width:
            raise ValueError(f"task.out_channels is {goal.out_channels}, but must be {width}")


@dataclass
class Checkpoint:
    folder: Path
    run: Description
    weights: Tensors

    def __post_init__(self) -> None:
        """The model is built before the weights are put in, so a wrong size could fill memory."""
        goal, settings, name = self.run.task, self.run.settings, CHECKPOINT.file
        layers, has_vectors = len(settings.fanouts), settings.model in VECTORS
        if not has_vectors and not 0 < layers <= len(self.weights):
            raise ValueError(f"{name} has {layers} fan-outs, which do not fit {WEIGHTS}")
        is_deep = layers > 1 or goal.timed or is_about_pairs(goal) or settings.model not in CLASSIC
        has_hidden_rows = is_deep or not self.run.inputs.get("")
        extents = [extent for weight in self.weights.values() for extent in weight.shape]
        if has_hidden_rows and settings.hidden > max(extents, default=0):
            raise ValueError(f"{name} has the width {settings.hidden}, too great for {WEIGHTS}")

    def check(self, data: Contents, path: Path) -> None:
        for name in ("node_types", "relations", *["time_unit"] * self.run.task.timed):
            found, trained = getattr(Layout.of(data), name), getattr(self.run.layout, name)
            if found != trained:
                what = name.replace("_", " ")
                found, trained = (shown(v) if isinstance(v, list) else v for v in (found, trained))
                raise ValueError(f"{path} has the {what} {found}, but the model {trained}")
        ways = Layout.of(data).undirected, self.run.layout.undirected
        if None not in ways and ways[0] != ways[1]:
            warn(f"only one of {path} and the training data was imported with `undirected=True`")

    def continued(self, given: Given) -> dict[str, Any]:
        """The settings of a run that starts from this one. Its weights fix some of them."""
        earlier = self.run.settings
        fixed = {name: getattr(earlier, name) for name in SHAPING}
        if isinstance(self.run.task, RankingGoal):  # before format 3, none was stored
            fixed["decoder"] = earlier.decoder or "mlp"
        for name in fixed.keys() & given.keys():
            if given[name] != fixed[name]:
                raise ValueError(
                    f"`{name}` is {given[name]!r}, but the earlier run's is {fixed[name]!r}"
                )
        if len(given.get("fanouts", earlier.fanouts)) != len(earlier.fanouts):
            raise ValueError(
                f"`fanouts` needs {len(earlier.fanouts)} entries, as in the earlier run"
            )
        kept = {name: getattr(earlier, name) for name in ("fanouts", "dropout", "batch_size")}
        kept |= {"split_by": "time"} if self.run.task.timed and earlier.task != "examples" else {}
        return {name: v for name, v in {**kept, **given, **fixed}.items() if v is not None}

    def model(self, data: Contents, path: Path, settings: Settings) -> Model:
        """For the dataset at `path`, as `as_read` gives it."""
        run, weights = self.run, dict(self.weights)
        try:
            model = build_model(settings, run.task, Inputs(run.inputs, run.edge_inputs), data)
        except MismatchError as error:
            raise ValueError(f"{path} {error}") from error
        with explaining(self.folder, WEIGHTS):
            for t, name in model.learned_tables().items():
                ids = weights.pop(_IDS + name), stored_ids(data, t)
                weights[name] = matched_rows(weights[name], *ids)
            model.load_state_dict(weights)
        return model


def write(folder: Path, dataset: Path, data: Contents, model: Model) -> None:
    path, (nodes, edges) = os.path.relpath(dataset.resolve(), folder.resolve()), model.trained
    ids = {_IDS + name: stored_ids(data, t) for t, name in model.learned_tables().items()}
    weights = {**model.cpu().state_dict(), **ids}
    _check_finite(weights, "the trained model", "lower `lr`")
    with naming(folder / WEIGHTS):
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    about = model.settings, model.goal, Named(nodes), Layout.of(data), edges * any(edges)
    CHECKPOINT.write(folder, Description(path, *about))


def _check_finite(weights: Tensors, owner: str, remedy: str) -> None:
    for name, weight in weights.items():
        if weight.is_floating_point() and not weight.float().isfinite().all():
            raise ValueError(f"{owner} has NaN or infinite values in {name!r:.80}; {remedy}")


def read(folder: Path) -> Checkpoint:
    with explaining(folder, CHECKPOINT.file):
        CHECKPOINT.verify(folder)
        entries = CHECKPOINT.load(folder)
        run = convert(entries, Description, CHECKPOINT.file)
        given = cast(dict[str, object], entries["settings"]).keys()
        if odd := (given - vars(run.settings).keys()) | (_SHAPING - given):
            raise ValueError(f"{CHECKPOINT.file}: the setting {min(odd)!r} is missing or unknown")
        try:
            weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
        except (safetensors.SafetensorError, KeyError) as error:
            raise ValueError(f"{WEIGHTS} is damaged: {error}") from error
        _check_finite(weights, WEIGHTS, "train again")
        return Checkpoint(folder, run, weights)
