"""Every public name says what it is for, and its example runs."""

import doctest
import inspect

import pandas
import pytest
import torch

import khop
import khop.dgl
import khop.pyg


def public(*modules):
    for module in modules:
        for name in module.__all__:
            if inspect.ismodule(value := getattr(module, name)):
                yield from public(value)
            elif callable(value):
                yield value


EXAMPLES = {
    test.name: test
    for value in public(khop)
    for test in doctest.DocTestFinder().find(value)
    if test.examples
}


def test_every_public_name_has_a_docstring():
    assert [value for value in public(khop, khop.pyg, khop.dgl) if not value.__doc__] == []


def test_no_signature_shows_a_private_argument():
    functions = [getattr(value, "forward", value) for value in public(khop)]
    shown = [name for function in functions for name in inspect.signature(function).parameters]
    assert [name for name in shown if name.startswith("_")] == []


def test_a_released_private_argument_is_still_honoured():
    layer, graph = khop.nn.SAGEConv(3, 16), khop.Graph.from_edges([[0], [1]])
    x = torch.randn(2, 3)
    torch.testing.assert_close(layer(graph, x, _relu=True), layer(graph, x).relu())


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_what_it_shows(name):
    test = EXAMPLES[name]
    if '"run"' in test.docstring or '"pages"' in test.docstring:
        links = pandas.DataFrame({"source": range(30), "target": [*range(2, 30), 0, 1]})
        pages = {"id": range(30), "words": [200, 900] * 15, "kind": ["news", "shop"] * 15}
        khop.import_tables("pages", links, nodes=pandas.DataFrame(pages), label="kind")
        khop.fit("pages", "run", epochs=1)
    test.globs = {"khop": khop, "torch": torch, "pandas": pandas}
    assert not doctest.DocTestRunner().run(test).failed
