"""GraphSAGE on a synthetic graph, with the features in each place that they can be kept."""

import tempfile

import synthetic
import torch
import torch.nn.functional as F

import khop

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
train, test, fanouts = torch.arange(3000), torch.arange(3000, 4000), [10, 5]
with tempfile.TemporaryDirectory() as folder:
    synthetic.plain().save(folder)
    stored = khop.open(folder)
graph, x, y = stored.graph, stored.nodes["x"], stored.nodes["y"]
hot = khop.access_probability(graph, train, fanouts, batch_size=256)

placements = {
    "chosen by khop": x,
    "on the device": x.to(device, copy=True),
    "pinned, with a cache": khop.Features(x, device, cache="100kB", scores=hot, host="pinned"),
    "mapped file, with a cache": khop.Features(x, device, cache="100kB", host="staged"),
}
for name, features in placements.items():
    data = khop.Dataset(graph, {"x": features, "y": y})
    loader = khop.NodeLoader(
        data, train, fanouts, batch_size=256, shuffle=True, device=device, fetch=["y"]
    )
    model = khop.nn.GraphSAGE(32, 64, 4, num_layers=2).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
            optimizer.step()
    right = khop.infer(model, data, test).argmax(1) == y[test]
    print(f"{name}: accuracy {right.float().mean():.3f}")
