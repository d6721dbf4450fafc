import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
import torch

import khop
from khop._base import devices

FORK = multiprocessing.get_context("fork")


def start(target, *args, method=FORK):
    process = method.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def filled(value, size=1000):
    return {"x": np.full(size, value)}


def produce(queue, values):
    for value in values:
        queue.put(filled(value), timeout=60)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "bfloat16", "float8_e5m2", "float64", "complex64"]
)
def test_tensors_of_any_dtype_and_layout_come_back_equal(dtype):
    cube = torch.arange(24).view(2, 3, 4).to(getattr(torch, dtype))
    sent = {
        "cube": cube,
        "turned": cube.permute(2, 0, 1),
        "scalar": cube[1, 1, 1],
        "one of a column": cube[:1, 0, 1],
        "repeated": cube[0, 0, 1].expand(5),
        "empty é": cube[:, :0],
    }
    queue = khop.SampleQueue("1MB")
    queue.put(sent)
    got = queue.get()
    assert list(got) == list(sent)
    for name, value in sent.items():
        assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape)
        assert got[name].tolist() == value.tolist()


def test_room_returns_when_the_last_tensor_dies():
    queue = khop.SampleQueue(10_000)
    queue.put(filled(1))
    view = queue.get()["x"][5:]
    address = view.data_ptr()
    with pytest.raises(TimeoutError, match="held by consumers: 1 .*clone"):
        queue.put(filled(2), timeout=0.01)
    assert (view == 1).all()
    del view
    queue.put(filled(2), timeout=0)
    assert queue.get()["x"][5:].data_ptr() == address


def test_a_kept_record_neither_blocks_later_ones_nor_dies_with_the_queue():
    queue = khop.SampleQueue(20_000)
    queue.put(filled(-1))
    kept = queue.get()["x"]
    for value in range(10):
        queue.put(filled(value), timeout=0)
        assert (queue.get(timeout=0)["x"] == value).all()
    del queue
    assert (kept == -1).all()


def test_a_consumer_that_holds_everything_is_told_so(monkeypatch):
    monkeypatch.setattr("khop._base.queue.DEADLOCK_SECONDS", 0.2)
    queue = khop.SampleQueue(20_000)
    producer = start(produce, queue, range(3))
    kept = [queue.get(), queue.get()]
    with pytest.raises(TimeoutError, match="held by consumers: 2"):
        queue.get()
    kept.clear()
    assert queue.get()["x"][0] == 2
    producer.join()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_records_arrive_in_order_and_a_clean_exit_is_no_error(method):
    before = set(os.listdir("/dev/shm"))
    queue = khop.SampleQueue(30_000)
    producer = start(produce, queue, range(50), method=multiprocessing.get_context(method))
    assert [int(queue.get(timeout=60)["x"][-1]) for _ in range(50)] == list(range(50))
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "khop" in name]
    producer.join()
    with pytest.raises(TimeoutError, match="for a record"):
        queue.get(timeout=0.3)


def test_each_record_reaches_exactly_one_of_many_consumers():
    queue, answers = khop.SampleQueue(50_000), khop.SampleQueue("1MB")

    def consume():
        answers.put({"seen": [int(queue.get(timeout=60)["x"][-1]) for _ in range(150)]})

    processes = [start(produce, queue, range(first, 300, 3)) for first in range(3)]
    processes += [start(consume), start(consume)]
    seen = torch.cat([answers.get(timeout=60)["seen"] for _ in range(2)])
    assert sorted(seen.tolist()) == list(range(300))
    for process in processes:
        process.join()


@pytest.mark.parametrize("records", [1, 5, 40])
def test_a_killed_producer_gives_an_error_and_no_torn_record(records):
    queue = khop.SampleQueue("4MB")

    def flood():
        for value in range(10**9):
            queue.put(filled(value, 100_000))

    def read(values):
        for value in values:
            assert (queue.get(timeout=60)["x"].numpy() == value).all()

    producer = start(flood)
    read(range(records))
    producer.kill()  # and not reaped
    with pytest.raises(RuntimeError, match="died"):
        read(range(records, 10**9))
    producer.join()


def test_a_killed_consumer_gives_a_waiting_producer_an_error():
    queue = khop.SampleQueue(10_000)
    queue.put(filled(0))
    consumer = start(lambda: (queue.get(), os.kill(os.getpid(), signal.SIGKILL)))
    with pytest.raises(RuntimeError, match=f"process {consumer.pid} died"):
        queue.put(filled(1), timeout=60)
    consumer.join()


def test_a_process_killed_before_its_first_put_is_missed():
    queue = khop.SampleQueue(10_000)
    producer = start(lambda _: os.kill(os.getpid(), signal.SIGKILL), queue)
    with pytest.raises(RuntimeError, match="died"):
        queue.get(timeout=60)
    producer.join()


def test_a_consumer_that_exits_gives_back_what_it_held():
    queue, kept = khop.SampleQueue(10_000), []
    queue.put(filled(0))
    consumer = start(lambda: kept.append(queue.get()))
    queue.put(filled(1), timeout=60)
    assert queue.get()["x"][0] == 1
    consumer.join()


def test_a_forked_child_does_not_release_its_parents_record():
    queue = khop.SampleQueue(10_000)
    queue.put(filled(0))
    kept = [queue.get()]
    start(kept.clear).join()
    with pytest.raises(TimeoutError):
        queue.put(filled(1), timeout=0.2)


def test_ctrl_c_ends_a_wait():
    queue = khop.SampleQueue(1000)

    def interrupt():
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            queue.get(timeout=60)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda _: khop.SampleQueue(0), ValueError, "capacity is 0"),
        (lambda _: khop.SampleQueue("lots"), ValueError, "a size such as"),
        (lambda _: khop.SampleQueue("9000TB"), MemoryError, "available"),
        (lambda _: khop.SampleQueue(2**63 - 1), MemoryError, "available"),
        (lambda queue: queue.put(filled(0)), ValueError, "capacity is 1024"),
        (lambda queue: queue.put([1]), TypeError, "dict of tensors"),
        (lambda queue: queue.put({1: [1]}), TypeError, "named by text"),
        (lambda queue: queue.put({"x": "text"}), TypeError, "array of numbers"),
        (lambda queue: queue.put({"x": torch.eye(2).to_sparse()}), TypeError, "dense"),
        (lambda queue: queue.get(timeout=-1), ValueError, "at least 0"),
        (lambda queue: queue.get(timeout=float("nan")), ValueError, "at least 0"),
        (lambda queue: queue.get(timeout="1"), TypeError, "seconds"),
    ],
)
def test_bad_input_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call(khop.SampleQueue(1024))


@pytest.mark.parametrize(("dtype", "shape"), [("int64", [2]), ("load", [8])])
def test_a_description_that_does_not_fit_its_bytes_is_refused(dtype, shape):
    queue = khop.SampleQueue(1024)
    queue._native.put([khop._C.NamedTensor("x", dtype, shape, torch.zeros(8).byte())], 0)
    with pytest.raises(RuntimeError, match="damaged"):
        queue.get()


@pytest.mark.skipif(not devices.problem(), reason="there is a GPU")
def test_only_the_consumer_of_a_pinned_queue_needs_a_gpu():
    queue = khop.SampleQueue("1MB", pin_memory=True)
    queue.put(filled(3))
    with pytest.raises(RuntimeError, match="cannot use cuda"):
        queue.get()


@pytest.mark.gpu
@pytest.mark.skipif(bool(devices.problem()), reason=devices.problem())
def test_a_pinned_queue_gives_pinned_tensors():
    queue = khop.SampleQueue("1MB", pin_memory=True)
    queue.put(filled(3))
    x = queue.get()["x"]
    assert x.is_pinned()
    assert (x.cuda(non_blocking=True) == 3).all()
