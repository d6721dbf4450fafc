"""Calls of `khop.dgl`."""

import functools
import inspect

import torch

import khop.dgl as dgl
import khop.dgl.function as fn
from wrong_input.examples import (
    BY_TYPE,
    DEVICE,
    EDGES,
    FANOUTS,
    RELATIONS,
    SEEDS,
    TO,
    WHEN,
    E,
    X,
)
from wrong_input.values import (
    ANY_ROWS,
    CHANGES,
    FIELD,
    IDS,
    INTEGERS,
    SIGNED,
    VALUES,
    WRONG,
    Call,
    Given,
)


def dgl_graphs():
    g, h = dgl.graph(tuple(EDGES)), dgl.heterograph({k: tuple(e) for k, e in RELATIONS.items()})
    g.ndata["h"], g.edata["w"], h.ndata["h"] = X, E, BY_TYPE
    return g, h


def dgl_graph_calls():
    g, h = dgl_graphs()
    graph, etype, ntype = (
        Given(g, says="graph"),
        Given("to", says="edge type"),
        Given("a", says="node type"),
    )
    ends = Given(tuple(EDGES), f"{INTEGERS} no_items", "edges|edge_index")
    built = {"idtype": torch.int64, "device": DEVICE}
    count = Given(6, says="nodes")
    yield Call(
        dgl.graph,
        dgl.DGLGraph.in_degrees,
        "row_sorted col_sorted",
        data=ends,
        num_nodes=count,
        **built,
    )
    compressed = torch.tensor([0, 2, 3, 4, 5, 6, 8]), EDGES[0], WHEN
    yield Call(
        dgl.graph,
        dgl.DGLGraph.in_degrees,
        data=Given(("csc", compressed), ends.may, "edges|edge_ids"),
    )
    yield Call(
        dgl.heterograph,
        data_dict=ends._replace(value={TO: ends.value}, says=f"{ends.says}|relation"),
        num_nodes_dict=Given({"a": 6, "b": 6}, "no_keys other_key", "nodes|node counts|node types"),
        **built,
    )
    yield Call(
        dgl.add_self_loop,
        g=graph,
        edge_feat_names=Given(["w"], "no_items more_items"),
        fill_data=Given(1.0, f"{SIGNED} true nan infinity"),
        etype=etype._replace(value="_E"),
    )
    yield Call(dgl.remove_self_loop, g=graph, etype=etype._replace(value="_E"))
    flags = dict.fromkeys(["copy_ndata", "copy_edata", "ignore_bipartite", "exclude_self"], True)
    yield Call(dgl.add_reverse_edges, None, "readonly", g=graph, **flags)
    yield Call(dgl.to_bidirected, None, "readonly", g=graph, copy_ndata=True)
    yield Call(dgl.seed, val=1)
    yield Call(g.to, None, "non_blocking", device=DEVICE._replace(may="zero none"))
    yield Call(g.astype, idtype=Given(torch.int32, "none"))
    yield Call(g.formats, None, "formats")
    yield Call(h.__getitem__, key=etype)
    yield Call(h.to_canonical_etype, etype=etype)
    yield Call(h.num_edges, etype=etype)
    for method in (h.num_nodes, h.num_src_nodes, h.num_dst_nodes, h.nodes, h.srcnodes, h.dstnodes):
        yield Call(method, ntype=ntype)
    yield Call(h.all_edges, form="uv", order=Given("eid", "none"), etype=etype)
    ids = Given(SEEDS, f"{IDS} zero", "find_edges|degrees")
    yield Call(h.find_edges, eid=ids, etype=etype)
    yield Call(h.in_degrees, v=ids, etype=etype)
    yield Call(h.out_degrees, u=ids, etype=etype)
    name = Given("f", "text", "field")
    yield Call(g.local_var().ndata.__setitem__, name=name, value=Given(X, FIELD, "field"))
    yield Call(
        h.local_var().ndata.__setitem__,
        name=name,
        values=Given(BY_TYPE, f"{FIELD} no_keys", "field|node type"),
    )

    function = functools.partial(Given, says="function|built-ins")
    message, reduce = function(fn.copy_u("h", "m")), function(fn.sum("m", "out"))
    apply = function(lambda nodes: {"out": nodes.data["h"]})
    yield Call(h.apply_nodes, func=apply, v=None, ntype=ntype)
    yield Call(h.apply_edges, func=message, edges=None, etype=etype)
    yield Call(
        h.update_all, message_func=message, reduce_func=reduce, apply_node_func=apply, etype=etype
    )
    yield Call(
        h.multi_update_all,
        etype_dict=Given({"to": (message.value, reduce.value)}, "no_keys", "function|edge type"),
        cross_reducer="sum",
        apply_node_func=apply,
    )
    for make in (getattr(fn, name) for name in fn.__all__):
        yield Call(make, **dict.fromkeys(inspect.signature(make).parameters, name))
    logits = Given(E, ANY_ROWS, "scores")
    yield Call(
        dgl.ops.edge_softmax,
        graph=g,
        logits=logits._replace(may=f"{ANY_ROWS} no_keys"),
        eids=None,
        norm_by="dst",
    )
    yield Call(dgl.utils.expand_as_pair, input_=Given(X, " ".join([*WRONG, *CHANGES])), g=graph)


def dgl_layer_calls():
    g, h = dgl_graphs()
    graph, relu, kinds = Given(g, says="graph"), torch.relu, WHEN % 2
    shape, pseudo = {"in_feats": (4, 4), "out_feats": 2, "bias": True}, torch.rand(8, 2)
    lenient = {"allow_zero_in_degree": False}

    def run(*more):
        return lambda layer: layer(g, X, *more)

    yield Call(
        dgl.nn.SAGEConv,
        run(),
        **shape,
        aggregator_type="mean",
        feat_drop=0.5,
        norm=relu,
        activation=relu,
    )
    yield Call(
        dgl.nn.GraphConv,
        run(),
        **shape | {"in_feats": 4},
        norm="both",
        weight=True,
        activation=relu,
        **lenient,
    )
    yield Call(
        dgl.nn.GATConv,
        run(),
        **shape,
        num_heads=2,
        feat_drop=0.5,
        attn_drop=0.5,
        negative_slope=Given(0.2, f"{SIGNED} huge"),
        residual=True,
        activation=relu,
        **lenient,
    )
    yield Call(
        dgl.nn.GMMConv,
        run(pseudo),
        **shape,
        dim=2,
        n_kernels=2,
        aggregator_type="sum",
        residual=True,
        **lenient,
    )
    yield Call(
        dgl.nn.RelGraphConv,
        run(kinds),
        in_feat=4,
        out_feat=2,
        num_rels=2,
        regularizer="basis",
        num_bases=2,
        bias=True,
        activation=relu,
        self_loop=True,
        dropout=0.5,
        layer_norm=True,
    )
    mods = {"to": dgl.nn.SAGEConv(4, 2, "mean"), "back": dgl.nn.SAGEConv(4, 2, "mean")}
    yield Call(
        dgl.nn.HeteroGraphConv,
        lambda layer: layer(h, BY_TYPE),
        mods=Given(mods, "other_key", "module"),
        aggregate="sum",
    )
    yield Call(
        dgl.nn.GraphConv(4, 2).set_allow_zero_in_degree,
        set_value=Given(True, says="allow_zero_in_degree"),
    )

    feat, scale = Given(X, VALUES), Given(E, f"{VALUES} deeper integers flags")
    for kind in ("mean", "gcn", "pool", "lstm"):
        yield Call(dgl.nn.SAGEConv(4, 2, kind), graph=g, feat=feat, edge_weight=scale)
    yield Call(dgl.nn.SAGEConv(4, 2, "mean"), graph=g, feat=feat._replace(value=(X, X)))
    weight = Given(torch.rand(4, 2), VALUES, "feat")
    yield Call(
        dgl.nn.GraphConv(4, 2, weight=False), graph=g, feat=feat, weight=weight, edge_weight=scale
    )
    yield Call(
        dgl.nn.GATConv(4, 2, 2, residual=True),
        graph=g,
        feat=feat,
        edge_weight=scale,
        get_attention=False,
    )
    yield Call(
        dgl.nn.GMMConv(4, 2, 2, 2, residual=True),
        graph=g,
        feat=feat,
        pseudo=Given(pseudo, f"{VALUES} deeper"),
    )
    yield Call(
        dgl.nn.RelGraphConv(4, 2, 2),
        None,
        "presorted",
        g=graph,
        feat=feat,
        etypes=Given(kinds, "integers flags"),
        norm=scale,
    )
    extra = f"{scale.may} none no_items no_keys other_key number_key"
    yield Call(
        dgl.nn.HeteroGraphConv(mods),
        lambda out: out.get("b"),
        g=graph._replace(value=h),
        inputs=Given(BY_TYPE, f"{VALUES} no_keys other_key number_key", "feat"),
        mod_args=Given({"to": ()}, extra, "positional arguments"),
        mod_kwargs=Given({"to": {}}, extra),
    )


def dgl_loading_calls():
    g, h = dgl_graphs()
    loading = dgl.dataloading
    sampler, uniform = loading.NeighborSampler([2]), loading.negative_sampler.Uniform

    def inputs(batches):
        return torch.cat([torch.zeros(0).long(), *(batch[0] for batch in batches)])

    def load(graph=g, indices=SEEDS):
        return lambda made: list(loading.DataLoader(graph, indices, made, batch_size=3))

    names = Given(["h"], "no_items no_keys more_items", "prefetch|prefetched")
    yield Call(
        loading.NeighborSampler,
        load(),
        "fused",
        fanouts=FANOUTS,
        edge_dir="in",
        prob="w",
        mask=None,
        replace=False,
        prefetch_node_feats=names,
        prefetch_labels=names,
        prefetch_edge_feats=names._replace(value=["w"]),
        output_device=None,
    )
    by_type = {"fanouts": Given([{"to": 1, "back": 1}], "more_items zero", "edge type")}
    by_type["prefetch_node_feats"] = names._replace(value={"a": ["h"]})
    yield Call(loading.NeighborSampler, load(h, {"a": SEEDS}), **by_type)
    yield Call(loading.MultiLayerFullNeighborSampler, load(), num_layers=1)
    yield Call(uniform, k=1)
    seeds = Given(SEEDS, f"{IDS} no_keys", "seeds")
    for method in (sampler.sample, sampler.sample_blocks):
        hidden = seeds._replace(says="exclude")
        yield Call(
            method,
            lambda batch: batch[0],
            g=Given(g, says="graph"),
            seed_nodes=seeds,
            exclude_eids=hidden,
        )
    yield Call(
        loading.as_edge_prediction_sampler,
        load(),
        "prefetch_labels",
        sampler=Given(sampler, says="samplers"),
        exclude="reverse_id",
        reverse_eids=Given(WHEN, INTEGERS),
        negative_sampler=Given(uniform(1), says="negative_sampler"),
    )
    reverses = Given({"to": "back"}, "no_keys", "edge type")
    yield Call(
        loading.as_edge_prediction_sampler,
        load(h, {"to": SEEDS}),
        sampler=Given(sampler, says="samplers"),
        exclude=Given("reverse_types"),
        reverse_etypes=reverses,
    )
    for made in (sampler, loading.as_edge_prediction_sampler(sampler)):
        yield Call(
            loading.DataLoader,
            inputs,
            "use_prefetch_thread use_alternate_streams pin_prefetcher gpu_cache",
            graph=g,
            indices=seeds,
            graph_sampler=Given(made, says="samplers?"),
            device=DEVICE,
            ddp_seed=0,
            batch_size=2,
            **dict.fromkeys(["use_ddp", "drop_last", "shuffle", "use_uva"], False),
        )
