"""The form of manifest.json, as docs/format.md describes it."""

from typing import Any

from khop._base.forms import COUNT, check, misfit
from khop._graph import MAX_NODES, RELATION_ARRAYS

RELATION_KEY = [str, str, str]
_ARRAY = {"file": str, "dtype": str, "shape": [COUNT]}
_SPARSE = {"csr": dict.fromkeys(("indptr", "indices", "values"), _ARRAY), "width": COUNT}
_FEATURE = {
    "encoding": str,
    "width": range(2**31),
    "column?": str,
    "mean?": float,
    "std?": float,
    "categories?": [str],
}


def check_feature(part: Any, place: str) -> None:
    """What some columns of `x` mean. A checkpoint repeats these records."""
    check(part, _FEATURE, place)
    if "categories" in part and len(part["categories"]) != part["width"]:
        raise misfit(part["width"], f"{place}['width']", "the number of categories")


_NODE_RECORD = {
    "id?": str,
    "label?": {"kind": str, "classes?": [str]},
    "splits?": [str],
    "features?": [check_feature],
}
METADATA = {
    "import?": {
        "nodes?": {str: _NODE_RECORD},
        "relations?": [
            {"key": RELATION_KEY, "undirected?": bool, "reverse_of?": (RELATION_KEY, None)}
        ],
        "time_unit?": (str, None),
    }
}


def _check_column(entry: Any, place: str) -> None:
    check(entry, _SPARSE if isinstance(entry, dict) and "csr" in entry else _ARRAY, place)


def _group(needed: list[str], optional: list[str]) -> dict[str, Any]:
    def check_structure(arrays: Any, place: str) -> None:
        check(arrays, {str: _ARRAY, **dict.fromkeys(needed, dict)}, place)
        # Ignoring a misspelt name would drop an array, and so change the graph.
        if unknown := arrays.keys() - {*needed, *optional}:
            raise ValueError(f"{place} has the unknown array {min(unknown)!r}")

    return {"structure": check_structure, "columns": {str: _check_column}}


def manifest_form(of_part: bool) -> dict[str, Any]:
    nodes = _group(["owners", "rows"] * of_part, ["times"])
    edges = _group(["indptr", "indices", *["global_ids"] * of_part], [*RELATION_ARRAYS, "weights"])
    return {
        "typed": bool,
        "node_types": [
            {"name": str, "count": range(MAX_NODES + 1), "ids": (_ARRAY, None), **nodes}
        ],
        "relations": [{"key": RELATION_KEY, **edges}],
        "metadata": METADATA,
    }
