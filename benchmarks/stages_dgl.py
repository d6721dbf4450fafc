"""One stage of the benchmark in DGL, with GraphBolt's loaders wherever they serve."""

import itertools
from functools import partial

import dgl
import torch
import workload as w
from dgl import graphbolt


def narrow_arrays(options):
    """32-bit ids, which DGL reads faster."""
    given = w.arrays(options)
    return given | {name: given[name].int() for name in ("indptr", "indices", "train")}


def node_pipe(given, options, weighted=False, labor=False):
    columns = {"weight": w.edge_weights(given)} if weighted else None
    graph = graphbolt.fused_csc_sampling_graph(
        given["indptr"], given["indices"], edge_attributes=columns
    )
    seeds = given["train"]
    items = graphbolt.ItemSet((seeds, given["y"][seeds]), names=("seeds", "labels"))
    pipe = graphbolt.ItemSampler(items, options.batch)
    draw = pipe.sample_layer_neighbor if labor else pipe.sample_neighbor
    return draw(graph, w.FANOUTS[::-1], prob_name="weight" if weighted else None)


def with_features(given, options):
    table = {("node", None, "x"): graphbolt.TorchBasedFeature(given["x"])}
    return node_pipe(given, options).fetch_feature(graphbolt.BasicFeatureStore(table), ["x"])


def drain(pipe, options, count):
    return w.ms_per_item(graphbolt.DataLoader(pipe), lambda _: None, w.batches(count, options))


def sample(options, **flags):
    return drain(node_pipe(narrow_arrays(options), options, **flags), options, 8 if flags else 24)


def link(options):
    """It hides the targets and their reverses, but does not check the negatives."""
    given = narrow_arrays(options)
    graph = graphbolt.fused_csc_sampling_graph(given["indptr"], given["indices"])
    items = graphbolt.ItemSet(w.some_edges(given).int().t().contiguous(), names="seeds")
    pipe = graphbolt.ItemSampler(items, options.batch).sample_uniform_negative(graph, 1)
    hide = partial(graphbolt.exclude_seed_edges, include_reverse_edges=True)
    return drain(pipe.sample_neighbor(graph, w.FANOUTS[:2][::-1]).transform(hide), options, 16)


def sage_layers(width):
    widths = itertools.pairwise([width, w.HIDDEN, w.HIDDEN, w.CLASSES])
    return torch.nn.ModuleList(dgl.nn.SAGEConv(a, b, "mean") for a, b in widths)


def attention(before, last):
    shape = (w.CLASSES, 1) if last else (w.HIDDEN // w.HEADS, w.HEADS)
    return dgl.nn.GATConv(before, *shape, allow_zero_in_degree=True)


def gat_layers(width):
    layers = attention(width, False), attention(w.HIDDEN, False), attention(w.HIDDEN, True)
    return torch.nn.ModuleList(layers)


def through(layers, blocks, rows):
    for layer, block in zip(layers, blocks, strict=True):
        rows = layer(block, rows).flatten(1)
        rows = rows if layer is layers[-1] else rows.relu_()
    return rows


def train(options, make_layers=sage_layers, precision=lambda predict: predict, count=10):
    given = narrow_arrays(options)
    layers = make_layers(given["x"].shape[1])
    predict = precision(lambda batch: through(layers, batch.blocks, batch.node_features["x"]))
    step = w.training_step(layers, predict, lambda batch: batch.labels)
    return w.ms_per_item(graphbolt.DataLoader(with_features(given, options)), step, count)


class RelationalAttention(torch.nn.Module):
    """The arithmetic of khop.nn.RGAT."""

    def __init__(self, graph, x):
        super().__init__()
        self.x, lasts = x, (False, False, True)
        self.inputs = torch.nn.ModuleDict({t: torch.nn.Linear(w.TYPED_WIDTH, w.HIDDEN) for t in x})
        self.roots = torch.nn.ModuleList(
            torch.nn.Linear(w.HIDDEN, w.CLASSES if last else w.HIDDEN) for last in lasts
        )
        self.layers = torch.nn.ModuleList(
            dgl.nn.HeteroGraphConv({name: attention(w.HIDDEN, last) for name in graph.etypes})
            for last in lasts
        )

    def forward(self, batch):
        ids, _, blocks = batch
        rows = {t: self.inputs[t](self.x[t].index_select(0, ids[t])) for t in ids}
        for layer, root, block in zip(self.layers, self.roots, blocks, strict=True):
            for t, messages in layer(block, dict(rows)).items():
                rows[t] = root(rows[t][: len(messages)]) + messages.flatten(1)
                rows[t] = rows[t] if block is blocks[-1] else rows[t].relu_()
        return rows["paper"]


def rgat(options):
    pairs, x, y = w.typed_arrays(options.scale)
    counts = {name: len(rows) for name, rows in x.items()}
    graph = dgl.heterograph({key: (s, d) for key, (s, d) in pairs.items()}, counts)
    sampler = dgl.dataloading.NeighborSampler(w.TYPED_FANOUTS[::-1])
    seeds = {"paper": torch.arange(len(y))}
    loader = dgl.dataloading.DataLoader(graph, seeds, sampler, batch_size=w.TYPED_BATCH)
    model = RelationalAttention(graph, x)
    step = w.training_step(model, model, lambda batch: y[batch[1]["paper"]])
    return w.ms_per_item(loader, step, 4)


def whole_graph(options):
    given = narrow_arrays(options)
    no_ids = given["indices"][:0]
    return dgl.graph(("csc", (given["indptr"], given["indices"], no_ids))), given["x"]


def walk(options):
    """DGL walks along out-edges, so it gets the same lists as rows."""
    given = w.arrays(options)
    graph = dgl.graph(("csr", (given["indptr"], given["indices"], given["indices"][:0])))
    asked = graph, given["train"][: w.WALKS], w.RETURN, w.IN_OUT, w.WALK_LENGTH
    return min(w.ms_of(lambda: dgl.sampling.node2vec_random_walk(*asked)) for _ in range(2))


def spmm(options):
    graph, x = whole_graph(options)
    return min(w.ms_of(lambda: dgl.ops.copy_u_sum(graph, x)) for _ in range(3))


@torch.no_grad()
def infer(options):
    """All nodes at once, which is faster than a loop over batches."""
    graph, x = whole_graph(options)
    return w.ms_of(lambda: through(sage_layers(x.shape[1]), [graph] * 3, x))


STAGES = {
    "sample": sample,
    "weighted": partial(sample, weighted=True),
    "labor": partial(sample, labor=True),
    "walk": walk,
    "link": link,
    "load": lambda options: drain(with_features(narrow_arrays(options), options), options, 16),
    "train": train,
    "bf16": partial(train, precision=w.in_bfloat16),
    "gat": partial(train, make_layers=gat_layers, count=4),
    "rgat": rgat,
    "spmm": spmm,
    "infer": infer,
}

if __name__ == "__main__":
    w.run_stage(__doc__, STAGES)
