"""GraphSAGE trained on neighbourhoods, on clusters and on GraphSAINT's walks.

It takes a synthetic graph, or the folder of an imported dataset with the columns x and y.
"""

import sys

import synthetic
import torch
import torch.nn.functional as F

import khop


def neighbour_loss(model, batch):
    return F.cross_entropy(model(batch), batch.y[: batch.batch_size])


def cluster_loss(model, batch):
    return F.cross_entropy(model(batch)[batch.seed_mask], batch.y[batch.seed_mask])


def saint_loss(model, batch):
    return F.cross_entropy(model(batch), batch.y, reduction="none") @ batch.node_norm


def accuracy(loader, loss_of):
    """On the test nodes, after the epoch that does best on the validation nodes."""
    model = khop.nn.GraphSAGE(x.shape[1], 64, int(y.max()) + 1, num_layers=2, dropout=0.5)
    optimizer, scores = torch.optim.Adam(model.parameters(), lr=0.005), []
    for _ in range(12):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()
        right = (khop.infer(model, data).argmax(1) == y).float()
        scores.append((right[validation].mean(), right[test].mean()))
    return max(scores, key=lambda pair: pair[0])[1]


torch.manual_seed(0)
data = khop.open(sys.argv[1]) if sys.argv[1:] else synthetic.plain()
x, y, nodes = data.nodes["x"], data.nodes["y"], data.graph.num_nodes
train, validation, test = torch.randperm(nodes).tensor_split([nodes * 6 // 10, nodes * 8 // 10])
neighbours = {"fanouts": [10, 5], "batch_size": len(train) // 10 + 1, "shuffle": True}
for name, loader, loss_of in [
    ("Neighbours", khop.NodeLoader(data, train, **neighbours), neighbour_loss),
    ("LABOR", khop.NodeLoader(data, train, labor=True, **neighbours), neighbour_loss),
    (
        "Cluster-GCN",
        khop.ClusterLoader(data, train, clusters=50, batch_size=5, shuffle=True),
        cluster_loss,
    ),
    ("GraphSAINT", khop.SaintLoader(data, train, batch_size=nodes // 10, steps=10), saint_loss),
]:
    print(f"{name:12} accuracy {accuracy(loader, loss_of):.3f}")
