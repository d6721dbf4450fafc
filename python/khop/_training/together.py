"""What the ranks of a run share: gradients, and the progress from which a run resumes."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist

from khop._base.group import Channel, awaiting

Tensors = dict[str, torch.Tensor]


def sum_gradients(model: torch.nn.Module, channel: Channel) -> None:
    """Unlike DDP it takes sparse gradients on any back end, and parameters that no rank used."""
    if channel.ranks == 1:
        return
    # Every rank runs the same operations, on empty tensors if need be, so these lists agree.
    used = [(weight, weight.grad) for weight in model.parameters() if weight.grad is not None]
    dense = [grad for _, grad in used if not grad.is_sparse]
    flat = torch.cat([grad.flatten() for grad in dense])
    with awaiting("the other ranks' gradients"):
        dist.all_reduce(flat)
    for grad, total in zip(dense, flat.split([grad.numel() for grad in dense]), strict=True):
        grad.copy_(total.view(grad.shape))
    for weight, grad in used:
        if grad.is_sparse:
            own = grad.coalesce().cpu()
            rows, values = (
                channel.from_all(part, "the other ranks' embedding gradients").to(grad.device)
                for part in (own.indices()[0], own.values())
            )
            weight.grad = torch.sparse_coo_tensor(
                rows[None], values, grad.shape, check_invariants=True
            )


class SavedProgress:
    """Rank 0's file beside the run, replaced in one step after each epoch.

    `identity` is all that decides the result. Progress with another identity is ignored.
    """

    def __init__(self, out: Path, identity: Any, channel: Channel) -> None:
        out = out.resolve()
        self._path = out.with_name(f".{out.name}.progress.safetensors")
        self._identity, self._channel = json.loads(json.dumps(identity)), channel

    def load(self) -> tuple[dict[str, Any], Tensors] | None:
        data = b""
        if self._channel.rank == 0 and self._path.exists():
            data = self._path.read_bytes()
            data = data if self._decode(data)[0]["identity"] == self._identity else b""
        data = self._channel.first_ranks(data, "rank 0's saved progress")
        return self._decode(data) if data else None

    def _decode(self, data: bytes) -> tuple[dict[str, Any], Tensors]:
        try:
            tensors = safetensors.torch.load(data)
            return json.loads(tensors.pop("json").numpy().tobytes()), tensors
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ValueError(
                f"{self._path} is damaged ({error}); delete it to start anew"
            ) from error

    def save(self, facts: dict[str, Any], tensors: Tensors) -> None:
        if self._channel.rank > 0:
            return
        text = bytearray(json.dumps({**facts, "identity": self._identity}), "utf-8")
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        draft = self._path.with_suffix(".partial")
        with draft.open("wb") as file:
            file.write(
                safetensors.torch.save(
                    {**stored, "json": torch.frombuffer(text, dtype=torch.uint8)}
                )
            )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)

    def discard(self) -> None:
        if self._channel.rank == 0:
            self._path.unlink(missing_ok=True)
