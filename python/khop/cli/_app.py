"""Joins the commands, and turns what goes wrong in them into one line."""

import contextlib
import io
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence

import typer

from khop._base.engine import C
from khop._base.extras import MissingExtraError
from khop.cli._append import append
from khop.cli._doctor import doctor
from khop.cli._import import import_
from khop.cli._info import info
from khop.cli._partition import partition
from khop.cli._predict import predict
from khop.cli._schema import schema
from khop.cli._serve import serve
from khop.cli._train import train

app = typer.Typer(
    help="Train graph neural networks on tables of edges and nodes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("import")(import_)
for command in (schema, append, info, train, predict, serve, partition, doctor):
    app.command()(command)

_FLAG_NAMES = {"from-run": "from"}  # where Python cannot have the flag's name
_QUOTES = "\"'"
# The first half passes over quoted text, which is the user's. An apostrophe opens no quote, and
# a span must stand as a word of its own, which one inside a file's name does not.
_ARGUMENT = re.compile(
    r"""(?<!\w)(['"])(?:\\.|(?!\1)[^\\])*\1"""
    r"|(?<![^\s(])`(?P<name>\w+)(?:=(?P<value>[^`]+))?`(?![^\s,;:.)\[]|\.\S)"
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 1 for bad input, 2 for bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # names need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _notes_and_warnings():
            typer.main.get_command(app).main(arguments, prog_name="khop")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (
        ValueError,
        TypeError,
        IndexError,
        OSError,
        MemoryError,
        MissingExtraError,
        C.CudaError,
    ) as error:
        print(f"khop: {with_flags(_one_line(error))}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if "allocate" not in str(error):  # torch has no exception of its own for this
            raise
        print("khop: out of memory; lower --batch-size, --hidden or --fanouts", file=sys.stderr)
        return 1
    return 0


def with_flags(message: str) -> str:
    """Rewrites the library's `add_nodes=True` as --add-nodes, if some command has that flag."""
    commands = typer.main.get_group(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in (*p.opts, *p.secondary_opts)}

    def rewrite(span: re.Match[str]) -> str:
        name, value = (span["name"] or "").replace("_", "-"), span["value"]
        name = _FLAG_NAMES.get(name, name)
        flag = f"--no-{name}" if value == "False" else f"--{name}"
        if flag not in flags or value == "None":
            return span[0]
        return (
            flag
            if value in (None, "True", "False")
            else f"{flag} {shlex.quote(value.strip(_QUOTES))}"
        )

    return _ARGUMENT.sub(rewrite, message)


class _Flags(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


@contextlib.contextmanager
def _notes_and_warnings() -> Iterator[None]:
    """Prints what the library logs, and puts flags in that and in its warnings."""
    log, handler = logging.getLogger("khop"), logging.StreamHandler(sys.stdout)
    level, plain = log.level, warnings.formatwarning
    handler.setFormatter(_Flags())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    warnings.formatwarning = lambda text, *place: plain(with_flags(str(text)), *place)
    try:
        yield
    finally:
        warnings.formatwarning = plain
        log.removeHandler(handler)
        log.setLevel(level)


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(map(str.strip, str(error).splitlines())) or type(error).__name__
