"""Features that stay on disk, behind a cache that knows the batches to come."""

import itertools
import os
import pickle

import numpy as np
import pytest
import torch

import khop
from support import fields, random_graph

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture(params=["ring", "threads"], autouse=True)
def _reads(request, monkeypatch):
    monkeypatch.setenv("KHOP_DISK_READS", request.param)


def on_disk(x, cache=0):
    np.save("x.npy", x.numpy())
    return khop.Features(np.load("x.npy", mmap_mode="r"), "cpu", cache, host="disk")


@pytest.mark.parametrize("width", [1, 25, 1025, 70_000])
@pytest.mark.parametrize("cached", [0, 10, 1000])
def test_rows_are_those_of_the_file(width, cached):
    x = torch.randn(min(3000, 2_000_000 // width), width)
    table = on_disk(x, cached * width * 4)
    for ids in (torch.randint(len(x), (40,)), torch.arange(len(x)), [len(x) - 1] * 2, []):
        assert torch.equal(table[ids], x[ids])
    assert torch.equal(pickle.loads(pickle.dumps(table))[[3]], x[[3]])
    with pytest.raises(IndexError, match="ids"):
        table[[len(x)]]


def test_a_slice_and_a_stored_column_start_where_they_should():
    x = torch.randn(300, 9)
    on_disk(x)
    tail = khop.Features(np.load("x.npy", mmap_mode="r")[100:], "cpu", host="disk")
    assert torch.equal(tail[[0, 199]], x[[100, 299]])
    codes = khop.Features(x, "cpu", quantize="int8")
    khop.Dataset(random_graph(), {"x": x, "codes": codes}).save("data")
    for name, given in (("x", x), ("codes", codes)):
        table = khop.Features(khop.open("data").nodes[name], "cpu", 100, host="disk")
        assert torch.equal(table[[7, 299]], given[[7, 299]])


@pytest.mark.parametrize("fetch", [[], ["x"]])
def test_batches_are_those_of_a_table_in_memory(fetch):
    x = torch.randn(300, 9)
    loaders = [
        khop.NodeLoader(
            khop.Dataset(random_graph(), {"x": own}),
            range(300),
            [3],
            batch_size=7,
            shuffle=True,
            random_seed=1,
            fetch=fetch,
        )
        for own in (x, on_disk(x, 2000))
    ]
    for stop in (3, None, None):  # the first pass is abandoned
        memory, disk = (
            [(fields(b), b.x.tolist()) for b in itertools.islice(own, stop)] for own in loaders
        )
        assert memory == disk


def test_the_cache_keeps_the_rows_that_are_read_soonest():
    """Rows come three times, two batches apart, so a cache of the latest would never hit."""
    order = [
        first + i
        for block in range(0, 300, 20)
        for first in [block, block + 10] * 3
        for i in range(10)
    ]
    table = on_disk(torch.randn(300, 4), cache=10 * 16)
    data = khop.Dataset(random_graph(), {"x": table})
    assert len(list(khop.NodeLoader(data, order, [0], batch_size=10))) == 90
    assert table.hit_rates()["cache"] == pytest.approx(1 / 3)


def test_rows_that_a_read_passes_over_are_kept_for_the_next_batch():
    """No row is in two batches: one takes even rows, and the next the odd ones between them."""
    order = [
        row
        for block in range(0, 300, 20)
        for row in [*range(block, block + 20, 2), *range(block + 1, block + 19, 2), block + 17]
    ]
    x = torch.randn(300, 4)
    table = on_disk(x, cache=9 * 16)
    data = khop.Dataset(random_graph(), {"x": table})
    for batch in khop.NodeLoader(data, order, [0], batch_size=10):
        assert torch.equal(batch.x, x[batch.n_id])
    assert table.hit_rates()["cache"] == pytest.approx(1 / 2)


def test_a_file_that_has_shrunk_is_an_error_each_time():
    x = torch.randn(3000, 9)
    table = on_disk(x, cache=1000)
    os.truncate("x.npy", 4096)
    for _ in range(2):
        with pytest.raises(OSError, match=r"x\.npy"):
            table[[2999]]
        assert torch.equal(table[[5]], x[[5]])


def test_rows_that_are_in_no_file_are_refused():
    with pytest.raises(ValueError, match="needs x to be the rows of a mapped file"):
        khop.Features(torch.randn(3, 2), "cpu", host="disk")
