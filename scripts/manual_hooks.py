"""Fills in the generated parts of the manual, from the installed package.

`<!-- commands -->` becomes every command with its flags, and `<!-- api MODULE -->` its names.
"""

import importlib
import re
from collections.abc import Iterator

import typer.main

from khop.cli._app import app


def _commands() -> Iterator[str]:
    for name, command in typer.main.get_group(app).commands.items():
        yield f"\n### `khop {name}` {{#flags-{name}}}\n\n{command.help}\n"
        if command.params:
            yield "| Argument | Meaning |\n|---|---|"
        for own in command.params:
            if own.param_type_name == "argument":
                written = own.name.upper()
            else:
                value = [] if own.is_flag else [own.metavar or own.name.upper()]
                written = " ".join([", ".join(own.opts + own.secondary_opts), *value])
            has_default = own.show_default and own.default not in (None, False)
            default = f" Default: `{own.default}`." * has_default + " Required." * own.required
            yield f"| `{written}` | {own.help or ''}{default} |"


def _api(found: re.Match[str]) -> str:
    module = importlib.import_module(found[1])
    names = [name for name in module.__all__ if callable(getattr(module, name))]
    return "\n\n".join(f"::: {found[1]}.{name}" for name in sorted(names, key=str.lower))


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = markdown.replace("<!-- commands -->", "\n".join(_commands()))
    return re.sub(r"<!-- api ([\w.]+) -->", _api, markdown)
