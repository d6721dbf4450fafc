"""What khop keeps on the host stays there under `torch.set_default_device`.

The device here is "meta", whose tensors have no data, so any that goes astray fails the test.
"""

import numpy as np
import pytest
import scipy.sparse
import torch

import khop
import khop.dgl as dgl
from support import fields

PAIRS = np.random.default_rng(0).integers(40, size=(2, 200))
X, Y = np.random.default_rng(1).random((40, 3), np.float32), np.arange(40) % 2
OPTIONS = {"batch_size": 16, "random_seed": 0}


def dataset():
    graph = khop.Graph.from_edges(PAIRS, 40, weight=np.arange(200.0), time=np.arange(200))
    tiered = khop.Features(X, "cpu", cache=120)
    return khop.Dataset(graph, {"x": X, "y": Y, "hot": tiered, "sparse": scipy.sparse.csr_array(X)})


def batches(data):
    batch = next(iter(khop.NodeLoader(data, Y == 0, [3], **OPTIONS)))
    return fields(batch), batch.hot.tolist(), batch.sparse.values().tolist()


def stored(_):
    dataset().save("data")
    khop.distributed.partition(khop.open("data"), 2, "parts", cache=100)
    return batches(khop.open("data")), batches(khop.open("parts"))


def links(_):
    train, *_ = khop.split_links(dataset(), random_seed=0)
    return [b.labels.tolist() for b in khop.LinkLoader(train.data, train.pairs, [2], **OPTIONS)]


def commands(_):
    pytest.importorskip("duckdb")
    khop.import_tables("data", {"src": PAIRS[0], "dst": PAIRS[1]}, features=X, label=Y)
    khop.fit("data", "run", hidden=4, epochs=1)
    return khop.predict("run")["probability"].tolist()


def of_dgl(_):
    loader = dgl.dataloading.DataLoader(
        dgl.graph(tuple(PAIRS)), np.arange(9), dgl.dataloading.NeighborSampler([-1]), batch_size=9
    )
    return [inputs.tolist() for inputs, *_ in loader]


def of_pyg(_):
    pyg = pytest.importorskip("khop.pyg")
    return [batch.n_id.tolist() for batch in pyg.NeighborLoader(dataset(), [-1], batch_size=16)]


def inferred(model):
    return khop.infer(model, dataset(), time=150).tolist()


@pytest.mark.parametrize("job", [stored, links, commands, of_dgl, of_pyg, inferred])
def test_a_job_gives_the_same_under_another_default_device(job, scratch_folder):
    model = khop.nn.GCN(3, 4, 2, 2)
    expected = job(model)
    with torch.device("meta"):
        assert job(model) == expected
