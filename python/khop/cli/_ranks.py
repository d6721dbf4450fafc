"""Running a command under torchrun."""

import contextlib
import io
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

from khop._base import group
from khop._base.devices import usable_device


@contextlib.contextmanager
def joined_ranks(device: str) -> Iterator[torch.device]:
    """Yields this rank's device. Only rank 0 prints, except for errors."""
    if "WORLD_SIZE" not in os.environ:
        yield usable_device(device)
        return
    own = group.init(device)
    with contextlib.redirect_stdout(io.StringIO()) if group.rank() else contextlib.nullcontext():
        yield own
    with group.awaiting("the other ranks to finish"):
        dist.all_reduce(torch.zeros(1))
    dist.destroy_process_group()
