"""One stage of the benchmark in khop. Each checks a result against plain torch before it counts."""

import copy
import itertools
from functools import partial

import limits
import torch
import workload as w

import khop


def graph_of(given, **columns):
    return khop.Graph.from_csc(given["indptr"], given["indices"], **columns)


def check_edges(batch, given, eligible=None):
    """Every edge exists and is drawn once for its row, and every row has its due."""
    indptr, (sources, rows) = given["indptr"], batch.edge_index
    assert torch.equal(batch.n_id[sources], given["indices"][batch.e_id])
    assert torch.equal(batch.n_id[rows], torch.bucketize(batch.e_id, indptr[1:], right=True))
    assert len((batch.e_id * len(batch.n_id) + rows).unique()) == len(rows)
    eligible = indptr.diff() if eligible is None else eligible
    drawn = rows.bincount(minlength=len(batch.n_id))
    hops = (t.split(batch.num_sampled_nodes) for t in (drawn, eligible[batch.n_id]))
    for fanout, found, most in zip([*w.FANOUTS[: len(batch.blocks)], 0], *hops, strict=True):
        assert torch.equal(found, most.clamp(max=fanout))


def sample_bytes(batch):
    """A line for each edge's source and each list's start, and the ids that come out."""
    lists = len(batch.n_id) - batch.num_sampled_nodes[-1]
    return limits.LINE * (len(batch.e_id) + lists) + 3 * batch.e_id.nbytes + batch.n_id.nbytes


def time_loader(loader, options, extra_bytes=0):
    size = sample_bytes(next(iter(loader))) + extra_bytes
    ms = w.ms_per_item(loader, lambda batch: batch.edge_index, w.batches(150, options))
    return ms, limits.moving(size)


def sample(options, weighted=False, timed=False, **flags):
    given = w.arrays(options)
    weight = w.edge_weights(given) if weighted else None
    time = w.edge_times(given) if timed else None
    if timed:
        flags["seed_time"] = torch.full_like(given["train"], w.SEED_TIME)
    graph = graph_of(given, weight=weight, time=time)
    loader = khop.NodeLoader(
        graph, given["train"], w.FANOUTS, batch_size=options.batch, weighted=weighted, **flags
    )
    batch, degrees = next(iter(loader)), given["indptr"].diff()
    check_edges(batch, given, -(degrees * -w.SEED_TIME // 1000) if timed else degrees)
    assert not timed or time[batch.e_id].max() < w.SEED_TIME
    expanded = batch.n_id[: -batch.num_sampled_nodes[-1] or None]
    return time_loader(loader, options, 4 * int(degrees[expanded].sum()) * ("labor" in flags))


def walk(options):
    given = w.arrays(options)
    indptr, starts = given["indptr"], given["train"][: w.WALKS]
    walks = partial(
        khop.random_walks, graph_of(given), starts, w.WALK_LENGTH, p=w.RETURN, q=w.IN_OUT
    )
    for here, there in itertools.pairwise(walks()[-1]):
        assert there in given["indices"][indptr[here] : indptr[here + 1]]
    # A line for each step's list and one for its edge, which is all that an unbiased walk needs.
    size = 2 * limits.LINE * len(starts) * w.WALK_LENGTH
    return min(w.ms_of(walks) for _ in range(3)), limits.moving(size)


def link(options):
    given = w.arrays(options)
    targets = w.some_edges(given)
    loader = khop.LinkLoader(graph_of(given), targets, w.FANOUTS[:2], batch_size=options.batch)
    batch = next(iter(loader))
    drawn = {*map(tuple, batch.n_id[batch.edge_index].t().tolist())}
    for source, destination in targets[:, : options.batch].t().tolist():
        assert not drawn & {(source, destination), (destination, source)}
    return time_loader(loader, options)


def feature_batches(options):
    given = w.arrays(options)
    data = khop.Dataset(graph_of(given), {"x": given["x"], "y": given["y"]})
    batches = partial(khop.NodeLoader, data, given["train"], w.FANOUTS)
    batch = next(iter(batches(batch_size=options.batch, fetch=[])))
    check_edges(batch, given)
    assert torch.equal(batch.x, given["x"][batch.n_id])
    return batches, batch.x.shape[1], batch.x.nbytes


def load(options):
    batches, _, size = feature_batches(options)
    return time_loader(batches(batch_size=options.batch), options, 2 * size)


def check_model(model, predict, batch, exact, tolerance):
    """The fast float32 or bfloat16 path gives what the general one gives in float64."""
    with torch.no_grad():
        expected = exact(copy.deepcopy(model).double())
        assert (predict(batch) - expected).abs().max() < tolerance * expected.abs().max()


def train(options, kind=khop.nn.GraphSAGE, dtype=torch.float32):
    batches, width, _ = feature_batches(options)
    loader = batches(batch_size=options.batch, fetch=["y"])
    model = kind(width, w.HIDDEN, w.CLASSES)
    predict = model if dtype == torch.float32 else w.in_bfloat16(model)
    small = next(iter(batches(batch_size=64, fetch=[])))
    tolerance = 1e-4 if dtype == torch.float32 else 5e-2
    check_model(model, predict, small, lambda exact: exact(small, small.x.double()), tolerance)
    # Forward, the weight's gradient and the input's. SAGE's first layer needs none for its input.
    factors = [4, 6, 6] if kind is khop.nn.GraphSAGE else [3, 3, 3]
    widths = itertools.pairwise([width, w.HIDDEN, w.HIDDEN, w.CLASSES])
    layers = zip(factors, next(iter(loader)).blocks, widths, strict=True)
    products = sum(factor * block.num_dst_nodes * a * b for factor, block, (a, b) in layers)
    ms = w.ms_per_item(loader, w.training_step(model, predict), 20)
    return ms, limits.multiplying(products, dtype)


def rgat(options):
    pairs, x, y = w.typed_arrays(options.scale)
    graph = khop.Graph.from_edges(pairs, {name: len(rows) for name, rows in x.items()})
    columns = {name: {"x": rows} for name, rows in x.items()}
    columns["paper"]["y"] = y
    batches = partial(
        khop.NodeLoader, khop.Dataset(graph, columns), {"paper": range(len(y))}, w.TYPED_FANOUTS
    )
    widths = dict.fromkeys(x, w.TYPED_WIDTH)
    model = khop.nn.RGAT(widths, w.HIDDEN, w.CLASSES, graph=graph, heads=w.HEADS)
    small = next(iter(batches(batch_size=32)))
    wide = {name: rows.double() for name, rows in small.x.items()}
    check_model(model, lambda b: model(b)["paper"], small, lambda m: m(small, wide)["paper"], 1e-4)
    loader, products = batches(batch_size=w.TYPED_BATCH, fetch=["y"]), 0
    for depth, block in enumerate(next(iter(loader)).blocks):
        lists = sum(int(part.in_degrees().count_nonzero()) for part in block.values())
        rows = 3 * lists + (3 if depth else 2) * sum(block.num_dst_nodes.values())
        products += rows * w.HIDDEN * (w.HIDDEN if depth < 2 else w.CLASSES)
    step = w.training_step(model, lambda b: model(b)["paper"], lambda b: b.y["paper"])
    return w.ms_per_item(loader, step, 10), limits.multiplying(products)


def spmm(options):
    given = w.arrays(options)
    graph, x, indptr = graph_of(given), given["x"], given["indptr"]
    sums = khop.ops.spmm(graph, x)[:100].clone()
    for node, found in enumerate(sums):
        expected = x[given["indices"][indptr[node] : indptr[node + 1]]].sum(0)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)
    ms = min(w.ms_of(lambda: khop.ops.spmm(graph, x)) for _ in range(2))
    return ms, limits.moving(2 * x.nbytes + 4 * graph.num_edges)


def infer(options):
    given, results = w.arrays(options), []
    data = khop.Dataset(graph_of(given), {"x": given["x"]})
    nodes, width = given["x"].shape
    model = khop.nn.GraphSAGE(width, w.HIDDEN, w.CLASSES)
    ms = w.ms_of(lambda: results.append(khop.infer(model, data, memory="8GiB")))
    node = int(given["indptr"].diff().argmin())
    (batch,) = khop.NodeLoader(data, [node], [-1, -1, -1], batch_size=1)
    torch.testing.assert_close(results[0][node], model(batch)[0], rtol=1e-3, atol=1e-4)
    return ms, limits.multiplying(2 * nodes * w.HIDDEN * (width + w.HIDDEN + w.CLASSES))


STAGES = {
    "sample": sample,
    "weighted": partial(sample, weighted=True),
    "temporal": partial(sample, timed=True),
    "labor": partial(sample, labor=True),
    "walk": walk,
    "link": link,
    "load": load,
    "train": train,
    "bf16": partial(train, dtype=torch.bfloat16),
    "gat": partial(train, kind=partial(khop.nn.GAT, heads=w.HEADS)),
    "rgat": rgat,
    "spmm": spmm,
    "infer": infer,
}

if __name__ == "__main__":
    w.run_stage(__doc__, STAGES)
