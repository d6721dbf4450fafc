"""GraphSAGE with a sampler that khop lacks: a fixed budget of nodes for each layer.

As in LADIES (Zou et al., 2019), a layer's nodes share their neighbours, and a neighbour of many
is likelier to be kept. A batch then grows with the number of layers, not exponentially.
"""

import synthetic
import torch
import torch.nn.functional as F

import khop


def layer_wise(graph, seeds, random_seed, layers=2, budget=1024):
    generator = torch.Generator().manual_seed(random_seed)
    nodes, hops, ids = seeds.unique(), [], []
    for _ in range(layers):
        around = khop.sample(graph, nodes, [-1], random_seed=0)  # every edge into the nodes so far
        sources = around.edge_index[0]
        votes = sources.bincount(minlength=len(around.n_id)).float()
        keys = votes / torch.empty_like(votes).exponential_(generator=generator)
        kept = torch.isin(sources, keys.topk(min(budget, len(keys))).indices)
        hops.append(around.n_id[around.edge_index[:, kept]])
        ids.append(around.e_id[kept])
        nodes = torch.cat([nodes, hops[-1][0]]).unique()
    return khop.Sample.from_hops(graph, seeds, hops, e_id=ids, resample=True)


torch.manual_seed(0)
data, train, test = synthetic.plain(), torch.arange(3000), torch.arange(3000, 4000)
loader = khop.NodeLoader(data, train, sampler=layer_wise, batch_size=128, shuffle=True)
model = khop.nn.GraphSAGE(32, 32, 4, num_layers=2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(3):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()
right = khop.infer(model, data, test).argmax(1) == data.nodes["y"][test]
print(f"accuracy {right.float().mean():.3f}")
