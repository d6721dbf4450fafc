"""Writing a folder or a file in one step, and by one writer at a time."""

import contextlib
import fcntl
import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from khop._base.engine import C
from khop._base.records import Format, naming

_held: ContextVar[tuple[Path, ...]] = ContextVar("held", default=())


@contextlib.contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Refuses if another process or thread is writing `target`. A killed one holds nothing."""
    target = target.resolve()
    if target in _held.get():
        yield
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = target.with_name(f".{target.name[:128]}.khop-lock")
    # Only for reading if another user's killed command has left it.
    with lock.open("r" if lock.exists() and not os.access(lock, os.W_OK) else "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The writer before may have ended, and removed this file, since it was opened.
            is_free = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        except (BlockingIOError, FileNotFoundError):
            is_free = False
        if not is_free:
            raise BlockingIOError(
                f"{target} is in use: another khop is writing it; wait, or choose another path"
            )
        token = _held.set((*_held.get(), target))
        try:
            yield
        finally:
            _held.reset(token)
            with contextlib.suppress(OSError):
                lock.unlink()


@contextlib.contextmanager
def replacing_folder(target: Path, kind: Format) -> Iterator[Path]:
    """Yields a new folder beside `target`, which takes its place if the block ends well.

    Whatever stops the block, an earlier `target` stays whole. The user's files in it are carried
    over.
    """

    def own(parent: str, names: list[str]) -> list[str]:
        return [n for n in names if Path(parent) == target and kind.owns(n)]

    target = target.resolve()
    check_replaceable(target, kind)
    with scratch_folder(target, "partial") as draft:
        yield draft
        check_replaceable(target, kind)
        if target.exists():
            shutil.copytree(target, draft, symlinks=True, ignore=own, dirs_exist_ok=True)
        for path in [*draft.rglob("*"), draft]:
            if not path.is_symlink():
                sync(path)
        _swap(draft, target)
        sync(target.parent)


@contextlib.contextmanager
def scratch_folder(target: Path, purpose: str) -> Iterator[Path]:
    """A hidden folder beside `target`, since the temporary one is often small or in memory."""
    prefix = f".{target.name[:128]}.{purpose}-"
    with sole_writer(target):
        for stale in target.parent.glob(glob.escape(prefix) + "*"):
            with contextlib.suppress(OSError), _locked(stale):  # its process was killed
                shutil.rmtree(stale)
        folder = target.with_name(prefix + uuid.uuid4().hex)
        try:
            folder.mkdir()
            with _locked(folder), naming(target):
                yield folder
        except OSError as error:
            if purpose == "partial" and error.filename:  # as it would have been called
                error.filename = str(error.filename).replace(str(folder), str(target))
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def check_replaceable(target: Path, kind: Format) -> None:
    is_empty = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    if not (is_empty or kind.describes(target)):
        raise FileExistsError(f"{target} exists and is not a khop {kind.noun}; choose another path")


def _swap(draft: Path, target: Path) -> None:
    if not target.exists():
        draft.rename(target)
    elif not C.exchange_paths(os.fsencode(draft), os.fsencode(target)):
        earlier = target.rename(target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex}"))
        draft.rename(target)
        earlier.rename(draft)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def sync(path: Path) -> None:
    with _opened(path) as descriptor, naming(path):
        os.fsync(descriptor)
