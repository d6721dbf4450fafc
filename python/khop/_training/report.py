"""What a run says about itself: metrics.json and a picture."""

import json
from pathlib import Path
from typing import Any

METRICS = "metrics.json"
PICTURE = "training.png"


def write(folder: Path, metrics: dict[str, Any], metric: str) -> None:
    (folder / METRICS).write_text(json.dumps(metrics, indent=1) + "\n")
    _draw(folder / PICTURE, metrics, metric)


def _draw(path: Path, metrics: dict[str, Any], metric: str) -> None:
    from matplotlib.figure import Figure  # slow to load
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    loss, score, time = figure.subplots(1, 3)
    history = metrics["history"]
    epochs = [row["epoch"] for row in history]
    loss.plot(epochs, [row["loss"] for row in history], marker=".")
    loss.set(title="Training loss", ylim=(0, None))

    if metrics[f"validation_{metric}"] is not None:
        scores = [row[f"validation_{metric}"] for row in history]
        score.plot(epochs, scores, marker=".", label="validation")
    test = metrics[f"test_{metric}"]
    label = f"test, at the saved epoch: {test:.3f}"
    score.plot(metrics["best_epoch"], test, "*", color="C1", markersize=12, label=label)
    for color, (name, value) in enumerate(metrics["baselines"].items(), start=2):
        score.axhline(value, color=f"C{color}", linestyle=":", label=f"{name}: {value:.3f}")
    score.set(title=metric.capitalize() if metric == "accuracy" else metric.upper())
    score.legend()
    for axes in (loss, score):
        axes.set(xlabel="epoch", xlim=(0.5, len(epochs) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)

    seconds = metrics["seconds"]
    time.bar_label(time.barh(list(seconds), list(seconds.values())), fmt="%.2f", padding=3)
    time.set(title="Where the time went", xlabel="seconds")
    time.margins(x=0.15)
    time.invert_yaxis()
    figure.savefig(path, dpi=110)
