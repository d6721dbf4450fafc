"""R-GCN on a synthetic typed graph, with learned embeddings for the types without features."""

import synthetic
import torch
import torch.nn.functional as F

import khop

torch.manual_seed(0)
data, train, test = synthetic.academic(), torch.arange(3000), torch.arange(3000, 4000)
loader = khop.NodeLoader(data, {"paper": train}, [5, 5], batch_size=256, shuffle=True)
model = khop.nn.RGCN({"paper": 32}, 32, 4, num_layers=2, graph=data.graph)
optimizer = khop.nn.Adam(model.parameters(), lr=0.01)
for _ in range(2):
    for batch in loader:
        optimizer.zero_grad()
        scores = model(batch)["paper"]
        F.cross_entropy(scores, batch.y["paper"][: len(scores)]).backward()
        optimizer.step()
right = (
    khop.infer(model, data, {"paper": test})["paper"].argmax(1) == data.nodes["paper"]["y"][test]
)
print(f"accuracy {right.float().mean():.3f}")
