"""A sampler and a column such as users write, with khop's public names alone."""

import torch

import khop

NODES = 50


def ring():
    """Edge v runs from v + 1 to v, and edge NODES + v from v + 2 to v."""
    nodes = torch.arange(NODES)
    sources = torch.cat([nodes + 1, nodes + 2]) % NODES
    return khop.Graph.from_edges(torch.stack([sources, nodes.repeat(2)]))


def one_step(graph, seeds, random_seed):
    """Each seed of the ring takes its edge of length 1 or 2, as a coin decides."""
    generator = torch.Generator().manual_seed(random_seed)
    length = torch.randint(1, 3, seeds.shape, generator=generator)
    edges = torch.stack([(seeds + length) % NODES, seeds])
    sample = khop.Sample.from_hops(graph, seeds, [edges], e_id=[seeds + NODES * (length - 1)])
    sample.length = length
    return sample


class Squares:
    """Rows that are computed, and stored nowhere."""

    shape, dtype = (NODES, 2), torch.float32

    def gather(self, ids):
        return torch.stack([ids, ids**2], dim=1).float()
