import itertools
import json
import os

import pytest
import scipy.sparse
import torch

import khop
from support import fields, random_graph, run_python, star


def loader(seeds=range(100), **options):
    data = khop.Dataset(random_graph(), {"x": torch.arange(600.0).view(300, 2)})
    return khop.NodeLoader(data, seeds, [4, 3], **{"batch_size": 16, "random_seed": 3, **options})


def test_batches_keep_input_order_and_are_the_same_at_any_thread_count(set_threads):
    graph, seeds, epochs = random_graph(20_000, 100_000), torch.randperm(20_000)[:10_000], []
    for threads in (1, 2, 4):
        set_threads(threads)
        batches = list(khop.NodeLoader(graph, seeds, [3, 3], batch_size=128, random_seed=0))
        assert torch.equal(torch.cat([b.n_id[: b.batch_size] for b in batches]), seeds)
        assert torch.cat([b.input_id for b in batches]).tolist() == [*range(10_000)]
        epochs.append([fields(batch) for batch in batches])
    assert epochs[0] == epochs[1] == epochs[2]


def test_each_epoch_and_each_batch_draws_afresh():
    batches = khop.NodeLoader(star(1000), [0, 0], [5], batch_size=1)
    assert len({tuple(b.e_id.tolist()) for _ in range(2) for b in batches}) == 4


def test_shuffling_visits_every_seed_once_in_a_new_order():
    batches = loader(range(100, 200), shuffle=True)
    orders = [torch.cat([b.input_id for b in batches]).tolist() for _ in range(2)]
    assert sorted(orders[0]) == sorted(orders[1]) == [*range(100)] != orders[0] != orders[1]
    assert all(torch.equal(b.n_id[: b.batch_size], b.input_id + 100) for b in batches)


@pytest.mark.parametrize(
    ("count", "drop_last", "sizes"),
    [(35, False, [16, 16, 3]), (35, True, [16, 16]), (0, False, [])],
)
def test_the_length_is_the_number_of_batches(count, drop_last, sizes):
    batches = loader(range(count), drop_last=drop_last)
    assert [b.batch_size for b in batches] == sizes
    assert len(batches) == len(sizes)


@pytest.mark.parametrize("fetch", [None, []])
def test_columns_of_every_kind_follow_their_nodes_and_edges(kernel_device, fetch):
    nodes = {
        f"{dtype}{shape}": (torch.rand(300, *shape) * 9).to(dtype)
        for dtype in (torch.bool, torch.int16, torch.bfloat16, torch.float32, torch.complex128)
        for shape in [(), (0,), (3,), (67,), (2, 5)]
    }
    nodes |= {"strided": torch.rand(300, 9)[:, 2:5], "column-major": torch.rand(4, 300).T}
    sparse = scipy.sparse.random(300, 40, 0.05, random_state=0)
    data = khop.Dataset(random_graph(), nodes | {"sparse": sparse}, {"w": torch.rand(3000, 2)})
    where = {} if kernel_device.type == "cpu" else {"device": kernel_device}
    for batch in khop.NodeLoader(data, range(40), [4, 3], batch_size=16, fetch=fetch, **where):
        n_id = batch.n_id.cpu()
        for name, column in nodes.items():
            assert torch.equal(batch.nodes[name].cpu(), column[n_id]), name
        assert torch.equal(batch.sparse.cpu().to_dense(), torch.tensor(sparse.toarray())[n_id])
        assert torch.equal(batch.edges["w"].cpu(), data.edges["w"][batch.e_id.cpu()])


def test_a_field_wins_over_a_column_of_its_name():
    batch = next(
        iter(khop.NodeLoader(khop.Dataset(star(2), {"n_id": [7, 8, 9]}), [0], [-1], batch_size=1))
    )
    assert (batch.n_id.tolist(), batch.nodes["n_id"].tolist()) == ([0, 1, 2], [7, 8, 9])


def test_a_trained_column_gets_gradients():
    table = torch.zeros(3, 1, requires_grad=True)
    for batch in khop.NodeLoader(khop.Dataset(star(2), {"x": table}), [0, 1], [-1], batch_size=1):
        batch.x.sum().backward()
    assert table.grad.flatten().tolist() == [1, 2, 1]


def test_large_batches_that_are_kept_are_never_overwritten():
    x = torch.rand(20_000, 400)
    data = khop.Dataset(random_graph(20_000, 200_000), {"x": x})
    batches = khop.NodeLoader(data, range(4000), [8, 8], batch_size=400)
    kept = [(b.n_id, b.x) for b in itertools.islice(batches, 0, None, 3)]
    assert all(torch.equal(rows, x[n_id]) for n_id, rows in kept)


@pytest.mark.parametrize("done", [0, 3, 7, 9])
def test_a_loaded_state_goes_on_with_the_same_batches(done):
    def endless(batches):
        return itertools.chain.from_iterable(itertools.repeat(batches))

    first, second = loader(shuffle=True), loader(shuffle=True, random_seed=99)
    stream = endless(first)
    list(itertools.islice(stream, done))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for ours, theirs in itertools.islice(zip(stream, endless(second), strict=True), 10):
        assert fields(ours) == fields(theirs)


def test_a_state_of_another_loader_is_refused():
    with pytest.raises(ValueError, match="batch_size=8"):
        loader().load_state_dict(loader(batch_size=8).state_dict())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"fetch": ["z"]}, ValueError),
        ({"num_workers_": 2}, TypeError),
        ({"seeds": [300]}, IndexError),
    ],
)
def test_bad_arguments_are_refused_when_the_loader_is_made(options, error):
    with pytest.raises(error, match=next(iter(options))):
        loader(**options)


def test_an_error_in_the_background_surfaces_in_the_loop():
    batches = khop.NodeLoader(star(3), [0] * 10**5, [2**31 - 1], batch_size=10**4, replace=True)
    with pytest.raises(MemoryError):
        list(batches)


def test_an_early_break_stops_the_threads(set_threads):
    set_threads(3)
    batches = loader(batch_size=1)
    list(batches)
    before = len(os.listdir("/proc/self/task"))
    for _ in range(20):
        for _ in batches:
            break
    assert len(os.listdir("/proc/self/task")) <= before + 3  # a joined thread may linger briefly


ENDLESS = """
    import os, signal, threading, torch, khop
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    graph = khop.Graph.from_edges(torch.randint(50_000, (2, 500_000)))
    batches = khop.NodeLoader(graph, torch.arange(50_000).repeat(50), [10] * 3, batch_size=512)
"""


def test_ctrl_c_fork_and_exit_are_clean():
    result = run_python(
        ENDLESS
        + """
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        for _ in batches:
            pass
    except KeyboardInterrupt:
        print("interrupted", flush=True)

    stream = iter(batches)
    next(stream)
    child = os.fork()
    if child:
        assert os.waitpid(child, 0)[1] == 0
    khop.Graph.from_edges(torch.randint(50_000, (2, 500_000)).numpy(), 50_000)
    print(hash(tuple(len(next(stream).n_id) for _ in range(8))), flush=True)
    if not child:
        del stream
        os._exit(0)

    next(stream)  # exit while the threads are at work
    """
    )
    assert result.returncode == 0, result.stderr
    interrupted, child, parent = result.stdout.split()
    assert (interrupted, child) == ("interrupted", parent)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_timings_name_the_slowest_stage_and_part_waiting_from_work(num_workers, monkeypatch):
    now = [0.0]  # a clock that only this test moves
    for module in ("base", "timings"):
        monkeypatch.setattr(f"khop._loader.{module}.perf_counter", lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    for name in ("sample", "gather"):  # a worker times these calls; the engine's threads do not
        call = getattr(khop._C, name)
        monkeypatch.setattr(khop._C, name, lambda *given, call=call: spend(1) or call(*given))
    batches = loader(transform=lambda batch: spend(100), num_workers=num_workers)
    assert (batches.timings.slowest, str(batches.timings)) == (None, "no batches yet")
    for _ in range(2):
        for _ in batches:
            spend(1)
        got = batches.timings
        assert (got.batches, got.waited, got.worked) == (7, 0 if num_workers else 700, 7)
        assert (got.slowest, got.stages["transform"]) == ("transform", 700)
        assert min(got.stages["sample"], got.stages["gather"]) > 0
    assert "for 7 batches; the slowest stage was transform" in str(got)
