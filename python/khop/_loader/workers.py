"""Batches made and transformed in worker processes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from khop._loader.base import Cursor, Loader


def worker_batches(loader: "Loader", cursor: "Cursor", steps: range) -> Iterator[Any]:
    """The results of loader._transform, which may be None, from loader._num_workers processes."""
    raise NotImplementedError
