"""The JSON that khop stores. Each file is a msgspec Struct, checked before anything relies on it.

The text goes through `json`, since msgspec's own parser admits an entry that is given twice, and
refuses the NaN that a user's metadata may hold.
"""

import contextlib
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar, get_args

import msgspec

from khop._base import checksums

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_SIGNS_OF_DAMAGE = (ValueError, IndexError, TypeError, AttributeError, RuntimeError, OverflowError)


class Named(dict[str, T]):
    """Entries of one type. An error names the entry, which for a plain dict msgspec leaves out."""


class UnreadableError(ValueError):
    """Its message names the folder."""


class _Header(msgspec.Struct):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Sealed(msgspec.Struct):
    checksums: dict[str, str]
    lengths: dict[str, Count] = {}  # of files that grow; what lies beyond was never committed


@dataclass(frozen=True)
class Format:
    """A kind of folder, and the JSON file in it that says what it holds."""

    name: str
    version: int  # the one that is written, and the newest that is read
    file: str
    noun: str
    own_names: str  # a pattern; what the folder holds under other names is the user's

    def describes(self, folder: Path) -> bool:
        """Whether the folder claims to be of this kind, in any version and however damaged."""
        try:
            return bool(json.loads((folder / self.file).read_bytes())["format"] == self.name)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return False

    def owns(self, name: str) -> bool:
        return bool(re.fullmatch(self.own_names, name))

    def write(self, folder: Path, record: msgspec.Struct, more: Mapping[str, object] = {}) -> None:
        """Writes the JSON file, with its own checksum and those of khop's files beside it."""
        files = (p for p in sorted(folder.iterdir()) if self.owns(p.name))
        sums = {path.name: checksums.of_file(path) for path in files if path.is_file()}
        with naming(folder / self.file):
            (folder / self.file).write_bytes(self.text(record, sums, more))

    def text(
        self, record: msgspec.Struct, sums: dict[str, str], more: Mapping[str, object] = {}
    ) -> bytes:
        header = {"format": self.name, "version": self.version, **checksums.BLANK_SEAL, **more}
        text = json.dumps(header | msgspec.to_builtins(record) | {"checksums": sums}, indent=1)
        return checksums.sealed(text.encode() + b"\n")

    def verify(self, folder: Path) -> int:
        """Reads every file through. Returns their number, or 0 for version 1, which has no sums."""
        with explaining(folder, self.file):
            entries, data = self.load(folder), (folder / self.file).read_bytes()
            if entries["version"] == 1 and "crc32" not in entries:
                return 0
            if checksums.sealed(data) != data:
                raise checksums.mismatch(self.file)
            sealed = convert(entries, _Sealed, self.file)
            sums = sealed.checksums
            for name, expected in sums.items():
                if not (self.owns(name) and (folder / name).is_file()):
                    raise ValueError(f"the file {name!r:.60} is missing")
                if checksums.of_file(folder / name, sealed.lengths.get(name, 2**63)) != expected:
                    raise checksums.mismatch(name)
            return 1 + len(sums)

    def load(self, folder: Path, expected: Mapping[str, object] = {}) -> dict[str, object]:
        """The file's entries, if this khop reads its version and they include `expected`."""
        if not (folder / self.file).is_file():
            reason = f"it has no {self.file}" if folder.exists() else "it does not exist"
            raise FileNotFoundError(f"{folder} is not a khop {self.noun}: {reason}")
        entries = decode((folder / self.file).read_bytes(), dict[str, object], self.file)
        version = convert(entries, _Header, self.file).version
        if entries["format"] == self.name and version > self.version:
            raise ValueError(
                f"{self.file} has format version {version}, but this khop reads up to "
                f"{self.version}; upgrade khop"
            )
        for key, value in {"format": self.name, **expected}.items():
            if entries[key] != value:
                raise ValueError(f"{self.file}: its {key} is {entries[key]!r}, not {value!r}")
        return entries


def decode(data: bytes, kind: type[T], name: str) -> T:
    try:
        value = json.loads(data, object_pairs_hook=_distinct)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not JSON: {error}") from error
    return convert(value, kind, name)


def convert(value: object, kind: type[T], name: str) -> T:
    """Raises a ValueError that names the first entry within `name` that does not fit."""
    try:
        return msgspec.convert(value, kind, dec_hook=_named)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        # In khop's messages, backticks mark an argument.
        raise ValueError(f"{name}: {error}".replace("`", "'")) from error


def _named(kind: type, value: object) -> object:
    if kind is object:  # msgspec asks about this type too
        return value
    entries = convert(value, dict[str, object], "its entries").items()
    return Named({key: convert(entry, get_args(kind)[0], repr(key)) for key, entry in entries})


def _distinct(entries: list[tuple[str, object]]) -> dict[str, object]:
    found = dict(entries)
    if len(found) < len(entries):
        ((name, _),) = Counter(name for name, _ in entries).most_common(1)
        raise ValueError(f"an object has two entries named {name!r}")
    return found


@contextlib.contextmanager
def explaining(path: Path, file: str) -> Iterator[None]:
    """Turns whatever a damaged folder causes into one error that names it."""
    try:
        yield
    except UnreadableError:
        raise
    except KeyError as error:
        raise UnreadableError(f"cannot open {path}: {file} lacks the entry {error}") from error
    except _SIGNS_OF_DAMAGE as error:
        raise UnreadableError(f"cannot open {path}: {error}") from error


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives this name to the system's errors that lack one, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
