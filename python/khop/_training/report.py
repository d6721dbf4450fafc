"""What a run says about itself: metrics.json and a picture."""

import json
from pathlib import Path
from typing import NamedTuple

from khop._base.records import naming
from khop._training.together import History

METRICS = "metrics.json"
PICTURE = "training.png"


class Metrics(NamedTuple):
    metric: str
    test: float
    baselines: dict[str, float]
    split_sizes: dict[str, int]
    history: History

    def entries(self) -> dict[str, object]:
        """What metrics.json holds, and `khop.fit` returns."""
        return {
            "metric": self.metric,
            f"test_{self.metric}": self.test,
            f"validation_{self.metric}": self.history.best(f"validation_{self.metric}"),
            "baselines": self.baselines,
            "best_epoch": self.history.best_epoch,
            "split_sizes": self.split_sizes,
            "history": self.history.epochs,
            "seconds": self.history.seconds,
        }


def write(folder: Path, metrics: Metrics) -> None:
    from matplotlib.figure import Figure  # slow to load
    from matplotlib.ticker import MaxNLocator

    with naming(folder / METRICS):
        (folder / METRICS).write_text(json.dumps(metrics.entries(), indent=1) + "\n")
    metric, test, baselines, sizes, history = metrics
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    loss, score, time = figure.subplots(1, 3)
    epochs = [row["epoch"] for row in history.epochs]
    loss.plot(epochs, [row["loss"] for row in history.epochs], marker=".")
    loss.set(title="Training loss", ylim=(0, None))

    if sizes["validation"]:
        scores = [row[f"validation_{metric}"] for row in history.epochs]
        score.plot(epochs, scores, marker=".", label="validation")
    label = f"test, at the saved epoch: {test:.3f}"
    score.plot(history.best_epoch, test, "*", color="C1", markersize=12, label=label)
    for color, (name, value) in enumerate(baselines.items(), start=2):
        score.axhline(value, color=f"C{color}", linestyle=":", label=f"{name}: {value:.3f}")
    score.set(title=metric.capitalize() if metric == "accuracy" else metric.upper())
    score.legend()
    for axes in (loss, score):
        axes.set(xlabel="epoch", xlim=(0.5, len(epochs) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)

    seconds = history.seconds
    time.bar_label(time.barh(list(seconds), list(seconds.values())), fmt="%.2f", padding=3)
    time.set(title="Where the time went", xlabel="seconds")
    time.margins(x=0.15)
    time.invert_yaxis()
    with naming(folder / PICTURE):
        figure.savefig(folder / PICTURE, dpi=110)
