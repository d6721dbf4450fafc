"""Sampling servers: ranks that hold partitions, and make batches for ranks that only train.

The servers work in rounds, since each batch needs all of them. In a round each says what it has
been asked, and all then go through those kinds of question together, with no seeds where one is
another server's.
"""

import contextlib
import json
import os
import queue
from typing import Any

import torch

from khop._base import group
from khop._base.arguments import as_path
from khop._base.engine import C
from khop._base.links import Message, Servers, Trainers
from khop._data import (
    Dataset,
    PartitionedDataset,
    Place,
    RemoteTable,
    ServedDataset,
    contents_of,
    description,
    open_dataset,
    rows_message,
)
from khop._sampling import NO_IDS, draw_across, hops_message, read_seeds

_LEAST_WAIT, _MOST_WAIT = 0.001, 0.05  # seconds for a question, while others may have one


def connect() -> Dataset:
    """On a trainer: the dataset whose partitions the sampling servers hold.

    A `NodeLoader` on it yields the batches that it would make from the whole dataset, and
    `khop.infer` takes it too.
    """
    if not isinstance(group.other_side, Servers):
        raise ValueError("only a trainer can connect, after khop.distributed.init(servers=N)")
    return ServedDataset(group.other_side)


def serve(path: str | os.PathLike[str]) -> None:
    """On a sampling server: makes the trainers' batches, until all of them have ended.

    Args:
        path: A folder of partitions. The servers share them out, as ranks do in `khop.open`.

    Examples:
        ```
        khop.distributed.init(servers=2)
        if khop.distributed.is_server():
            khop.distributed.serve("parts")
        else:
            train(khop.distributed.connect())
        ```
    """
    path, trainers = as_path(path, "path"), group.other_side
    if not isinstance(trainers, Trainers):
        raise ValueError("only a server can serve, after khop.distributed.init(servers=N)")
    if not isinstance(data := open_dataset(path), PartitionedDataset):
        raise ValueError(f"{path} is a whole dataset, but servers hold partitions")
    channel, wait = data.shared_connection.channel, _LEAST_WAIT
    while True:
        asked = None
        with contextlib.suppress(queue.Empty):
            asked = trainers.asked.get(timeout=wait)
        if isinstance(asked, Exception):
            raise asked
        own = asked and {name: value for name, value in asked[0].about.items() if name != "seed"}
        line = bytearray(json.dumps([own, trainers.have_left]) + "\n", "utf-8")
        told = channel.from_all(torch.frombuffer(line, dtype=torch.uint8), "the other servers")
        lines = told.numpy().tobytes().splitlines()
        kinds, have_left = zip(*map(json.loads, lines), strict=True)
        if all(have_left) and not any(kinds):
            return
        for i, kind in enumerate(kinds):
            if kind and kinds.index(kind) == i:
                is_own = asked is not None and kind == own
                answer = _answer(data, kind, asked[0] if asked and is_own else None)
                if asked and is_own:
                    asked[1].set_result(answer)
        wait = _LEAST_WAIT if any(kinds) else min(1.25 * wait, _MOST_WAIT)


def _answer(data: PartitionedDataset, kind: dict[str, Any], question: Message | None) -> Message:
    contents, link = contents_of(data), data.shared_connection
    if kind["ask"] == "description":
        return description(contents)
    known = {place: table for place, table in contents.tables() if isinstance(table, RemoteTable)}
    tables = {Place(*place): known[Place(*place)] for place in kind["places"]}
    types = len(contents.nodes)
    if kind["ask"] == "rows":
        ids = [question.tensors[0] if question else NO_IDS] * types
        return rows_message([*link.rows(tables, ids, None).values()])
    seeds = read_seeds(question, types) if question else C.Seeds([NO_IDS] * types)
    hops, drawn = draw_across(
        link.graph, contents.structure, C.SampleOptions(*kind["options"]), seeds
    )
    sample, rows = (
        hops_message(hops),
        rows_message([*link.rows(tables, hops.node_ids, drawn).values()]),
    )
    return Message([sample.about, rows.about], [*sample.tensors, *rows.tensors])
