"""Optional dependencies, which load only when they are used."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """Its message is one line that says what to install."""


def extra(module: str, name: str) -> Any:
    """The module, which the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{error.name} is missing; pip install 'khop[{name}]'") from error
