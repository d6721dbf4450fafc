"""What a run says about itself: metrics.json and a picture."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from khop._base.records import naming
from khop._training.goals import ClassGoal, TagGoal
from khop._training.scores import Confusion, Curve, Outcome, Scores, merit, spelled
from khop._training.search import Trial
from khop._training.settings import Settings
from khop._training.task import Task
from khop._training.together import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = "metrics.json"
PICTURE = "training.png"
_MOST_COUNTED = 10  # classes whose confusion is also written in numbers


class Metrics(NamedTuple):
    task: Task
    settings: Settings
    test: Outcome
    baselines: dict[str, Scores]
    split_sizes: dict[str, int]
    history: History
    trials: list[Trial] | None

    def no_better_than(self) -> list[str]:
        """The baselines that score at least as well, by the score that chose the epoch."""
        guide = self.task.guide
        guide = self.task.metric if self.test.scores.get(guide) is None else guide
        own = merit(guide, self.test.scores[guide])
        return [n for n, scores in self.baselines.items() if merit(guide, scores.get(guide)) >= own]

    def entries(self) -> dict[str, object]:
        """What metrics.json holds, and `khop.fit` returns."""
        metric, goal, history = self.task.metric, self.task.goal, self.history
        best = history.epochs[history.best_epoch - 1]
        entries: dict[str, object] = {"metric": metric, "chosen_by": self.task.guide}
        entries |= {f"test_{name}": score for name, score in self.test.scores.items()}
        entries |= {name: score for name, score in best.items() if name.startswith("validation_")}
        if isinstance(goal, ClassGoal) and not isinstance(goal, TagGoal) and goal.out_channels == 2:
            entries["positive_class"] = goal.objective.classes[goal.objective.positive]
        entries |= {
            "baselines": {name: scores[metric] for name, scores in self.baselines.items()},
            "baseline_scores": self.baselines,
            "no_better_than": self.no_better_than(),
            "settings": asdict(self.settings) | {"fanouts": list(self.settings.fanouts)},
            "best_epoch": history.best_epoch,
            "split_sizes": self.split_sizes,
            "history": history.epochs,
            "seconds": history.seconds,
        }
        return entries | ({"search": msgspec.to_builtins(self.trials)} if self.trials else {})


def write(folder: Path, metrics: Metrics) -> None:
    from matplotlib.figure import Figure  # slow to load

    with naming(folder / METRICS):
        (folder / METRICS).write_text(json.dumps(metrics.entries(), indent=1) + "\n")
    picture, seconds = metrics.test.picture, metrics.history.seconds
    panels = 3 + (picture is not None)
    figure = Figure(figsize=(4 * panels, 3.6), layout="constrained")
    loss, score, *rest, time = figure.subplots(1, panels)
    _draw_epochs(loss, score, metrics)
    if isinstance(picture, Curve):
        _draw_curve(rest[0], picture)
    elif picture is not None:
        _draw_confusion(rest[0], picture)
    time.bar_label(time.barh(list(seconds), list(seconds.values())), fmt="%.2f", padding=3)
    time.set(title="Where the time went", xlabel="seconds")
    time.margins(x=0.15)
    time.invert_yaxis()
    with naming(folder / PICTURE):
        figure.savefig(folder / PICTURE, dpi=110)


def _draw_epochs(loss: "Axes", score: "Axes", metrics: Metrics) -> None:
    from matplotlib.ticker import MaxNLocator

    history, guide = metrics.history, metrics.task.guide

    def column(name: str) -> list[float]:
        return [float("nan") if (v := row.get(name)) is None else v for row in history.epochs]

    epochs = column("epoch")
    loss.plot(epochs, column("loss"), marker=".")
    loss.set(title="Training loss", ylim=(0, None))
    if metrics.split_sizes["validation"]:
        score.plot(epochs, column(f"validation_{guide}"), marker=".", label="validation")
    if (test := metrics.test.scores.get(guide)) is not None:
        label = f"test, at the saved epoch: {test:.3f}"
        score.plot(history.best_epoch, test, "*", color="C1", markersize=12, label=label)
    for color, (name, scores) in enumerate(metrics.baselines.items(), start=2):
        if (value := scores.get(guide)) is not None:
            label = f"{spelled(name)}: {value:.3f}"
            score.axhline(value, color=f"C{color}", linestyle=":", label=label)
    score.set(title=spelled(guide)[0].upper() + spelled(guide)[1:])
    if score.lines:
        score.legend(fontsize="small")
    for axes in (loss, score):
        axes.set(xlabel="epoch", xlim=(0.5, len(epochs) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)


def _draw_curve(axes: "Axes", curve: Curve) -> None:
    axes.plot(curve.x, curve.y, "-" if curve.is_line else ".", alpha=1 if curve.is_line else 0.4)
    axes.set(title=f"{curve.title}, in the test", xlabel=curve.x_name, ylabel=curve.y_name)
    if curve.is_line:
        axes.set(ylim=(0, 1.02))
    axes.grid(alpha=0.3)


def _draw_confusion(axes: "Axes", confusion: Confusion) -> None:
    counts, places = confusion.counts, range(len(confusion.classes))
    shares = [[count / max(sum(row), 1) for count in row] for row in counts]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [name[:16] for name in confusion.classes]
    # A class's name is not a formula.
    style: dict[str, Any] = {"fontsize": "x-small", "parse_math": False}
    axes.set_xticks(places, names, rotation=45, ha="right", **style)
    axes.set_yticks(places, names, **style)
    axes.set(title="Confusion, in the test", xlabel="predicted", ylabel="true")
    for true in places if len(places) <= _MOST_COUNTED else ():
        for said in places:
            color = "white" if shares[true][said] > 0.5 else "black"
            axes.text(
                said, true, str(counts[true][said]), ha="center", va="center", color=color, size=7
            )
