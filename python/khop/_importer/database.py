"""A scratch DuckDB database with bounded memory, and the quoting of users' text for it."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import torch

from khop._base.records import naming

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Array = npt.NDArray[Any]
Row = tuple[Any, ...]

SLICE_VALUES = 1 << 22
_MOST_THREADS = 4  # each thread needs its own share of the memory limit


def literal(text: str) -> str:
    """`text` as an SQL constant. Users' column names never enter a query: columns are c0, c1..."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(name: str) -> str:
    """`name` as an SQL identifier, for the tables and columns of a user's own database."""
    return '"' + name.replace('"', '""') + '"'


def literals(texts: Sequence[str]) -> str:
    return ", ".join(map(literal, texts))


def _forwards(frame: Any) -> object:
    """DuckDB 1 cannot read a column that runs backwards in memory, as those of `frame[::-1]` do."""

    def is_backwards(column: Any) -> bool:
        return isinstance(column, np.ndarray) and min(column.strides, default=0) < 0

    if isinstance(frame, dict):
        return {name: own.copy() if is_backwards(own) else own for name, own in frame.items()}
    if hasattr(frame, "iloc") and any(is_backwards(own.values) for _, own in frame.items()):
        return frame.copy()
    return frame


class Database:
    """Tables made here keep their order, so that `rowid` is a row's position."""

    def __init__(self, connection: "DuckDBPyConnection", folder: Path) -> None:
        self._connection, self._folder = connection, folder
        self._numbers = itertools.count()

    def run(self, query: str) -> list[Row]:
        return self._connection.execute(query).fetchall()

    def count(self, rows: str) -> int:
        """How many there are of what would follow FROM."""
        return int(self.run(f"SELECT count(*) FROM {rows}")[0][0])

    def create(self, query: str) -> str:
        name = f"table{next(self._numbers)}"
        self.run(f"CREATE TABLE {name} AS {query}")
        return name

    def register(self, frame: object) -> str:
        name = f"frame{next(self._numbers)}"
        self._connection.register(name, _forwards(frame))
        return name

    def scratch_file(self) -> Path:
        return self._folder / f"scratch{next(self._numbers)}"

    def arrays(self, query: str) -> list[Array]:
        return list(self._connection.execute(query).fetchnumpy().values())

    def slices(
        self, table: str, columns: Sequence[str], values_a_row: int = 1
    ) -> Iterator[list[Array]]:
        """The values of some expressions over a table, in order, a bounded number at a time."""
        step = max(SLICE_VALUES // (len(columns) * values_a_row), 1)
        selected = ", ".join(f"{column} AS v{i}" for i, column in enumerate(columns))
        for start in range(0, self.count(table), step):
            rows = f"rowid >= {start} AND rowid < {start + step}"
            yield self.arrays(f"SELECT {selected} FROM {table} WHERE {rows}")

    def spool(self, pieces: Iterator[Array], dtype: torch.dtype) -> torch.Tensor:
        """The pieces end to end, as a flat tensor that is mapped from a scratch file."""
        path = self.scratch_file()
        numpy_dtype = torch.empty(0, dtype=dtype).numpy().dtype
        with naming(path), path.open("wb") as file:
            for piece in pieces:
                file.write(np.ascontiguousarray(piece, numpy_dtype).reshape(-1).data)
        if path.stat().st_size == 0:
            return torch.empty(0, dtype=dtype)
        # A shared mapping, because a private one counts against a cap on the process's memory.
        return torch.from_numpy(np.memmap(path, numpy_dtype, "r+"))

    def vector(self, table: str, columns: Sequence[str], dtype: torch.dtype) -> torch.Tensor:
        """Each column's values after the previous column's."""
        return self.spool((part[0] for c in columns for part in self.slices(table, [c])), dtype)

    def matrix(self, table: str, columns: Sequence[str], double: bool = False) -> torch.Tensor:
        """One row of floats for each of the table's, with NaN for NULL."""
        kind, dtype = ("DOUBLE", torch.float64) if double else ("FLOAT", torch.float32)
        floats = [f"coalesce(CAST({c} AS {kind}), CAST('nan' AS {kind}))" for c in columns]
        rows = (np.stack(part, axis=1) for part in self.slices(table, floats))
        return self.spool(rows, dtype).view(-1, len(columns))

    def unpacked(self, table: str, items: str, width: int, number: str) -> Array:
        """A float64 row for each list, whose entries are `number`, an expression of `item`.

        Unlike `matrix`, its queries do not grow with the width.
        """
        step = max(SLICE_VALUES // width, 1)
        listed = f"SELECT unnest(list_resize(coalesce({items}, []), {width})) AS item FROM {table}"
        spans = (f"rowid >= {n} AND rowid < {n + step}" for n in range(0, self.count(table), step))
        rows = (self.arrays(f"SELECT {number} FROM ({listed} WHERE {span})")[0] for span in spans)
        return self.spool(rows, torch.float64).view(-1, width).numpy()


def connect(path: str = ":memory:", **settings: str | int) -> "DuckDBPyConnection":
    import duckdb  # slow to load, and only commands that handle tables need it

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(path, config={**offline, **settings})
    connection.execute("SET enable_progress_bar = false")
    return connection


@contextlib.contextmanager
def plain_errors(subject: str) -> Iterator[None]:
    """Turns DuckDB's errors, which go on to advise on its own options, into one line."""
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException as error:
        cause = str(error).splitlines()[0]
        raise MemoryError(f"{subject}: {cause}; raise `memory`, or free some disk") from error
    except duckdb.Error as error:
        if "state machine" in str(error):
            cause = "it has a stray quote; save it again as CSV"
        else:
            lines = str(error).split("\nPossible")[0].split("\nLINE")[0].splitlines()
            lines = [line[:120] for line in lines if line.strip()]
            cause = "; ".join(lines[:2] + lines[2:][-1:])  # the place, the row and the reason
        kind = OSError if isinstance(error, duckdb.OperationalError) else ValueError
        raise kind(f"{subject}: {cause.removeprefix('Invalid Input Error: ')}") from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from error
        raise


@contextlib.contextmanager
def scratch_database(folder: Path, memory: int) -> Iterator[Database]:
    with plain_errors("the import failed"):
        connection = connect(
            str(folder / "tables.duckdb"),
            memory_limit=f"{memory}B",
            threads=min(torch.get_num_threads(), _MOST_THREADS),
        )
        with contextlib.closing(connection):
            connection.execute("SET TimeZone = 'UTC'")
            # It turns IN with a list of constants into a join, which loses the rows' order.
            connection.execute("SET disabled_optimizers = 'in_clause'")
            # A type guessed from a sample of Python objects would round a rare 1.5 among integers.
            connection.execute(f"SET GLOBAL pandas_analyze_sample = {2**31 - 1}")
            yield Database(connection, folder)
    (folder / "tables.duckdb").unlink()
