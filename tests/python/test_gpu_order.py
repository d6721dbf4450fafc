"""Work on a GPU is queued, so each test here gives a wrong result if one wait is missing.

`stall` keeps a real GPU's stream busy. The emulated device puts off all work that it can.
"""

import pytest
import torch

import khop
from conftest import GPU
from khop._data import as_table
from support import random_graph

pytestmark = GPU
DEVICE = torch.device("cuda:0")


def stall():
    torch.cuda._sleep(200_000_000)


def loader_of(x, **options):
    data = khop.Dataset(random_graph(), {"x": x})
    return khop.NodeLoader(data, range(300), [3], **{"batch_size": 100, **options}, device=DEVICE)


def test_a_pass_sees_what_was_queued_before_it_began():
    x = torch.zeros(300, 4, device=DEVICE)
    loader = loader_of(x)
    stall()
    x.fill_(7)
    assert all(batch.x.eq(7).all() for batch in loader)


def test_a_batch_is_whole_on_the_stream_that_takes_it():
    x = torch.rand(300, 4)
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        for batch in loader_of(x):
            assert torch.equal(batch.x.cpu(), x[batch.n_id.cpu()])


def test_a_column_may_be_changed_once_a_pass_has_ended():
    x = torch.ones(300, 4, device=DEVICE)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        batches = list(loader_of(x))
    x.zero_()
    torch.cuda.current_stream().synchronize()
    torch.cuda.synchronize()
    assert all(batch.x.eq(1).all() for batch in batches)


def test_a_table_can_be_read_on_another_stream_than_the_one_that_built_it():
    table = khop.Features(torch.ones(100, 5), DEVICE, cache=1000)
    stall()
    as_table(table, "x").native()
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        assert table[range(100)].eq(1).all()
    torch.cuda.synchronize()
    assert table.hit_rates() == {"cache": 0.5, "peers": 0.0, "host": 0.5}


def test_a_staged_gather_does_not_refill_a_buffer_that_is_still_being_read():
    x = torch.arange(4.0).unsqueeze(1).repeat(1, 1 << 20)  # 8 rows to a buffer
    table, ids = khop.Features(x, DEVICE, host="staged"), torch.arange(30) // 8
    rows = table[ids]
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        again = table[ids.flip(0)][:, -1].flip(0).tolist()
    assert rows[:, -1].tolist() == ids.tolist() == again


def test_a_captured_step_sees_what_was_queued_before_each_call():
    scale = torch.zeros((), device=DEVICE)
    step = khop.capture(lambda batch: batch.x.mean() * scale)
    for number, batch in enumerate(loader_of(torch.ones(300, 4), batch_size=60, pad=True), 1):
        stall()
        scale.fill_(number)
        assert step(batch) == number


def test_a_step_that_is_warming_up_does_not_overtake_its_caller():
    scale, batch = (
        torch.zeros((), device=DEVICE),
        next(iter(loader_of(torch.ones(300, 1), pad=True))),
    )
    seen = []
    step = khop.capture(lambda _: seen.append(float(scale)))
    torch.cuda.synchronize()
    stall()
    scale.fill_(5)
    step(batch)
    assert seen == [5]


def test_uploads_that_are_still_queued_keep_their_own_bytes():
    graph = khop.Graph.from_edges([[1, 2, 3], [0, 0, 0]], time=[1, 2, 3]).to(DEVICE)
    samples = [khop.sample(graph, [0], [1], seed_time=[time]) for time in (2, 3, 4)]
    stall()
    degrees = [drawn.blocks[0].eligible_degrees() for drawn in samples]
    assert [int(found[0]) for found in degrees] == [1, 2, 3]


@pytest.mark.parametrize("rows", [100, 100_000])  # torch locks the first, and khop the second
def test_a_dropped_table_stays_locked_until_its_rows_are_read(rows):
    table = as_table(khop.Features(torch.ones(rows, 5), DEVICE), "x")
    ids = torch.arange(100, device=DEVICE)
    table.gather(ids)
    stall()
    found = table.gather(ids)  # unlike indexing, this waits for nothing
    del table
    torch.zeros(rows, 5, pin_memory=True)  # takes the memory that the table gave back
    assert found.eq(1).all()
