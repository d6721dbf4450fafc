"""`khop train`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from khop._training import MODELS, Epoch, Settings, Watcher
from khop._training import train as train_run
from khop.cli._ranks import joined_ranks


class _Display(Watcher):
    """A bar on a terminal, and a line for each epoch anywhere."""

    def __init__(self, progress: Progress, epochs: int) -> None:
        self._progress, self._epochs = progress, epochs
        self._bar = progress.add_task("starting", total=None)

    def start(self, placement: str, epochs_done: int) -> None:
        if epochs_done:
            print(f"Resuming after epoch {epochs_done}", flush=True)
        if placement != "cpu":
            print(f"Training on {placement}", flush=True)

    def step(self, epoch: int, done: int, steps: int) -> None:
        done, total = (epoch - 1) * steps + done, self._epochs * steps
        label = f"epoch {epoch}/{self._epochs}"
        self._progress.update(self._bar, description=label, completed=done, total=total)

    def epoch(self, summary: Epoch) -> None:
        scores = [
            f"{name.replace('_', ' ')} {value:.4f}"
            for name, value in summary.items()
            if isinstance(value, float)
        ]
        print(f"epoch {summary['epoch']}/{self._epochs}: {', '.join(scores)}", flush=True)


def parse_fanouts(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise ValueError(f"--fanouts is {text!r}, but must be integers like 15,10") from None


def train(
    dataset: Annotated[Path, typer.Argument(help="A dataset, or its partitions.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    model: Annotated[
        str | None,
        typer.Option(help=f"One of: {', '.join(MODELS)}. Default: sage, or rgcn if typed."),
    ] = None,
    hidden: Annotated[int, typer.Option(help="The hidden layers' width.")] = Settings.hidden,
    fanouts: Annotated[
        str, typer.Option(metavar="N,...", help="Neighbours drawn in each layer; -1 takes all.")
    ] = ",".join(map(str, Settings.fanouts)),
    batch_size: Annotated[int, typer.Option(help="Seeds in a batch.")] = Settings.batch_size,
    epochs: Annotated[int, typer.Option(help="Passes, at most.")] = Settings.epochs,
    lr: Annotated[float, typer.Option(help="Adam's learning rate.")] = Settings.lr,
    seed: Annotated[int, typer.Option(help="Fixes the split and every draw.")] = Settings.seed,
    split: Annotated[
        str | None,
        typer.Option(metavar="COL", help="A column of train, val and test; by default 60/20/20."),
    ] = None,
    split_by: Annotated[
        str | None,
        typer.Option(
            metavar="random|time",
            help="Default: time for timed links, else random. time can go with --split.",
        ),
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="nodes|links", help="Default: nodes if there are labels.")
    ] = None,
    relation: Annotated[
        str | None, typer.Option(metavar="NAME", help="The relation whose links to learn.")
    ] = None,
    patience: Annotated[
        int, typer.Option(help="Stop after this many epochs without a better one.")
    ] = Settings.patience,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Train a model on node labels or on links."""
    hops = parse_fanouts(fanouts)
    settings = Settings(
        task, relation, model, hidden, hops, batch_size, epochs, patience, lr, seed, split, split_by
    )
    with joined_ranks(device) as own_device:
        console = Console()
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            metrics = train_run(dataset, out, settings, _Display(progress, epochs), own_device)
        print(
            f"Test {metrics.metric} {metrics.test:.4f} on {metrics.split_sizes['test']:,} "
            f"examples, with the weights of epoch {metrics.history.best_epoch}"
        )
        rules = [f"{rule} {score:.4f}" for rule, score in metrics.baselines.items()]
        print(f"Without a graph network: {', '.join(rules)}")
        print(f"Wrote {out}: the checkpoint, metrics.json and training.png")
