import itertools
import multiprocessing
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import khop
from support import typed_data


def plain_data(width=8):
    graph = khop.Graph.from_edges(torch.randint(200, (2, 2000)), 200)
    sparse = torch.eye(200).to_sparse()
    nodes = {"x": torch.randn(200, width), "y": torch.arange(200), "words": sparse}
    return khop.Dataset(graph, nodes, {"w": torch.rand(2000)})


def loader(data=None, **options):
    options = {"batch_size": 20, "shuffle": True, "random_seed": 1, **options}
    return khop.NodeLoader(data or plain_data(), torch.arange(200), [3, 3], **options)


def assert_same(got, expected, fields):
    assert len(got) == len(expected) > 0
    for (one, other), field in itertools.product(zip(got, expected, strict=True), fields):
        torch.testing.assert_close(getattr(one, field), getattr(other, field), rtol=0, atol=0)


def mapping_of(tensor):
    """The entry of /proc/self/smaps that holds the tensor."""
    for entry in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
        first, last = (int(end, 16) for end in entry.split()[0].split("-"))
        if first <= tensor.data_ptr() < last:
            return entry
    return ""


@pytest.mark.parametrize("fetch", [None, []])
def test_kept_batches_equal_those_made_without_workers(fetch):
    data = plain_data(width=1000)
    ours, plain = (loader(data, fetch=fetch, batch_size=5, num_workers=n) for n in (3, 0))
    for _ in range(2):
        got, expected = list(ours), list(plain)
        fields = ["n_id", "edge_index", "e_id", "input_id", "batch_size", "x", "y", "w", "words"]
        assert_same(got, expected, fields)
    model = khop.nn.GCN(1000, 4, 2, num_layers=2).eval()
    assert torch.equal(model(got[0]), model(expected[0]))


def test_typed_timed_link_batches_equal_those_made_without_workers():
    data, relation = typed_data(), ("author", "writes", "paper")
    pairs, times = {relation: torch.randint(25, (2, 30))}, {relation: torch.randint(10, (30,))}
    options = {"batch_size": 8, "seed_time": times, "random_seed": 2}
    got, expected = (
        list(khop.LinkLoader(data, pairs, [2, 2], num_workers=n, **options)) for n in (2, 0)
    )
    assert_same(got, expected, ["n_id", "edge_index", "batch", "pairs", "labels", "x"])
    degrees = [batches[1].blocks[0][relation].eligible_degrees() for batches in (got, expected)]
    assert torch.equal(*degrees)


def test_a_transform_may_change_the_batch_or_return_containers():
    def change(batch):
        batch.x, batch.made_by, batch.layers = batch.x * 2, os.getpid(), len(batch.blocks)
        return {"batch": batch, "more": [batch.y.sum(), (batch.n_id, "text")]}

    data = plain_data()
    results = loader(data, transform=change, num_workers=2)
    for result, plain in zip(results, loader(data), strict=True):
        batch, (total, (n_id, text)) = result["batch"], result["more"]
        assert torch.equal(batch.nodes["x"], plain.x * 2)
        assert torch.equal(batch.blocks[0].edge_index, plain.blocks[0].edge_index)
        assert (total, text, batch.layers) == (plain.y.sum(), "text", 2)
        assert n_id is batch.n_id
        assert batch.made_by != os.getpid()


def test_tensors_stay_in_the_queue_and_a_kept_one_keeps_only_its_own_pages():
    large = loader(transform=lambda batch: (batch.y, torch.ones(1 << 20)), num_workers=1)
    kept = [y for y, _ in large]
    entry = mapping_of(kept[-1])
    assert "khop-queue" in entry
    assert int(re.findall(r"Rss:\s*(\d+)", entry)[0]) < 2048
    assert sorted(torch.cat([y[:20] for y in kept]).tolist()) == list(range(200))


def test_results_may_outgrow_their_queue():
    sizes = (10 * 4**power for power in itertools.count())
    results = loader(transform=lambda _: torch.arange(next(sizes)), num_workers=1)
    assert [int(result[-1]) + 1 for result in results] == [10 * 4**power for power in range(10)]


def test_random_transforms_follow_the_step_and_not_the_worker():
    one, three = (loader(transform=lambda _: torch.rand(()).item(), num_workers=n) for n in (1, 3))
    first = list(one)
    assert first == list(three)
    state = one.state_dict()
    second = list(one)
    assert len({*first, *second}) == 20
    three.load_state_dict({**state, "step": 4})
    assert list(three) == second[4:]


def unpicklable_error(_):
    class LocalError(Exception):
        pass

    raise LocalError("odd")


@pytest.mark.parametrize(
    ("action", "error", "text"),
    [
        (lambda _: 1 / 0, ZeroDivisionError, "division"),
        (unpicklable_error, RuntimeError, "LocalError: odd"),
        (lambda _: torch.ones(1, requires_grad=True), ValueError, "requires grad"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "killed by signal 9"),
        (lambda _: os._exit(3), RuntimeError, "status 3"),
    ],
)
def test_a_workers_failure_is_raised_in_the_loop(action, error, text):
    failing = loader(transform=lambda b: action(b) if 77 in b.input_id else b, num_workers=2)
    with pytest.raises(error, match=text):
        list(failing)
    assert not multiprocessing.active_children()


def test_an_early_break_leaves_no_process():
    for _ in loader(num_workers=2):
        assert len(multiprocessing.active_children()) == 2
        break
    assert not multiprocessing.active_children()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_trainer(ending):
    ours, theirs = multiprocessing.Pipe()

    def train():
        torch.set_num_threads(1)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        slow = loader(
            shuffle=False, num_workers=2, transform=lambda b: time.sleep(int(b.input_id[0]) * 10)
        )
        train.batches = iter(slow)
        next(train.batches)
        theirs.send([child.pid for child in multiprocessing.active_children()])
        if ending:
            next(train.batches)

    trainer = multiprocessing.get_context("fork").Process(target=train)
    trainer.start()
    assert ours.poll(60)
    workers = ours.recv()
    if ending:
        os.kill(trainer.pid, ending)
    trainer.join()
    deadline = time.monotonic() + 60
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [is_running(pid) for pid in workers] == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_spawned_workers_make_the_same_batches(monkeypatch, method):
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context(method).Process)
    data = plain_data()
    got, expected = (list(loader(data, fetch=["x"], num_workers=n)) for n in (1, 0))
    assert_same(got, expected, ["n_id", "x", "y"])


def test_a_default_timeout_of_sockets_leaves_workers_alone():
    data = plain_data()
    socket.setdefaulttimeout(30)
    try:
        got = list(loader(data, fetch=["x"], num_workers=1))
    finally:
        socket.setdefaulttimeout(None)
    assert_same(got, list(loader(data, fetch=["x"])), ["n_id", "x", "y"])


def test_threads_start_their_workers_one_at_a_time(monkeypatch):
    start, starting, counts = multiprocessing.Process.start, [], []

    def slow_start(process):
        starting.append(process)
        time.sleep(0.1)
        counts.append(len(starting))
        start(process)
        starting.remove(process)

    monkeypatch.setattr(multiprocessing.Process, "start", slow_start)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(list, [loader(num_workers=1) for _ in range(3)]))
    assert counts == [1, 1, 1]
