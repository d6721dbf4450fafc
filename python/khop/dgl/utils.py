"""Helpers that programs' own layers use."""

from collections.abc import Callable, Mapping
from typing import Any

from khop._base.arguments import as_function
from khop.dgl._errors import absent_from
from khop.dgl._graph import DGLGraph, parts_of

__all__ = ["apply_each", "expand_as_pair"]
__getattr__ = absent_from("dgl.utils")


def expand_as_pair(input_: Any, g: DGLGraph | None = None) -> tuple[Any, Any]:
    """The sources' and the destinations' input. In a block, the second is a prefix of the first."""
    is_block = g is not None and parts_of(g, "expand_as_pair").is_block
    if isinstance(input_, tuple):
        sources, destinations = input_
        return sources, destinations
    if g is None or not is_block:
        return input_, input_
    if isinstance(input_, Mapping):
        return input_, {t: rows[: g.num_dst_nodes(t)] for t, rows in input_.items()}
    return input_, input_[: g.num_dst_nodes()]


def apply_each(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Applies a function to each value of a dict or list, or else to `data` itself."""
    as_function(False if fn is None else fn, "fn")
    if isinstance(data, Mapping):
        return {key: fn(value, *args, **kwargs) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [fn(value, *args, **kwargs) for value in data]
    return fn(data, *args, **kwargs)
