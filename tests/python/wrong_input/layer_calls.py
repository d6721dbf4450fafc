"""Calls of `khop.ops` and `khop.nn`."""

import torch

import khop
import khop.pyg
from khop import nn, ops
from wrong_input.examples import (
    BACK,
    BY_TYPE,
    DATA,
    DEVICE,
    GRAPH,
    HERE,
    PATH,
    SEEDS,
    TO,
    TYPED,
    E,
    X,
    on_graph,
    on_typed,
)
from wrong_input.values import ANY_ROWS, IDS, INTEGERS, SIGNED, VALUES, Call, Given


def operator_calls():
    graph, rows, edge_rows = Given(GRAPH, says="Graph"), Given(X, ANY_ROWS), Given(E, ANY_ROWS)
    rows = rows._replace(may=f"{ANY_ROWS} none", says="rows")
    yield Call(ops.spmm, graph_or_block=graph, x=rows, reduce="sum", weight=edge_rows, op="mul")
    yield Call(ops.spmm, graph_or_block=graph, x=rows, reduce="max", weight=edge_rows, op="add")
    places = {"left_at": "src", "right_at": "dst"}
    yield Call(ops.sddmm, graph_or_block=graph, left=rows, right=rows, op="dot", **places)
    yield Call(ops.edge_softmax, graph_or_block=graph, scores=edge_rows)
    yield Call(
        ops.attention,
        graph_or_block=graph,
        x=Given(X, f"{VALUES} wider deeper"),
        src_scores=Given(X, VALUES, "scores"),
        dst_scores=Given(X, VALUES, "scores"),
        negative_slope=Given(0.2, f"{SIGNED} huge"),
        dropout=0.5,
    )
    yield Call(
        ops.typed_spmm,
        lambda out: out.get("b"),
        graph_or_block=graph._replace(value=TYPED),
        x=Given(BY_TYPE, f"{ANY_ROWS} no_keys"),
        reduce="sum",
        weight=Given({TO: E}, f"{ANY_ROWS} no_keys"),
        op="mul",
        cross="sum",
    )
    yield Call(
        ops.segment_matmul,
        x=Given(X, VALUES),
        sizes=Given(torch.tensor([2, 4]), INTEGERS, "segments"),
        weight=Given(torch.rand(2, 4, 3), f"{VALUES} wider"),
    )


def layer_calls():
    graph, typed = Given(GRAPH, says="Graph|graph"), Given(TYPED, says="Graph|graph")
    rows = Given(X, f"{VALUES} csr")
    by_type = rows._replace(value=BY_TYPE)
    widths = {"in_channels": 4, "out_channels": 2}
    paired = widths | {"in_channels": (4, 4), "bias": True}
    yield Call(nn.SAGEConv, on_graph, **paired, aggr="mean")
    yield Call(nn.GCNConv, on_graph, **widths, add_self_loops=True, bias=True)
    yield Call(
        nn.GATConv,
        on_graph,
        **paired,
        heads=2,
        concat=True,
        negative_slope=Given(0.2, f"{SIGNED} huge"),
        dropout=0.5,
        add_self_loops=True,
    )
    yield Call(nn.GMMConv, on_graph, **paired, dim=2, kernel_size=2, aggr="sum", root_weight=True)
    relations = Given([TO, BACK], says="relation")
    yield Call(nn.RGCNConv, on_typed, **widths, relations=relations, num_bases=2, bias=True)
    layers = {TO: nn.SAGEConv(4, 2)}
    yield Call(nn.HeteroConv, on_typed, layers=Given(layers, says="relation"), cross="sum")
    attention = {"heads": 2, "concat": True, "dropout": 0.5}
    slope = Given(0.2, f"{SIGNED} huge")
    yield Call(
        nn.GATv2Conv, on_graph, **paired, **attention, negative_slope=slope, add_self_loops=True
    )
    yield Call(nn.TransformerConv, on_graph, **widths, **attention, root_weight=True)
    yield Call(nn.GINConv, on_graph, nn=torch.nn.ReLU(), eps=slope, train_eps=True)
    yield Call(nn.APPNP, on_graph, K=2, alpha=0.5, dropout=0.5, add_self_loops=True)
    yield Call(nn.HGTConv, on_typed, **widths, relations=relations, heads=2)
    yield Call(nn.HGTConv(4, 2, [TO, BACK]), lambda out: out["b"], block=typed, x=by_type)
    for layer in (nn.GINConv(torch.nn.ReLU()), nn.APPNP(2, 0.5)):
        yield Call(layer, block=graph, x=rows._replace(may=f"{rows.may} wider"))
    for kind in (nn.SAGEConv, nn.GCNConv, nn.GATConv, nn.GATv2Conv, nn.TransformerConv):
        yield Call(kind(4, 2), block=graph, x=rows)
    yield Call(
        nn.SAGEConv(4, 2), block=graph, x=rows._replace(value=(X, X), may=f"{rows.may} longer")
    )
    yield Call(nn.GMMConv(4, 2), block=graph, x=rows, pseudo=Given(torch.rand(8, 2), VALUES))
    yield Call(nn.RGCNConv(4, 2, [TO, BACK]), lambda out: out["b"], block=typed, x=by_type)
    yield Call(nn.HeteroConv(layers), lambda out: out["b"], block=typed, x=by_type)

    model = widths | {"hidden_channels": 4, "num_layers": 2, "dropout": 0.5}
    yield Call(nn.GraphSAGE, on_graph, **model)
    yield Call(nn.GCN, on_graph, **model)
    yield Call(nn.MoNet, on_graph, **model, kernel_size=2)
    yield Call(nn.GAT, on_graph, **model, heads=2)
    model |= {"in_channels": Given({"a": 4}, "no_keys"), "graph": TYPED}
    yield Call(nn.RGCN, on_typed, **model, num_bases=2)
    yield Call(nn.RGAT, on_typed, **model, heads=2)
    yield Call(
        nn.Sequential, on_graph, modules=Given((nn.GCNConv(4, 4), torch.nn.ReLU()), "more_items")
    )
    batch = next(iter(khop.NodeLoader(DATA, range(6), [1], batch_size=6)))
    yield Call(nn.GraphSAGE(4, 4, 2, 1), batch=batch, x=rows._replace(may=f"{rows.may} longer"))
    yield Call(
        nn.Sequential(torch.nn.Identity(), nn.GCNConv(4, 2)),
        batch=GRAPH,
        x=rows,
    )
    yield Call(
        nn.RGCN({"a": 4}, 4, 2, 1, graph=TYPED),
        lambda out: out["b"],
        batch=TYPED,
        x=Given({"a": X}, rows.may),
    )
    yield Call(nn.Adam(nn.GCNConv(1, 1).parameters()).step, closure=lambda: 0)
    sizes = {"num_nodes": 6, "channels": 2, "lr": Given(0.1, "fraction scalar huge")}
    yield Call(nn.ShardedEmbedding, **sizes, device=DEVICE, random_seed=Given(1, "minus none"))
    table, path = nn.ShardedEmbedding(6, 2), PATH._replace(value=HERE / "embedding")
    yield Call(table, ids=Given(SEEDS, IDS))
    yield Call(table.save, path=path)
    yield Call(table.load, path=path)
