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
def joined_ranks(device: str, servers: int = 0) -> Iterator[torch.device]:
    """Yields this rank's device. Only rank 0 prints, except for errors."""
    if "WORLD_SIZE" not in os.environ and not servers:
        yield usable_device(device)
        return
    own, last = group.init(device, servers=servers), group.Channel()
    with contextlib.redirect_stdout(io.StringIO()) if group.rank() else contextlib.nullcontext():
        yield own
    # Not in the main group: torch keeps references to it, so its threads outlive the interpreter.
    last.any(False, "the other ranks to finish")
    dist.destroy_process_group()
