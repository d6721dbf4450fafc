"""One stage of the benchmark in PyG with pyg-lib."""

from functools import partial

import pyg_lib
import torch
import workload as w
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import GraphSAGE


def fastest(make_loader, options, count):
    """PyG samples on one thread, so it is tried in this process and in one for each core."""
    choices = {0, options.threads} - {1}
    count = w.batches(count, options)
    return min(w.ms_per_item(make_loader(num_workers=n), lambda _: None, count) for n in choices)


def sample(options, weighted=False, timed=False):
    """The bare sampler, with no result sent back."""
    given = w.arrays(options)
    flags = {"edge_weight": w.edge_weights(given)} if weighted else {}
    if timed:
        flags = {"edge_time": w.edge_times(given), "disjoint": True}

    def draw(seeds):
        time = torch.full_like(seeds, w.SEED_TIME) if timed else None
        csc = given["indptr"], given["indices"]
        pyg_lib.sampler.neighbor_sample(*csc, seeds, w.FANOUTS, seed_time=time, csc=True, **flags)
        return 0

    batches = given["train"].split(options.batch)
    make = partial(torch.utils.data.DataLoader, batches, batch_size=None, collate_fn=draw)
    return fastest(make, options, 8 if weighted else 24)


def data_of(given):
    pairs = torch.stack([given["indices"], torch.repeat_interleave(given["indptr"].diff())])
    return Data(edge_index=pairs, num_nodes=len(given["x"]))


def link(options):
    """Less work than khop's: targets stay in the graph, and negatives are not checked."""
    given = w.arrays(options)
    arguments = data_of(given), w.FANOUTS[:2], w.some_edges(given)
    flags = {"neg_sampling": "binary", "batch_size": options.batch, "is_sorted": True}
    return fastest(partial(LinkNeighborLoader, *arguments, **flags), options, 24)


def loader_maker(options):
    given = w.arrays(options)
    data = data_of(given).update({"x": given["x"], "y": given["y"]})
    arguments = data, w.FANOUTS, given["train"]
    return partial(NeighborLoader, *arguments, batch_size=options.batch, is_sorted=True)


def train(options):
    loader = loader_maker(options)()
    model = GraphSAGE(loader.data.x.shape[1], w.HIDDEN, len(w.FANOUTS), w.CLASSES)

    def predict(batch):
        return model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )[: batch.batch_size]

    return w.ms_per_item(loader, w.training_step(model, predict), 6)


STAGES = {
    "sample": sample,
    "weighted": partial(sample, weighted=True),
    "temporal": partial(sample, timed=True),
    "link": link,
    "load": lambda options: fastest(loader_maker(options), options, 16),
    "train": train,
}

if __name__ == "__main__":
    w.run_stage(__doc__, STAGES)
