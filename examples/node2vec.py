"""Embeds nodes from the graph alone, and then classifies them with a linear model.

It takes a synthetic graph, or a .npz file with edge_index and y, such as Cora's.
"""

import sys

import numpy as np
import synthetic
import torch
import torch.nn.functional as F

import khop

torch.manual_seed(0)
if sys.argv[1:]:
    pairs, y = (torch.tensor(np.load(sys.argv[1])[name]).long() for name in ("edge_index", "y"))
else:
    pairs, y = synthetic.pairs(1000, 1000, 8000, 4), torch.arange(1000) % 4
graph = khop.Graph.from_edges(torch.cat([pairs, pairs.flip(0)], 1), len(y))

model = khop.nn.Node2Vec(graph, 64, p=1, q=0.5)
optimizer = khop.nn.Adam(model.parameters(), lr=0.02)
for _ in range(15):
    for starts in torch.randperm(len(y)).split(128):
        optimizer.zero_grad()
        model.loss(starts).backward()
        optimizer.step()

rows, (train, test) = model().detach(), torch.randperm(len(y)).chunk(2)
classifier = torch.nn.Linear(64, int(y.max()) + 1)
optimizer = torch.optim.Adam(classifier.parameters(), lr=0.02, weight_decay=1e-3)
for _ in range(200):
    optimizer.zero_grad()
    F.cross_entropy(classifier(rows[train]), y[train]).backward()
    optimizer.step()
print(f"accuracy {(classifier(rows[test]).argmax(1) == y[test]).float().mean():.3f}")
