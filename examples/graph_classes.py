"""GIN tells whether a ring's two marked nodes are 1, 2 or 3 steps apart.

Every ring has the same degrees and two marks, so only how the nodes are joined gives the class.
"""

import torch
import torch.nn.functional as F
from torch.nn import Linear, ReLU, Sequential

import khop


def ring(gap):
    nodes = torch.randperm(int(torch.randint(8, 20, ())))
    pairs, marks = torch.stack([nodes, nodes.roll(1)]), torch.zeros(len(nodes), 1)
    marks[nodes[[0, gap]]] = 1
    return khop.Dataset(khop.Graph.from_edges(torch.cat([pairs, pairs.flip(0)], 1)), {"x": marks})


def layer(before):
    return khop.nn.GINConv(Sequential(Linear(before, 32), ReLU(), Linear(32, 32), ReLU()))


def scores(batch):
    return head(khop.nn.readout(batch, model(batch), "sum"))


torch.manual_seed(0)
y = torch.randint(3, (600,))
data = khop.GraphDataset.from_list([ring(label + 1) for label in y.tolist()], {"y": y})
model, head = khop.nn.Sequential(layer(1), layer(32), layer(32)), Linear(32, 3)
optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], lr=0.005)
loader = khop.GraphLoader(data, range(400), batch_size=32, shuffle=True)
for _ in range(25):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(scores(batch), batch.y).backward()
        optimizer.step()
(test,) = khop.GraphLoader(data, range(400, 600), batch_size=200)
print(f"accuracy {(scores(test).argmax(1) == test.y).float().mean():.3f}")
