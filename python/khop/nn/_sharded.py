"""A learned vector for each node, with each row and its optimiser state on one rank."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from msgspec import Struct

from khop._base import devices
from khop._base.arguments import as_int, as_number, as_path, as_random_seed, as_tensor, is_dense
from khop._base.devices import Device
from khop._base.engine import C, context
from khop._base.files import map_tensor, write_pieces
from khop._base.folders import replacing_folder
from khop._base.group import Channel
from khop._base.records import Count, Format, convert, explaining
from khop.nn._embedding import Adam

EMBEDDING = Format("khop-embedding", 1, "embedding.json", "embedding", r"embedding\.json|rows\.npy")
_VALUES_AT_ONCE = 1 << 22
_SPREAD = 0.1


class _Saved(Struct):
    num_nodes: Count
    channels: Count
    steps: Count


class ShardedEmbedding(torch.nn.Module):
    """An embedding table that is too large to copy to every rank. It trains itself, with Adam.

    Row i and its optimiser state live on rank i modulo the number of ranks. The module has no
    parameters, so DDP and other optimisers leave it alone, and `to` does not move it. Making it,
    calling it, `step`, `save` and `load` are collectives.

    Args:
        num_nodes: How many rows it has.
        channels: Their width.
        lr: Adam's learning rate.
        device: Where this rank keeps its rows: "cpu", or its GPU.
        random_seed: Fixes the first rows. None takes one from rank 0's generator.

    Examples:
        >>> table = khop.nn.ShardedEmbedding(1000, 64)
        >>> table(torch.tensor([3, 7])).square().sum().backward()
        >>> table.step()
    """

    def __init__(
        self,
        num_nodes: int,
        channels: int,
        *,
        lr: float = 0.01,
        device: Device = "cpu",
        random_seed: int | None = 0,
    ) -> None:
        super().__init__()
        self.num_nodes, self.channels = (
            as_int(num_nodes, "num_nodes"),
            as_int(channels, "channels", least=1),
        )
        rate, own = as_number(lr, "lr", least=0), as_random_seed(random_seed).to_bytes(8, "little")
        target, self._channel = devices.usable_device(device), Channel()
        seed = int.from_bytes(self._channel.first_ranks(own, "rank 0's random seed"), "little")
        count = len(range(self._channel.rank, self.num_nodes, self._channel.ranks))
        if count * self.channels * 4 > C.memory_limit() and target.type == "cpu":
            shape = f"{count:,} rows of {self.channels:,}"
            raise MemoryError(f"num_nodes and channels give each rank {shape}, which do not fit")
        self._rows = torch.empty(count, self.channels, device=target)
        generator = torch.Generator().manual_seed(seed)
        for nodes, own_rows in self._pieces():  # every rank draws all, and keeps its own
            drawn = torch.randn(len(nodes), self.channels, generator=generator, device="cpu")
            self._rows[own_rows] = _SPREAD * drawn[self._own_in(nodes)]
        self._optimizer = Adam([self._rows], lr=rate)
        self._read: list[tuple[torch.Tensor, list[int], torch.Tensor]] = []

    def _pieces(self) -> Iterator[tuple[range, slice]]:
        """Runs of nodes, each with this rank's rows among them."""
        step, (rank, ranks) = (
            _VALUES_AT_ONCE // self.channels + 1,
            (self._channel.rank, self._channel.ranks),
        )
        for first in range(0, self.num_nodes, step):
            nodes = range(first, min(first + step, self.num_nodes))
            yield (
                nodes,
                slice(*(math.ceil((end - rank) / ranks) for end in (nodes.start, nodes.stop))),
            )

    def _own_in(self, nodes: range, rank: int | None = None) -> slice:
        rank = self._channel.rank if rank is None else rank
        return slice((rank - nodes.start) % self._channel.ranks, None, self._channel.ranks)

    def _send(
        self, rows: torch.Tensor, counts: list[int], what: str
    ) -> tuple[torch.Tensor, list[int]]:
        """Each rank gets its run of the rows. Returns those that they sent, and their numbers."""
        size = rows.shape[1:].numel() * rows.itemsize
        sent = (
            rows.detach().cpu().contiguous().view(-1).view(torch.uint8)
            if len(rows)
            else torch.empty(0, dtype=torch.uint8, device="cpu")
        )
        got, sizes = self._channel.exchange(sent, [count * size for count in counts], what)
        got = (
            got.view(rows.dtype).view(-1, *rows.shape[1:]) if len(got) else rows[:0].detach().cpu()
        )
        return got, [own // size for own in sizes]

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The rows of a vector of ids, on the device of `ids`. Each rank passes its own."""
        if not is_dense(ids) or ids.dim() != 1 or ids.dtype not in (torch.int32, torch.int64):
            raise TypeError("ids must be a vector of integers, as a tensor")
        nodes = as_tensor(ids, "ids").cpu().long().contiguous()
        C.check_row_ids(context(), "ids", nodes, self.num_nodes)
        ranks = self._channel.ranks
        keys, places = (nodes % ranks * self.num_nodes + nodes).unique(return_inverse=True)
        counts = (keys // max(self.num_nodes, 1)).bincount(minlength=ranks).tolist()
        asked, sizes = self._send(
            keys % max(self.num_nodes, 1) // ranks, counts, "ids of embeddings"
        )
        asked = asked.to(self._rows.device)
        rows = self._send(self._rows[asked], sizes, "embeddings")[0].to(ids.device)
        if torch.is_grad_enabled():
            self._read.append((rows.requires_grad_(), counts, asked))
        return rows.index_select(0, places.to(ids.device))

    @torch.no_grad()
    def step(self) -> None:
        """Updates the rows that were read since the last step, by the ranks' mean gradient."""
        read, self._read, indices, values = self._read, [], [], []
        for rows, counts, asked in read:
            grad = torch.zeros_like(rows) if rows.grad is None else rows.grad
            values.append(self._send(grad, counts, "gradients of embeddings")[0])
            indices.append(asked)
        if read:
            mean = torch.cat(values).to(self._rows.device) / self._channel.ranks
            self._rows.grad = torch.sparse_coo_tensor(
                torch.cat(indices)[None], mean, self._rows.shape, check_invariants=False
            )
            self._optimizer.step()
            self._rows.grad = None

    def _state(self) -> dict[str, torch.Tensor]:
        state: dict[str, torch.Tensor] = self._optimizer.state[self._rows]
        if not state:
            moments = {name: torch.zeros_like(self._rows) for name in ("exp_avg", "exp_avg_sq")}
            state.update(step=torch.tensor(0.0, device="cpu"), **moments)
        return state

    def _tables(self) -> list[torch.Tensor]:
        return [self._rows, self._state()["exp_avg"], self._state()["exp_avg_sq"]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Rank 0 writes a folder with all rows and their optimiser state, in one step."""
        path, (rank, ranks) = as_path(path, "path"), (self._channel.rank, self._channel.ranks)

        def pieces() -> Iterator[torch.Tensor]:
            for nodes, own in self._pieces():
                rows = torch.stack([table[own] for table in self._tables()], dim=1)
                got, sizes = self._send(rows, [len(rows)] + [0] * (ranks - 1), "embeddings to save")
                whole = torch.empty_like(got)
                for other, part in enumerate(got.split(sizes) if rank == 0 else ()):
                    whole[self._own_in(nodes, other)] = part
                yield whole

        rows, shape = pieces(), (self.num_nodes, 3, self.channels)
        with self._on_first_rank(path, rows):
            if rank == 0:
                with replacing_folder(path, EMBEDDING) as folder:
                    write_pieces(folder / "rows.npy", torch.float32, shape, rows)
                    EMBEDDING.write(
                        folder, _Saved(self.num_nodes, self.channels, int(self._state()["step"]))
                    )

    def load(self, path: str | os.PathLike[str]) -> None:
        """Takes up what any number of ranks have saved. Only rank 0 reads the folder."""
        path, ranks = as_path(path, "path"), self._channel.ranks
        stored, steps = torch.empty(0, 3, self.channels, device="cpu"), 0
        with self._on_first_rank(path, iter(())), explaining(path, EMBEDDING.file):
            if self._channel.rank == 0:
                EMBEDDING.verify(path)
                saved = convert(EMBEDDING.load(path), _Saved, EMBEDDING.file)
                if (shape := (saved.num_nodes, saved.channels)) != (self.num_nodes, self.channels):
                    raise ValueError(
                        f"it has the shape {shape}, not {self.num_nodes, self.channels}"
                    )
                stored, steps = (
                    map_tensor(path / "rows.npy", torch.float32, (shape[0], 3, shape[1])),
                    saved.steps,
                )
        self._state()["step"].fill_(self._channel.each(steps, "the saved embedding")[0])
        for nodes, own in self._pieces():
            parts = [
                stored[nodes.start : nodes.stop][self._own_in(nodes, other)]
                for other in range(ranks)
            ]
            got = self._send(torch.cat(parts), [*map(len, parts)], "saved embeddings")[0]
            for table, rows in zip(self._tables(), got.unbind(1), strict=True):
                table[own] = rows
        self._read = []

    @contextlib.contextmanager
    def _on_first_rank(self, path: Path, exchanges: Iterator[object]) -> Iterator[None]:
        """If rank 0 fails, it still takes part in the `exchanges`, and then all ranks raise."""
        has_failed = True
        try:
            yield
            has_failed = False
        finally:
            for _ in exchanges:
                pass
            has_failed = self._channel.any(has_failed, f"rank 0 to be done with {path}")
        if has_failed:
            raise OSError(f"rank 0 could not use {path}")
