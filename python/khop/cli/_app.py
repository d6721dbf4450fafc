"""Joins the commands, and turns what goes wrong in them into one line."""

import logging
import sys
from collections.abc import Sequence

import typer

from khop._base.engine import C
from khop.cli._doctor import doctor
from khop.cli._import import import_
from khop.cli._info import info
from khop.cli._partition import partition
from khop.cli._predict import predict
from khop.cli._train import train

app = typer.Typer(
    help="Train graph neural networks on tables of edges and nodes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("import")(import_)
for command in (info, train, predict, partition, doctor):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 1 for bad input, 2 for bad usage."""
    log, handler = logging.getLogger("khop"), logging.StreamHandler(sys.stdout)
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        typer.main.get_command(app).main(arguments, prog_name="khop")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (ValueError, TypeError, IndexError, OSError, MemoryError, C.CudaError) as error:
        print(f"khop: {_one_line(error)}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if "allocate" not in str(error):  # torch has no exception of its own for this
            raise
        print("khop: out of memory; lower --batch-size, --hidden or --fanouts", file=sys.stderr)
        return 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(map(str.strip, str(error).splitlines())) or type(error).__name__
