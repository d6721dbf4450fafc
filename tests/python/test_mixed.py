"""Host threads and a GPU sharing an epoch."""

import time

import pytest
import torch

import khop
from conftest import GPU
from support import fields, random_graph


def node_loader(data, **options):
    return khop.NodeLoader(data, range(300), [3, 2], shuffle=True, batch_size=5, **options)


def link_loader(data, **options):
    return khop.LinkLoader(data, torch.arange(300).view(2, -1), [3], batch_size=2, **options)


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
@pytest.mark.parametrize("loader_of", [node_loader, link_loader])
def test_a_batch_is_the_same_whoever_draws_it(gpu, loader_of):
    data = khop.Dataset(random_graph(), {"x": torch.rand(300, 4)})
    loader, found = loader_of(data, random_seed=0, device=gpu, mixed=True), []
    for step, batch in enumerate(loader):
        found.append(batch)
        if "sample on the host" not in loader.timings.stages:
            time.sleep(step / 100)  # ever slower, until a host thread is in time
    assert {"sample", "sample on the host"} <= loader.timings.stages.keys()
    for batch, expected in zip(found, loader_of(data, random_seed=0), strict=True):
        assert fields(batch) == fields(expected)
        for name in ("x", "input_id", *["pairs"] * isinstance(batch, khop.LinkBatch)):
            assert getattr(batch, name).is_cuda
            assert torch.equal(getattr(batch, name).cpu(), getattr(expected, name))


def test_mixing_is_refused_where_no_gpu_samples(device):
    options = {} if device.type == "cpu" else {"num_workers": 1}
    with pytest.raises(ValueError, match="mixed=True .* needs a GPU"):
        node_loader(random_graph(), mixed=True, device=device, **options)
