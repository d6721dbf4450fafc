"""Finding a user's files, and what another library's reader makes of one."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeGuard

from khop._importer.database import Array
from khop._importer.layout import Layout
from khop._importer.text import FORMATS

_LFS = b"version https://git-lfs"


class Converted(NamedTuple):
    """A file's rows, as arrays by name, as a scratch file of text, or as a table in SQL."""

    title: str
    rows: dict[str, Array] | Path | str
    layout: Layout


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_fetched(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS)) == _LFS:
            raise ValueError(f"{path} is a Git LFS pointer; fetch it with git lfs pull; {FORMATS}")


def files_of(pattern: str) -> list[Path]:
    """A name is a glob pattern only if no file has exactly that name."""
    if Path(pattern).is_dir():
        raise ValueError(f"{pattern} is a folder; name its files, as in '{pattern}/*.parquet'")
    if Path(pattern).exists():
        found = [Path(pattern)]
    else:
        found = [Path(name) for name in sorted(glob.glob(pattern, recursive=True))]
    if not found:
        raise FileNotFoundError(f"{pattern} does not exist")
    for path in found:
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file; save its contents to one first")
        check_fetched(path)
    return [path for path in found if path.stat().st_size] or found[:1]


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Other libraries' readers raise whatever they meet in a bad file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{path} is not {kind}, or is damaged: {cause:.120}") from error
