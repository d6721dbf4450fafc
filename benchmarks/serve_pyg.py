"""The peer of serving.py: the same GraphSAGE behind FastAPI, with PyG's NeighborLoader."""

import sys
from pathlib import Path

import fastapi
import pydantic
import torch
import uvicorn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

folder, port = Path(sys.argv[1]), int(sys.argv[2])
given = torch.load(folder / "peer.pt")
model = GraphSAGE(given["x"].shape[1], given["hidden"], 2, given["classes"]).eval()
model.load_state_dict(given["weights"])
# Made once, since that sorts the edges. It samples, where khop counts every neighbour.
loader = NeighborLoader(Data(given["x"], given["edges"]), given["fanouts"])
torch.set_num_threads(1)
app = fastapi.FastAPI()


class Asked(pydantic.BaseModel):
    ids: list[int]


@app.post("/predict")
async def predict(asked: Asked) -> dict:
    with torch.no_grad():
        batch = loader(asked.ids)
        chances = model(batch.x, batch.edge_index)[: len(asked.ids)].softmax(dim=1)
    rows = zip(asked.ids, chances.argmax(dim=1).tolist(), chances.tolist(), strict=True)
    return {"predictions": [{"id": i, "prediction": p, "probabilities": c} for i, p, c in rows]}


uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
