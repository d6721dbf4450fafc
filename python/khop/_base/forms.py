"""Reads the JSON that khop stores, and checks it against a form before anything relies on it.

A form is one of:

- `str`, `bool`, `dict` or `list`: any value of that type; `float`: a finite number; `None`: null;
- a range: an integer in it; a set: one of these texts;
- `[form]`: a list of such items; a longer list: exactly these items;
- a dict: an object with these entries, and perhaps more. "name?" may be absent, and `str` stands
  for every name;
- a tuple: the first of these forms that suits the value's type;
- a function of the value and its place, which raises ValueError.
"""

import json
import reprlib
import sys
from collections import Counter
from typing import Any

COUNT = range(2**63)
_NOUNS = {
    str: "text",
    bool: "true or false",
    int: "an integer",
    float: "a finite number",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def parse(data: bytes, name: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_distinct)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not JSON: {error}") from error


def _distinct(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(entries)
    if len(found) < len(entries):
        ((name, _),) = Counter(name for name, _ in entries).most_common(1)
        raise ValueError(f"an object has two entries named {name!r}")
    return found


def check(value: Any, form: Any, place: str) -> None:
    """Raises a ValueError that names the first entry within `place` that does not fit."""
    if callable(form) and not isinstance(form, type):
        form(value, place)
        return
    choices = form if isinstance(form, tuple) else (form,)
    suited = [choice for choice in choices if _has_type(value, _type_of(choice))]
    if not suited:
        raise misfit(value, place, " or ".join(_NOUNS[_type_of(choice)] for choice in choices))
    form = suited[0]
    if isinstance(form, range) and value not in form:
        raise misfit(value, place, f"from {form[0]} to {form[-1]}")
    if isinstance(form, set) and value not in form:
        raise misfit(value, place, f"one of {', '.join(map(repr, sorted(form)))}")
    if isinstance(form, list):
        _check_items(value, form, place)
    if isinstance(form, dict):
        _check_entries(value, form, place)


def misfit(value: Any, place: str, wanted: str) -> ValueError:
    return ValueError(f"{place} is {reprlib.repr(value)}, but must be {wanted}")


def _type_of(form: Any) -> type:
    of_members: dict[type, type] = {range: int, set: str}
    return form if isinstance(form, type) else of_members.get(type(form), type(form))


def _has_type(value: Any, kind: type) -> bool:
    if kind is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    return type(value) is kind


def _check_items(items: list[Any], forms: list[Any], place: str) -> None:
    if len(forms) > 1 and len(items) != len(forms):
        raise misfit(items, place, f"a list of {len(forms)}")
    if forms == [str] and set(map(type, items)) <= {str}:  # there may be millions
        return
    for index, item in enumerate(items):
        check(item, forms[index % len(forms)], f"{place}[{index}]")


def _check_entries(entries: dict[str, Any], forms: dict[Any, Any], place: str) -> None:
    for key, form in forms.items():
        for name in entries if key is str else [key.removesuffix("?")]:
            if name in entries:
                check(entries[name], form, f"{place}[{name!r}]")
            elif name == key:
                raise ValueError(f"{place} lacks the entry {name!r}")
