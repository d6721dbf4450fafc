"""The `khop` command."""

from khop.cli._app import main

__all__ = ["main"]
