"""The cached part of a feature table: one shard, or one on each GPU of an NVLink clique."""

import os
import socket
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist

from khop._base import group
from khop._base.arguments import as_int
from khop._base.engine import C, context, empty
from khop._base.group import Channel

_PIECE_BYTES = 1 << 26


def as_cliques(value: object) -> list[list[int]] | None:
    if value is None:
        return None
    if not isinstance(value, Sequence) or not all(isinstance(v, Sequence) for v in value):
        raise TypeError(f"cliques must be lists of GPU numbers, such as [[0, 1]], not {value!r}")
    cliques = [sorted(as_int(gpu, "a GPU in cliques") for gpu in clique) for clique in value]
    gpus = [gpu for clique in cliques for gpu in clique]
    if len(set(gpus)) < len(gpus):
        raise ValueError(f"cliques names a GPU twice: {value}")
    return cliques


def clique_of(
    gpu: int, gpus: list[int], links: list[list[C.GpuLink]], given: list[list[int]] | None
) -> list[int]:
    """Those of `gpus` that share a cache with `gpu`."""
    cliques = C.find_cliques(links, gpus) if given is None else given
    members = [g for g in next((c for c in cliques if gpu in c), [gpu]) if g in gpus]
    for peer in members:
        if peer != gpu and not links[gpu][peer].peer_access:
            raise ValueError(f"cliques joins GPUs {gpu} and {peer}, which cannot read each other")
    return members


def _gather_from_ranks(numbers: list[int]) -> list[list[int]]:
    """Not in the main group, which may have a back end for only one kind of device."""
    everyone = Channel().from_all(
        torch.tensor([numbers], device="cpu"), "the other ranks to shard a table"
    )
    return everyone.tolist()


def _machine(gpus: int) -> int:
    """Equal for ranks that are on one machine and number its GPUs alike."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # torch 2.4 gives no UUIDs
    names = [
        str(getattr(torch.cuda.get_device_properties(g), "uuid", visible)) for g in range(gpus)
    ]
    return zlib.crc32(f"{socket.gethostname()} {names}".encode())


def _fill(shard: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor) -> None:
    step = _PIECE_BYTES // (rows.shape[1] * rows.itemsize) + 1
    for first in range(0, len(ids), step):
        piece = C.gather(context(), C.Column(C.Table(rows)), ids[first : first + step]).values.rows
        shard[first : first + len(piece)].copy_(piece)


def _shared_shard(gpu: int, rows: torch.Tensor, ids: torch.Tensor) -> C.SharedMemory:
    device = torch.device("cuda", gpu)
    memory = C.SharedMemory.allocate(context(device), len(ids) * rows.shape[1] * rows.itemsize)
    if len(ids):
        _fill(memory.tensor().view(rows.dtype).view(len(ids), -1), rows, ids)
    return memory  # whole for every GPU and process, since `_fill`'s copies block


@dataclass(frozen=True)
class Clique:
    device: torch.device
    gpus: list[int]  # empty for a cache that is this device's alone
    ranks: list[int] | None  # the process that holds each GPU's shard, if not this one

    @staticmethod
    def alone(device: torch.device) -> "Clique":
        return Clique(device, [], None)

    @staticmethod
    def around(device: torch.device, given: list[list[int]] | None) -> "Clique":
        links = C.gpu_topology()
        if not group.is_active():
            gpus = clique_of(device.index, list(range(len(links))), links, given)
            return Clique(device, gpus, None) if len(gpus) > 1 else Clique.alone(device)
        machine = _machine(len(links))
        places = _gather_from_ranks([machine, device.index])
        holder = {gpu: rank for rank, (there, gpu) in enumerate(places) if there == machine}
        holder[device.index] = dist.get_rank()
        gpus = clique_of(device.index, sorted(holder), links, given)
        return Clique(device, gpus, [holder[gpu] for gpu in gpus])

    def fill(
        self, table: C.Table, rows: torch.Tensor, scores: torch.Tensor, capacity: int
    ) -> list[str]:
        """Gives `table` its shards, of `capacity` rows each, and names their tiers."""
        plan = C.plan_cache(scores, capacity, max(len(self.gpus), 1))
        slots, held = plan.slots, plan.rows
        table.slots = slots.to(self.device)
        if table.staged:
            table.host_slots = slots
        if not self.gpus:
            shard = empty(len(held[0]), rows.shape[1], rows.dtype, self.device)
            _fill(shard, rows, held[0])
            table.shards = [shard]
            return ["cache"]
        if self.ranks is None:
            for gpu, ids in zip(self.gpus, held, strict=True):
                if gpu != self.device.index:
                    C.enable_peer_access(context(self.device), gpu)
                _shared_shard(gpu, rows, ids).append_to(table)
        else:
            self._exchange(table, rows, held, self.ranks, zlib.crc32(slots.numpy().data))
        return ["cache" if gpu == self.device.index else "peers" for gpu in self.gpus]

    def _exchange(
        self,
        table: C.Table,
        rows: torch.Tensor,
        held: list[torch.Tensor],
        ranks: list[int],
        plan: int,
    ) -> None:
        """Fills this rank's shard, and opens the others' by CUDA IPC."""
        own = _shared_shard(self.device.index, rows, held[self.gpus.index(self.device.index)])
        offers = _gather_from_ranks([plan, *own.export()])
        for rank, ids in zip(ranks, held, strict=True):
            their_plan, *handle = offers[rank]
            if their_plan != plan:
                raise ValueError(
                    f"rank {rank} would cache other rows; policy='shard' needs the same cache "
                    "size and scores on every rank"
                )
            size = len(ids) * rows.shape[1] * rows.itemsize
            mine = rank == dist.get_rank()
            shard = own if mine else C.SharedMemory.open(context(self.device), handle, size)
            shard.append_to(table)
