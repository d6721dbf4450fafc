"""MoNet on full-neighbour blocks of a synthetic graph."""

import synthetic
import torch
import torch.nn.functional as F

import khop

torch.manual_seed(0)
data, train, test = synthetic.plain(), torch.arange(3000), torch.arange(3000, 4000)
loader = khop.NodeLoader(data, train, [-1, -1], batch_size=256, shuffle=True)
model = khop.nn.MoNet(32, 16, 4, num_layers=2, kernel_size=3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(3):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()
right = khop.infer(model, data, test).argmax(1) == data.nodes["y"][test]
print(f"accuracy {right.float().mean():.3f}")
