"""Every public call gets every wrong value, in one argument at a time.

`wrong_input` has a valid call for each public name. A value must be refused with a plain error that
names the argument, unless the table says that the argument `may` take it.
"""

import inspect
import types

import pytest

import khop
import khop.dgl as dgl
import khop.pyg
from khop import nn
from wrong_input.core_calls import core_calls, table_calls
from wrong_input.dgl_calls import dgl_graph_calls, dgl_layer_calls, dgl_loading_calls
from wrong_input.dgl_subgraph_calls import (
    dgl_operator_calls,
    dgl_sampling_calls,
    dgl_structure_calls,
    dgl_whole_graph_layer_calls,
)
from wrong_input.examples import E
from wrong_input.layer_calls import layer_calls, operator_calls
from wrong_input.pyg_calls import pyg_calls, pyg_subgraph_calls
from wrong_input.sampler_calls import sampler_calls
from wrong_input.values import Call, faults, signed

GROUPS = core_calls, table_calls, operator_calls, layer_calls, sampler_calls
GROUPS += pyg_calls, pyg_subgraph_calls, dgl_graph_calls, dgl_layer_calls, dgl_loading_calls
GROUPS += dgl_structure_calls, dgl_sampling_calls, dgl_operator_calls, dgl_whole_graph_layer_calls


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("group", GROUPS)
def test_a_wrong_value_is_refused_by_name(group, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # "false" is a fine name for a folder
    monkeypatch.setattr("khop.dgl._seeds._generator", None)
    found = [f"{definition(c.function)}: {fault}" for c in group() for fault in faults(c)[0]]
    assert not found, "\n".join(found)


def definition(function):
    return getattr(signed(function), "__func__", function)


# Only khop makes the first kinds. The rest add nothing to the constructors that they inherit.
NOT_BUILT_BY_USERS = {khop.Batch, khop.Block, khop.Graph, khop.LinkBatch, khop.LinkPart}
NOT_BUILT_BY_USERS |= {khop.Sample, khop.Timings, khop.TypedBlock, khop.GraphBatch, dgl.DGLGraph}
INHERITED = {nn.Layer, nn.Adam, dgl.DGLError}
ALWAYS_RAISE = {dgl.dataloading.BlockSampler.sample_blocks, khop.pyg.GraphSAINTNodeSampler.__call__}
ALWAYS_RAISE |= {khop.distributed.serve}  # on any rank but a server
LOOK_UPS = {khop.TypedBlock.__getitem__}  # a mapping raises KeyError
PROTOCOLS = (khop.Column, khop.Sampler, dgl.dataloading.Sampler)  # users write these


def public_callables(module):
    for value in (getattr(module, name) for name in module.__all__):
        if isinstance(value, types.ModuleType):
            yield from public_callables(value)
        elif any(value is protocol for protocol in PROTOCOLS):
            continue
        elif callable(value) and value not in NOT_BUILT_BY_USERS | INHERITED | ALWAYS_RAISE:
            yield value
        for name, method in inspect.getmembers(value) if isinstance(value, type) else ():
            public = not name.startswith("_") or name in ("__call__", "__getitem__")
            own = (getattr(method, "__module__", None) or "").startswith("khop.")
            if (
                public
                and own
                and inspect.isroutine(method)
                and callable(method)  # which a cached property is not
                and method not in LOOK_UPS | ALWAYS_RAISE
            ):
                yield definition(method)


@pytest.mark.filterwarnings("ignore")
def test_the_table_has_every_public_argument(monkeypatch):
    monkeypatch.setattr("khop.dgl._seeds._generator", None)
    covered = {}
    for call in (call for group in GROUPS for call in group()):
        call.run()  # later calls open what this one stores
        covered.setdefault(definition(call.function), set()).update(call.arguments, call.ignores)
    missing = [
        f"{function.__qualname__}({name})"
        for module in (khop, khop.pyg, dgl)
        for function in public_callables(module)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "cls", *covered.get(function, ()))
        and not name.startswith("_")
        and parameter.kind != parameter.VAR_KEYWORD
    ]
    assert not missing


def test_each_kind_of_fault_is_found():
    def careless(rate, size, rows):
        if rows.stride(0) != 1:
            return rows * 0
        return rows[: size + 1] * (rate != 0)

    found = "\n".join(faults(Call(careless, rate=0.5, size=2, rows=E))[0])
    assert "rate=nan is accepted" in found
    assert "size=text raises TypeError" in found
    assert "rows=none raises AttributeError" in found
    assert "rows=strided differs" in found
