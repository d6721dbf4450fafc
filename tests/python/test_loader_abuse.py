"""Loaders that are abandoned, nested, forked, shared by threads and run for long."""

import itertools
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import khop
import khop.dgl as dgl
from support import fields, random_graph, run_python

X = torch.arange(600.0).view(300, 2)
DATA = khop.Dataset(random_graph(), {"x": X})
PAIRS = torch.arange(120).view(2, 60)
OPTIONS = {"batch_size": 10, "shuffle": True, "random_seed": 3}
KINDS = {
    "nodes": lambda: khop.NodeLoader(DATA, range(60), [4, 3], **OPTIONS),
    "links": lambda: khop.LinkLoader(DATA, PAIRS, [4, 3], **OPTIONS),
    "workers": lambda: khop.NodeLoader(DATA, range(60), [4, 3], num_workers=2, **OPTIONS),
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def read(batches):
    found = []
    for batch in batches:
        assert torch.equal(batch.x, X[batch.n_id])
        found.append(fields(batch))
    return found


def epochs(loader, count):
    return [read(loader) for _ in range(count)]


def test_an_abandoned_pass_changes_no_later_one_and_can_still_be_finished(make):
    expected, loader = epochs(make(), 3), make()
    assert read(itertools.islice(loader, 2)) == expected[0][:2]
    kept = iter(loader)
    begun = read(itertools.islice(kept, 1))
    assert read(loader) == expected[2]
    assert begun + read(kept) == expected[1]


def test_nested_passes_are_successive_epochs(make):
    expected, loader = epochs(make(), 7), make()
    outer, inner = zip(*((read([batch])[0], read(loader)) for batch in loader), strict=True)
    assert [list(outer), *inner] == expected


def test_threads_that_share_a_loader_each_get_an_epoch_of_their_own(make):
    expected, loader = epochs(make(), 12), make()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(read, [loader] * 12)) == sorted(expected)


def test_a_forked_child_goes_on_with_a_pass_and_leaves_the_parents_alone(make):
    expected, loader = epochs(make(), 2), make()
    stream = iter(loader)
    next(stream)

    def go_on():
        assert [read(stream), read(loader)] == [expected[0][1:], expected[1]]

    child = multiprocessing.get_context("fork").Process(target=go_on)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert [read(stream), read(loader)] == [expected[0][1:], expected[1]]


def test_threads_that_share_one_pass_get_each_batch_once(make):
    expected, stream = read(make()), iter(make())
    with ThreadPoolExecutor(4) as pool:
        assert sorted(b for part in pool.map(read, [stream] * 4) for b in part) == sorted(expected)


def test_threads_can_share_a_dgl_loader():
    sampler = dgl.dataloading.NeighborSampler([2])
    graph = dgl.graph(tuple(PAIRS))
    loader = dgl.dataloading.DataLoader(graph, torch.arange(120), sampler, batch_size=7)

    def outputs(_):
        return torch.cat([seeds for _, seeds, _ in loader]).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outputs, range(8))) == [list(range(120))] * 8


LEAKS = """
    import gc, itertools, os, time, torch, khop
    graph = khop.Graph.from_edges(torch.randint(5000, (2, 50_000)), 5000)
    data = khop.Dataset(graph, {{"x": torch.randn(5000, 16)}})
    loader = {loader}

    def level_after(batches):
        while batches > 0:
            for batch in itertools.islice(loader, {per_pass}):  # every pass is abandoned
                batch.blocks[0].in_degrees()
                batches -= 1
        del batch
        gc.collect()
        time.sleep(0.2)  # a joined thread lingers briefly
        status = dict(line.split(":") for line in open("/proc/self/status"))
        kilobytes = sum(int(status[name].split()[0]) for name in ("RssAnon", "RssShmem"))
        return kilobytes, int(status["Threads"]), len(os.listdir("/proc/self/fd"))

    print(*level_after(2000), *level_after(10_000))
"""


@pytest.mark.parametrize(
    ("loader", "per_pass"),
    [
        ("khop.NodeLoader(data, range(5000), [5, 5], batch_size=16, shuffle=True)", 20),
        ("khop.LinkLoader(data, torch.arange(5000).view(2, -1), [5], batch_size=16)", 20),
        ("khop.NodeLoader(data, range(5000), [5], batch_size=4, num_workers=2)", 1000),
    ],
    ids=KINDS,
)
@pytest.mark.slow
def test_ten_thousand_batches_leak_no_memory_threads_or_descriptors(loader, per_pass):
    result = run_python(LEAKS.format(loader=loader, per_pass=per_pass))
    assert result.returncode == 0, result.stderr
    before, after = torch.tensor(list(map(int, result.stdout.split()))).view(2, 3)
    kilobytes, threads, descriptors = (after - before).tolist()
    assert kilobytes < 2000  # 200 bytes a batch
    assert (threads, descriptors) == (0, 0)
