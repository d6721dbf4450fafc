"""Features of one byte a value."""

import numpy as np
import pandas as pd
import pytest
import torch

import khop
from support import random_graph

pytestmark = pytest.mark.usefixtures("scratch_folder")
ALL = torch.arange(300)


def features(width=37):
    return torch.randn(300, width) * 10.0 ** torch.randint(-3, 4, (width,)) + torch.randn(width)


def test_a_value_is_within_half_a_step_of_its_columns_range():
    x = features()
    found = khop.Features(x, "cpu", quantize="int8")[ALL]
    assert found.dtype == torch.float32
    assert ((found - x).abs() <= (x.amax(0) - x.amin(0)) / 255 * 0.501 + 1e-6).all()
    assert max(len(column.unique()) for column in found.T) <= 256


def test_flags_small_counts_and_constants_stay_exact():
    x = torch.stack([ALL % 2, ALL % 256 - 7, ALL * 0 + 0.1, ALL * 0 + 1e20], dim=1)
    assert torch.equal(khop.Features(x, "cpu", quantize="int8")[ALL], x)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf, -torch.inf])
def test_a_column_that_is_not_finite_is_refused_by_name(fault):
    x = features()
    x[299, 5] = fault
    with pytest.raises(ValueError, match="column 5 of x holds NaN or infinity"):
        khop.Features(x, "cpu", quantize="int8")


@pytest.mark.parametrize("width", [1, 16, 37, 300])
@pytest.mark.parametrize("cache", [0, 2000, "1MB"])
def test_every_device_and_tier_widens_to_the_same_bits(kernel_device, width, cache):
    x, ids = features(width), torch.randint(300, (500,))
    codes, scales = khop._data.quantize(x, "x")
    expected = (codes.double() * scales[0] + scales[1]).float()[ids]
    table = khop.Features(x, kernel_device, cache, scores=torch.rand(300), quantize="int8")
    assert torch.equal(table[ids].cpu(), expected)


@pytest.mark.parametrize("kind", [khop.nn.GraphSAGE, khop.nn.GCN, khop.nn.GAT])
@pytest.mark.parametrize("fetch", [[], ["x"]])
def test_a_model_reads_codes_as_it_would_the_widened_rows(kernel_device, kind, fetch):
    table = khop.Features(torch.randn(300, 21) + 3, kernel_device, 2000, quantize="int8")
    model, found = kind(21, 32, 3, 2).to(kernel_device), []
    for x in (table, table[ALL].cpu()):
        data = khop.Dataset(random_graph(300, 700), {"x": x})
        options = {"batch_size": 50, "random_seed": 0, "fetch": fetch, "device": kernel_device}
        out = model(next(iter(khop.NodeLoader(data, ALL, [4, 3], **options))))
        found.append([out, torch.autograd.grad(out.square().sum(), [*model.parameters()])])
        found[-1].append(khop.infer(model, data))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


def test_a_saved_column_stays_one_byte_a_value(tmp_path):
    table = khop.Features(features(), "cpu", quantize="int8")
    khop.Dataset(random_graph(), {"x": table}).save("data")
    assert np.load("data/nodes0-column0.npy").dtype == np.int8
    opened = khop.open("data")
    assert torch.equal(opened.nodes["x"][ALL], table[ALL])
    khop.distributed.partition(opened, 2, "parts", cache=500)
    assert np.load("parts/part1/nodes0-column0.npy").dtype == np.int8
    assert torch.equal(khop.open("parts").nodes["x"][ALL], table[ALL])


def test_an_import_is_quantised_trained_on_and_appended_to():
    size = np.random.default_rng(0).normal(size=300)
    nodes = pd.DataFrame({"id": range(300), "size": size, "y": np.where(size > 0, "big", "small")})
    edges = pd.DataFrame({"source": range(300), "target": np.roll(range(300), 1)})
    data = khop.import_tables("data", edges, nodes=nodes, label="y", quantize="int8")
    assert data.nodes["x"][ALL][:, 0].tolist() == pytest.approx(size, abs=0.02)
    assert khop.fit("data", "run", hidden=8, epochs=30)["test_accuracy"] > 0.9
    khop.append_tables("data", nodes=pd.DataFrame({"id": [300], "size": [1.0]}))
    assert khop.open("data").nodes["x"][[300]].item() == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match="99 as entry 0 of 'x', beyond the range"):
        khop.append_tables("data", nodes=pd.DataFrame({"id": [301], "size": [99.0]}))
    assert khop.open("data").graph.num_nodes == 301
    with pytest.raises(ValueError, match="features, but there are none"):
        khop.import_tables("bare", edges, quantize="int8")
