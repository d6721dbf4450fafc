"""Two programs whose mistakes crash DGL: here they train, and the mistakes get clear errors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import khop.dgl as dgl
import khop.dgl.function as fn
from support import public_data


class MoNet(torch.nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.convs = torch.nn.ModuleList(dgl.nn.GMMConv(a, b, 2, 3, "mean") for a, b in widths)
        self.coordinates = torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in widths)

    def forward(self, g, blocks, h):
        for depth, block in enumerate(blocks):
            u, v = block.edges(order="eid")
            degrees = g.in_degrees(block.srcdata[dgl.NID][u]), block.in_degrees(v)
            pseudo = self.coordinates[depth](torch.stack(degrees, 1).float().rsqrt()).tanh()
            h = self.convs[depth](
                block, F.dropout(F.elu(h), 0.5, self.training) if depth else h, pseudo
            )
        return h


@pytest.mark.slow
def test_monet_trains_on_cora(device):
    cora = np.load(public_data("cora.npz"))
    g = dgl.add_self_loop(dgl.remove_self_loop(dgl.graph(tuple(cora["edge_index"]))))
    g.ndata["feat"] = F.normalize(torch.tensor(cora["x"]).float(), p=1)
    g.ndata["label"] = torch.tensor(cora["y"]).long()
    g, model = g.to(device), MoNet([(1433, 16), (16, 7)]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

    def batches(part):
        ids, sampler = (
            torch.arange(2708)[cora[part]],
            dgl.dataloading.MultiLayerFullNeighborSampler(2),
        )
        for *_, blocks in dgl.dataloading.DataLoader(g, ids.to(device), sampler, batch_size=1000):
            yield model(g, blocks, blocks[0].srcdata["feat"]), blocks[-1].dstdata["label"]

    for _ in range(150):
        for scores, labels in batches("train"):
            optimizer.zero_grad()
            F.cross_entropy(scores, labels).backward()
            optimizer.step()
    model.eval()
    ((scores, labels),) = batches("test")
    assert (scores.argmax(1) == labels).float().mean() > 0.78


def test_in_degrees_refuses_ids_that_are_not_the_blocks_destinations(device):
    g = dgl.graph(([7, 8], [9, 9]), device=device)
    _, seeds, (block,) = dgl.dataloading.MultiLayerFullNeighborSampler(1).sample(g, [9])
    sources, destinations = block.edges(order="eid")
    assert block.in_degrees(destinations).tolist() == [2, 2]
    for ids in (sources, seeds):
        with pytest.raises(IndexError, match="not one of the 1 destinations.*block ids are local"):
            block.in_degrees(ids)


class RGCN(torch.nn.Module):
    def __init__(self, g, widths):
        super().__init__()
        tables = {t: torch.randn(g.num_nodes(t), widths[0][0]) / 30 for t in g.ntypes}
        self.embeddings = torch.nn.ParameterDict(tables)
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleDict({name: torch.nn.Linear(*pair) for name in g.etypes})
            for pair in widths
        )

    def forward(self, g):
        h = dict(self.embeddings)
        for depth, layer in enumerate(self.layers):
            with g.local_scope():
                funcs = {}
                for source, name, _ in g.canonical_etypes:
                    g.nodes[source].data[name] = layer[name](
                        F.leaky_relu(h[source]) if depth else h[source]
                    )
                    funcs[name] = fn.copy_u(name, "m"), fn.mean("m", "h")
                g.multi_update_all(funcs, "sum")
                h = g.ndata["h"]
        return h["paper"]


def papers(by, about):
    edges = {("paper", "by", "author"): tuple(by), ("paper", "about", "subject"): tuple(about)}
    return dgl.heterograph(edges | {(d, f"rev_{r}", s): e[::-1] for (s, r, d), e in edges.items()})


def test_rgcn_with_embeddings_trains_on_acm(device):
    g = papers(
        *(np.loadtxt(public_data("acm") / f"{n}.txt", dtype=int).T for n in ("pa", "ps"))
    ).to(device)
    labels = torch.tensor(np.load(public_data("acm") / "labels.npy")).long().to(device)
    train = torch.arange(len(labels), device=device) % 10 < 8
    model = RGCN(g, [(16, 16), (16, 3)]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(50):
        optimizer.zero_grad()
        F.cross_entropy(model(g)[train], labels[train]).backward()
        optimizer.step()
    assert (model(g).argmax(1) == labels)[~train].float().mean() > 0.85


def test_an_input_on_another_device_is_named(device):
    g, other = papers([[0], [0]], [[0], [0]]).to(device), "meta" if device.type == "cpu" else "cpu"
    model = RGCN(g, [(2, 2)]).to(device)
    model.embeddings["author"] = torch.zeros(1, 2, device=other)
    model.layers[0]["rev_by"].to(other)
    words = f"the field 'rev_by' of node type 'author' is on {other}, but the graph is on {device}"
    with pytest.raises(ValueError, match=words):
        model(g)


def test_a_field_that_moves_after_it_is_set_is_named():
    g = papers([[0], [0]], [[0], [0]])
    g.nodes["author"].data["h"] = table = torch.zeros(1, 2)
    torch.utils.swap_tensors(table, torch.zeros(1, 2, device="meta"))
    with pytest.raises(ValueError, match="the field 'h' of node type 'author' is on meta"):
        g.multi_update_all({"rev_by": (fn.copy_u("h", "m"), fn.sum("m", "h"))}, "sum")
