"""Calls of `khop.dgl` that make or read batches, subgraphs and walks, and the layers on those."""

import inspect

import networkx
import scipy.sparse
import torch

import khop.dgl as dgl
from wrong_input.dgl_calls import dgl_graphs
from wrong_input.examples import DEVICE, FANOUTS, SEEDS, E, X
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

G, H = dgl_graphs()
GRAPH, ETYPE = Given(G, says="graph"), Given("_E", says="edge type")
NTYPE, ANYTHING = Given("_N", says="node type"), " ".join([*WRONG, *CHANGES, "more_items"])
SOME = Given(SEEDS, f"{IDS} zero no_keys", "seeds|nodes")
NAME, OUTPUT = Given("f", "text"), DEVICE._replace(says="device|cuda:0")


def flags(*names):
    return dict.fromkeys(names, True)


def on_a_copy(method):
    """For a method that changes its graph."""

    def call(**arguments):
        return method(G.local_var(), **{k: v for k, v in arguments.items() if k != "g"})

    call.__signature__, call.__func__ = inspect.signature(method), method
    return call


def dgl_structure_calls():
    names = Given(["h"], "none no_items more_items")
    yield Call(
        dgl.batch,
        graphs=Given([G], "more_items", "graph"),
        ndata=names,
        edata=names._replace(value=["w"]),
    )
    whole = Given(torch.tensor([6]), f"{INTEGERS} no_keys", "seeds|sizes")
    edges = whole._replace(value=torch.tensor([8]))
    yield Call(dgl.unbatch, g=GRAPH, node_split=whole, edge_split=edges)
    yield Call(G.batch_num_nodes, ntype=NTYPE)
    yield Call(G.batch_num_edges, etype=ETYPE)
    yield Call(G.local_var().set_batch_num_nodes, val=whole)
    yield Call(G.local_var().set_batch_num_edges, val=edges)
    for of, feat, kind in (("nodes", "h", {"ntype": NTYPE}), ("edges", "w", {"etype": ETYPE})):
        given = {"graph": GRAPH, **kind}
        yield Call(getattr(dgl, f"readout_{of}"), feat=feat, weight=feat, op="sum", **given)
        for op in ("sum", "mean", "max"):
            yield Call(getattr(dgl, f"{op}_{of}"), feat=feat, weight=feat, **given)
        yield Call(getattr(dgl, f"softmax_{of}"), feat=feat, **given)
        yield Call(getattr(dgl, f"broadcast_{of}"), graph_feat=Given(X[:1], FIELD), **given)

    kept = {"graph": GRAPH, "output_device": OUTPUT, **flags("relabel_nodes", "store_ids")}
    for function in (dgl.node_subgraph, dgl.in_subgraph, dgl.out_subgraph):
        yield Call(function, nodes=SOME, **kept)
    yield Call(dgl.edge_subgraph, edges=SOME, **kept)
    copies = flags("copy_ndata", "copy_edata")
    yield Call(
        dgl.compact_graphs, graphs=Given([G], "more_items", "graph"), always_preserve=SOME, **copies
    )
    everything = Given(torch.arange(6), INTEGERS)
    yield Call(dgl.to_block, g=GRAPH, dst_nodes=everything, include_dst_in_src=True, src_nodes=None)
    yield Call(G.in_edges, v=SOME, form="uv", etype=ETYPE)
    yield Call(G.out_edges, u=SOME, form="uv", etype=ETYPE)
    ends = {
        "u": SOME._replace(value=torch.tensor([1])),
        "v": SOME._replace(value=torch.tensor([0])),
    }
    yield Call(G.has_edges_between, **ends, etype=ETYPE)
    yield Call(G.edge_ids, **ends, return_uv=True, etype=ETYPE)
    yield Call(
        G.adj_external,
        transpose=True,
        ctx=OUTPUT,
        scipy_fmt="csr",
        etype=ETYPE,
    )

    data = Given({"f": X[:1]}, f"{FIELD} no_keys other_key", "field")
    ends = {
        name: given._replace(may=f"{given.may} above", says="field") for name, given in ends.items()
    }
    edits = {
        "add_nodes": {"num": Given(1, says="field"), "data": data, "ntype": NTYPE},
        "add_edges": {**ends, "data": data, "etype": ETYPE},
        "remove_edges": {"eids": SOME, "etype": ETYPE, "store_ids": True},
    }
    for name, arguments in edits.items():
        yield Call(getattr(dgl, name), g=GRAPH, **arguments)
        yield Call(on_a_copy(getattr(dgl.DGLGraph, name)), None, "g", **arguments)
    yield Call(dgl.reverse, g=GRAPH, **copies)
    counted = {"return_counts": NAME._replace(may="text none"), "aggregator": "sum"}
    yield Call(dgl.to_simple, g=GRAPH, writeback_mapping=True, **counted, **copies)
    yield Call(dgl.to_bfloat16, g=GRAPH)
    filled = {"edge_feat_names": names._replace(value=["w"])}
    filled["fill_data"] = Given(1.0, f"{SIGNED} true nan infinity")
    for kind, arguments in {
        dgl.AddSelfLoop: flags("allow_duplicate", "new_etypes") | filled,
        dgl.RemoveSelfLoop: {},
        dgl.AddReverse: flags("copy_edata", "sym_new_etype"),
        dgl.ToSimple: counted,
    }.items():
        yield Call(kind, lambda transform: transform(G), **arguments)
        yield Call(kind().__call__, g=GRAPH)
    yield Call(dgl.Compose, transforms=Given([dgl.reverse], "no_items more_items"))
    yield Call(dgl.Compose([]).__call__, g=GRAPH)
    yield Call(dgl.apply_each, None, "args", data=Given(X, ANYTHING), fn=id)

    built = {"idtype": torch.int64, "device": DEVICE}
    matrix = {"sp_mat": scipy.sparse.eye(3), "eweight_name": NAME, **built}
    yield Call(dgl.from_scipy, **matrix)
    yield Call(dgl.bipartite_from_scipy, utype=NAME, etype=NAME, vtype=NAME, **matrix)
    fields = {"node_attrs": names, "edge_attrs": names._replace(value=["w"])}
    yield Call(dgl.to_networkx, g=GRAPH, **fields)
    other = networkx.DiGraph(G.to_networkx(["h"], ["w"]))
    yield Call(dgl.from_networkx, nx_graph=other, edge_id_attr_name="id", **fields, **built)
    path = Given(["to", "back"], says="edge type")
    yield Call(dgl.metapath_reachable_graph, g=GRAPH._replace(value=H), metapath=path)
    yield Call(dgl.laplacian_lambda_max, g=GRAPH)


def dgl_sampling_calls():
    sampling, loading = dgl.sampling, dgl.dataloading
    yield Call(
        sampling.sample_neighbors,
        g=GRAPH,
        nodes=SOME,
        fanout=2,
        edge_dir="in",
        prob="w",
        exclude_edges=SOME,
        output_device=OUTPUT,
        **flags("replace", "copy_ndata", "copy_edata"),
    )
    walking = {"g": GRAPH, "nodes": Given(SEEDS, IDS), "prob": "w", "return_eids": True}
    path, bias = Given(["_E", "_E"], says="edge type|length"), Given(2.0, "fraction scalar")
    yield Call(sampling.random_walk, length=2, restart_prob=0.5, **walking)
    yield Call(sampling.random_walk, metapath=path._replace(may="more_items nones"), **walking)
    yield Call(sampling.node2vec_random_walk, p=bias, q=bias, walk_length=2, **walking)
    counts = dict.fromkeys(["num_traversals", "num_random_walks", "num_neighbors"], 2)
    counts |= {"termination_prob": 0.5, "weight_column": NAME}
    path = path._replace(may="more_items nones")
    yield Call(sampling.RandomWalkNeighborSampler, G=GRAPH, metapath=path, **counts)
    yield Call(
        sampling.PinSAGESampler, G=GRAPH._replace(value=H), ntype="a", other_type="b", **counts
    )
    yield Call(sampling.RandomWalkNeighborSampler(G, 1, 0, 1, 1).__call__, seed_nodes=SOME)
    free = flags("exclude_self_loops", "replace")
    yield Call(
        sampling.global_uniform_negative_sampling, g=GRAPH, num_samples=2, etype=ETYPE, **free
    )
    yield Call(loading.negative_sampler.GlobalUniform, k=1, **free)
    eids = SOME._replace(says="find_edges")
    yield Call(loading.negative_sampler.Uniform(1).__call__, g=GRAPH, eids=eids)

    names = Given(["h"], "no_items no_keys more_items text texts")
    prefetch = {"prefetch_node_feats": names, "prefetch_edge_feats": names, "output_device": None}
    yield Call(loading.BlockSampler, prefetch_labels=names, **prefetch)
    shadow = loading.ShaDowKHopSampler
    yield Call(
        shadow,
        lambda made: made.sample(G, SEEDS),
        fanouts=FANOUTS,
        replace=True,
        prob="w",
        **prefetch,
    )
    seeds = Given(SEEDS, f"{IDS} no_keys", "seeds|exclude")
    yield Call(shadow([2]).sample, g=GRAPH, seed_nodes=seeds, exclude_eids=seeds)
    unread = "cache_path balance_edges mode prefetch_ndata prefetch_edata"
    yield Call(
        loading.ClusterGCNSampler,
        None,
        unread,
        g=GRAPH,
        k=2,
        balance_ntypes=None,
        output_device=None,
    )
    yield Call(loading.ClusterGCNSampler(G, 5).sample, g=GRAPH, partition_ids=Given(SEEDS, IDS))
    graphs = {"collate_fn": list, "use_ddp": Given(False, says="process group"), "ddp_seed": 0}
    yield Call(loading.GraphDataLoader, dataset=Given([G], ANYTHING), **graphs)
    ranked = loading.GraphDataLoader([G], sampler=torch.utils.data.DistributedSampler([G], 1, 0))
    yield Call(ranked.set_epoch, epoch=1)


def dgl_operator_calls():
    rows = {"u": X[:, :1].clone(), "v": X[:, :1].clone(), "e": E.unsqueeze(1)}
    u, v, e = (Given(x, f"{FIELD} one_row", "rows|left|right|weight|x") for x in rows.values())
    yield Call(dgl.ops.gspmm, g=GRAPH, op="mul", reduce_op="sum", lhs_data=u, rhs_data=e)
    targets = {"lhs_target": "u", "rhs_target": "v"}
    yield Call(dgl.ops.gsddmm, g=GRAPH, op="add", lhs_data=u, rhs_data=v, **targets)
    for name in dgl.ops.__all__:
        operands = [{"u": u, "v": v, "e": e}[part] for part in name.split("_") if part in rows]
        if operands:
            yield Call(getattr(dgl.ops, name), g=GRAPH, **dict(zip("xy", operands, strict=False)))
    runs = {"seglen": Given(torch.tensor([2, 4]), INTEGERS), "value": Given(X, ANY_ROWS)}
    yield Call(dgl.ops.segment_reduce, **runs, reducer="sum")
    yield Call(dgl.ops.segment_softmax, **runs)


def dgl_whole_graph_layer_calls():
    nn, number = dgl.nn, Given(0.5, f"{SIGNED} huge")
    shape, act = {"in_feats": 4, "out_feats": 2, "k": 2, "bias": True}, {"activation": torch.relu}
    lenient = {"allow_zero_in_degree": False}

    def run(layer):
        return layer(G, X)

    yield Call(nn.APPNPConv, run, k=2, alpha=0.5, edge_drop=0.5)
    yield Call(nn.SGConv, run, **shape, cached=True, norm=torch.relu, **lenient)
    yield Call(nn.TAGConv, run, **shape, **act)
    yield Call(nn.ChebConv, run, **shape, activation=Given(torch.relu, "none"))
    yield Call(nn.AGNNConv, run, init_beta=number, learn_beta=True, **lenient)
    yield Call(
        nn.GINConv,
        run,
        apply_func=torch.relu,
        aggregator_type="sum",
        init_eps=number,
        learn_eps=True,
        **act,
    )
    yield Call(
        nn.GATv2Conv,
        run,
        in_feats=4,
        out_feats=2,
        num_heads=2,
        feat_drop=0.5,
        attn_drop=0.5,
        negative_slope=number,
        **flags("residual", "bias", "share_weights") | act | lenient,
    )
    feat, scale = Given(X, VALUES), Given(E, f"{VALUES} deeper integers flags")
    any_width = feat._replace(may=ANY_ROWS)
    for layer in (nn.SGConv(4, 2), nn.TAGConv(4, 2)):
        yield Call(layer, graph=G, feat=feat, edge_weight=scale)
    for layer in (nn.APPNPConv(2, 0.5), nn.GINConv()):
        yield Call(layer, graph=G, feat=any_width, edge_weight=scale)
    largest = Given(torch.tensor([2.0]), f"{VALUES} {INTEGERS} deeper")
    yield Call(nn.ChebConv(4, 2, 2), graph=G, feat=feat, lambda_max=largest)
    yield Call(nn.GATv2Conv(4, 2, 2), graph=G, feat=feat, get_attention=False)
    for layer in (nn.AGNNConv(), nn.SumPooling(), nn.AvgPooling(), nn.MaxPooling()):
        yield Call(layer, graph=G, feat=any_width)
    gate = torch.nn.AdaptiveAvgPool1d(1)
    yield Call(nn.GlobalAttentionPooling, run, gate_nn=gate, feat_nn=torch.nn.ReLU())
    yield Call(nn.GlobalAttentionPooling(gate), graph=G, feat=any_width, get_attention=False)
    yield Call(nn.WeightBasis, shape=Given((2, 2), "more_items"), num_bases=2, num_outputs=2)
    counts = Given({"a": 6}, "no_keys other_key number_key")
    yield Call(nn.HeteroEmbedding, num_embeddings=counts, embedding_dim=2)
    yield Call(nn.HeteroEmbedding({"a": 6}, 2), input_ids=Given({"a": SEEDS}, f"{IDS} no_keys"))
