"""The rate at which batches move between processes, beside a plain copy and torch's queue."""

import argparse
import statistics
import time
from typing import Any

import numpy as np
import torch
import torch.multiprocessing as mp

import khop

WARM_UP = 4


def typical_batch() -> dict[str, torch.Tensor]:
    return {"x": torch.ones(546_000, 100), "edges": torch.ones(820_000, 3, dtype=torch.int64)}


def produce(queue: Any, count: int, done: Any) -> None:
    torch.set_num_threads(1)
    batch = typical_batch()
    for _ in range(WARM_UP + count):
        if isinstance(queue, khop.SampleQueue):
            queue.put(batch)
        else:  # torch moves a storage to shared memory once, so each batch needs a new one
            queue.put({name: torch.from_numpy(value.numpy()) for name, value in batch.items()})
    done.wait()  # torch's tensors must be received while their producer lives


def queue_seconds(queue: Any, count: int) -> float:
    """Per batch. The consumer reads a value from each page, and so pays for mapping it."""
    done = mp.Event()
    producer = mp.Process(target=produce, args=(queue, count, done), daemon=True)
    producer.start()
    for step in range(WARM_UP + count):
        for value in queue.get(timeout=120).values():
            assert value.view(-1)[:: 4096 // value.itemsize].eq(1).all()
        del value
        if step == WARM_UP - 1:
            began = time.perf_counter()
    seconds = time.perf_counter() - began
    done.set()
    producer.join()
    return seconds / count


def copy_seconds(count: int) -> float:
    """Per batch, with memcpy on one thread into pages that are already mapped."""
    sources = [value.numpy() for value in typical_batch().values()]
    targets = [source.copy() for source in sources]
    began = time.perf_counter()
    for _ in range(count):
        for source, target in zip(sources, targets, strict=True):
            np.copyto(target, source)
    return (time.perf_counter() - began) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    size, count = sum(value.nbytes for value in typical_batch().values()), arguments.batches
    ways = {
        "memcpy": lambda: copy_seconds(count),
        "khop.SampleQueue": lambda: queue_seconds(khop.SampleQueue(3 * (size + 4096)), count),
        "torch.multiprocessing.Queue": lambda: queue_seconds(mp.Queue(2), count),
    }
    rounds = [{name: way() for name, way in ways.items()} for _ in range(arguments.rounds)]
    seconds = {name: statistics.median(taken[name] for taken in rounds) for name in ways}
    print(f"Batches of {size / 1e6:.0f} MB, median of {arguments.rounds} rounds of {count}")
    for name, taken in seconds.items():
        ratio = taken / seconds["khop.SampleQueue"]
        print(f"{name:28} {size / taken / 1e9:6.2f} GB/s; SampleQueue's rate is {ratio:.2f} x this")


if __name__ == "__main__":
    main()
