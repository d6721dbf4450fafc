"""How the face says that something is wrong, or is not offered."""

from collections.abc import Callable
from typing import NoReturn


class DGLError(ValueError):
    """A bad argument, under the name that DGL's programs catch."""


def not_offered(what: str) -> NotImplementedError:
    return NotImplementedError(f"khop.dgl does not offer {what}; docs/migrating.md lists what is")


def absent(name: str) -> AttributeError:
    return AttributeError(str(not_offered(name)))


def absent_from(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def look_up(name: str) -> NoReturn:
        raise absent(f"{module}.{name}")

    return look_up
