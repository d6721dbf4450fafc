"""The public names, signatures and flags are those in surface.txt. A release only adds to them.

To rewrite the list: python tests/python/test_surface.py > tests/python/surface.txt
"""

import ast
import inspect
import re
import types
from pathlib import Path

import typer.main

import khop
import khop.dgl
import khop.pyg
from khop._sampling.options import Options
from khop._training.settings import Settings
from khop.cli._app import app

PROTOCOLS = {"__call__", "__getitem__", "__iter__", "__len__", "__contains__", "__enter__"}


def signature(function):
    """With the private arguments that a wrapper accepts, and hides from readers."""
    hides = any(name[0] == "_" for name in getattr(function, "__kwdefaults__", None) or ())
    whole = inspect.signature(function, follow_wrapped=not hides)
    shown = [p for p in whole.parameters.values() if p.name != "self"]
    shown = [p.replace(annotation=p.empty) for p in shown]
    text = str(whole.replace(parameters=shown, return_annotation=whole.empty))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


def attributes(kind):
    """Those that the class declares, and those that its methods set."""
    yield from inspect.get_annotations(kind)
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and ast.unparse(node.value) == "self":
            yield node.attr


def members(title, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("khop.")]
    names = {name for base in own for name in (*vars(base), *attributes(base))}
    for name in sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS):
        member = getattr(kind, name, None)
        called = inspect.isfunction(member) or inspect.ismethod(member)
        yield f"{title}.{name}{signature(member) if called else ''}"


def names_in(module, seen):
    """A name is spelled out where it stands highest, and is an alias elsewhere."""
    for name in sorted(module.__all__):
        seen.setdefault(getattr(module, name), f"{module.__name__}.{name}")
    for name in sorted(module.__all__):
        title, value = f"{module.__name__}.{name}", getattr(module, name)
        if isinstance(value, types.ModuleType):
            yield from names_in(value, seen)
        elif not callable(value):
            yield title
        elif seen.setdefault(value, title) != title:
            yield f"{title} = {seen[value]}"
        elif not isinstance(value, type):
            yield title + signature(value)
        else:
            yield title + (signature(value.__init__) if is_built_by_users(value) else "")
            yield from members(title, value)


def is_built_by_users(kind):
    results = [khop.Batch, khop.Block, khop.Graph, khop.LinkPart, khop.Sample, khop.Timings]
    results += [khop.TypedBlock, khop.dgl.DGLGraph, Exception]
    made_here = (getattr(kind.__init__, "__module__", None) or "").startswith("khop.")
    return made_here and not issubclass(kind, tuple(results))


def flags():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for parameter in command.params:
            default = "" if parameter.default in (None, False) else f"={parameter.default}"
            yield f"khop {name} {'/'.join(parameter.opts + parameter.secondary_opts)}{default}"


def surface():
    seen = {}
    names = [name for module in (khop, khop.pyg, khop.dgl) for name in names_in(module, seen)]
    keywords = {"a loader's **options": Options, "khop.fit's **settings": Settings}
    return [*names, *(title + signature(kind) for title, kind in keywords.items()), *flags()]


def test_the_public_surface_is_the_listed_one():
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_no_module_is_public_by_accident():
    listed = "\n".join(surface())
    package = Path(khop.__file__).parent
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        name = ".".join(["khop", *parts]).removesuffix(".__init__")
        assert "._" in name or name == "khop.cli" or f"{name}." in listed


if __name__ == "__main__":
    print(*surface(), sep="\n")
