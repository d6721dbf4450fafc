"""`khop train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from khop import distributed
from khop._training import (
    DECODERS,
    MODELS,
    Epoch,
    Request,
    Settings,
    Watcher,
    examples_asked,
    spelled,
)
from khop._training import train as train_run
from khop.cli._ranks import joined_ranks


class _Display(Watcher):
    """A bar on a terminal, and a line for each epoch anywhere."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._bar = progress, progress.add_task("starting", total=None)

    def stage(self, is_refit: bool, epochs: int, scores: list[str]) -> None:
        self._epochs, self._names = epochs, ["loss", *(f"validation_{name}" for name in scores)]
        if is_refit:
            print("Training again, on the validation examples too", flush=True)

    def start(self, placement: str, epochs_done: int) -> None:
        if epochs_done:
            print(f"Resuming after epoch {epochs_done}", flush=True)
        if placement != "cpu":
            print(f"Training on {placement}", flush=True)

    def step(self, epoch: int, done: int, steps: int) -> None:
        self._progress.update(self._bar, description=f"epoch {epoch}", completed=done, total=steps)

    def epoch(self, summary: Epoch) -> None:
        shown = _listed({name: summary.get(name) for name in self._names})
        print(f"epoch {summary['epoch']}/{self._epochs}: {shown}", flush=True)


def _listed(scores: Mapping[str, float | None]) -> str:
    return ", ".join(f"{spelled(name)} {v:.4f}" for name, v in scores.items() if v is not None)


def _option(text: str, metavar: str | None = None) -> object:
    """The default of such an option is the classic models'. The others' follow the data."""
    return typer.Option(metavar=metavar, help=text, show_default=False)


def parse_fanouts(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise ValueError(f"--fanouts is {text!r}, but must be integers like 15,10") from None


def train(
    context: typer.Context,
    dataset: Annotated[Path, typer.Argument(help="A dataset, or its partitions.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    model: Annotated[str | None, _option(f"One of: {', '.join(MODELS)}.")] = None,
    hidden: Annotated[int, _option("The hidden layers' width.")] = Settings.hidden,
    fanouts: Annotated[
        str, _option("Neighbours drawn in each layer; -1 takes all.", "N,...")
    ] = ",".join(map(str, Settings.fanouts)),
    batch_size: Annotated[int, _option("Examples in a batch.")] = Settings.batch_size,
    epochs: Annotated[int, _option("Passes, at most.")] = Settings.epochs,
    lr: Annotated[float, _option("Adam's learning rate.")] = Settings.lr,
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
        str | None,
        typer.Option(metavar="nodes|edges|links", help="Default: whatever has labels, else links."),
    ] = None,
    relation: Annotated[
        str | None, typer.Option(metavar="NAME", help="The relation to learn; by default all.")
    ] = None,
    patience: Annotated[
        int, _option("Stop after this many epochs without a better one.")
    ] = Settings.patience,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    decoder: Annotated[str | None, _option(f"For links: {', '.join(DECODERS)}.")] = None,
    dropout: Annotated[float, _option("The share of hidden values to drop.")] = Settings.dropout,
    test_edges: Annotated[
        str | None, _option("Links that the dataset lacks, to be the test part.", "FILE")
    ] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Then train again, on the validation examples too.")
    ] = False,
    search: Annotated[int | None, _option("First try this many settings.", "N")] = None,
    from_run: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's weights.")
    ] = None,
    examples: Annotated[str | None, _option("Rows of an id, a time and a label.", "FILE")] = None,
    node_type: Annotated[str | None, _option("The examples' table or node type.", "TYPE")] = None,
    id: Annotated[str | None, _option("The examples' ids.", "COL")] = None,
    time: Annotated[str | None, _option("Their times.", "COL")] = None,
    label: Annotated[str | None, _option("Their labels.", "COL")] = None,
    label_kind: Annotated[str | None, _option("class, multi-label or number.", "KIND")] = None,
    time_format: Annotated[str | None, _option("For dates such as %d/%m/%Y.", "FORMAT")] = None,
    horizon: Annotated[
        str | None, _option("How long after its time a label is known, such as 30d.", "SPAN")
    ] = None,
    local_seeds: Annotated[
        bool, typer.Option("--local-seeds", help="On partitions, keep each rank to its own seeds.")
    ] = False,
    servers: Annotated[
        int, _option("Under torchrun, the last N ranks hold the partitions and sample.", "N")
    ] = 0,
) -> None:
    """Train a model on labels or on links. What is left out is chosen to suit the data."""
    options: dict[str, Any] = dict(locals()) | {"fanouts": parse_fanouts(fanouts)}
    sources = {name: context.get_parameter_source(name) for name in Settings.__dataclass_fields__}
    given = {name: options[name] for name, how in sources.items() if how and how.name != "DEFAULT"}
    Settings(**given)  # checked before the ranks join
    request = Request(given, from_run, search, test_edges, examples_asked(examples, options))
    with joined_ranks(device, servers) as own_device:
        if distributed.is_server():
            distributed.serve(dataset)
            return
        console = Console()
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            metrics = train_run(dataset, out, request, _Display(progress), own_device)
        main = dict.fromkeys([metrics.task.metric, metrics.task.guide])
        test = {name: v for name, v in (main | metrics.test.scores).items() if name != "log_loss"}
        print(
            f"Test {_listed(test)} on {metrics.split_sizes['test']:,} examples, with the weights "
            f"of epoch {metrics.history.best_epoch}"
        )
        rules = {rule: scores.get(metrics.task.guide) for rule, scores in metrics.baselines.items()}
        print(f"Without a graph network, by {spelled(metrics.task.guide)}: {_listed(rules)}")
        print(f"Wrote {out}: the checkpoint, metrics.json and training.png")
