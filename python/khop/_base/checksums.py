"""CRC-32 checksums, which find damage and tell inputs apart. They are no defence against forgery.

A CRC finds every flipped bit and every burst of up to 32, at the speed of a disk.
"""

import json
import re
import zlib
from pathlib import Path

import torch

_CHUNK_BYTES = 1 << 22
_BLANK = b"00000000"
BLANK_SEAL = {"crc32": _BLANK.decode()}  # the JSON entry in which a file holds its own checksum
_SEAL = re.compile(rb'"crc32": ?"([0-9a-f]{8})"')


def of_file(path: Path, length: int = 2**63) -> str:
    """Of its first `length` bytes."""
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK_BYTES, length - file.tell())):
            total = zlib.crc32(chunk, total)
    return f"{total:08x}"


def continued(checksum: str, more: memoryview) -> str:
    return f"{zlib.crc32(more, int(checksum, 16)):08x}"


def of_values(values: object) -> int:
    """Of what JSON can hold, and of tensors on the CPU among it."""

    def of_tensor(tensor: torch.Tensor) -> int:
        return zlib.crc32(tensor.contiguous().numpy().data)

    return zlib.crc32(json.dumps(values, default=of_tensor).encode())


def sealed(data: bytes) -> bytes:
    """The bytes, with their first `crc32` entry set to the sum that they have while it is 0."""
    seal = _SEAL.search(data)
    if seal is None:
        return b""
    before, after = data[: seal.start(1)], data[seal.end(1) :]
    total = zlib.crc32(after, zlib.crc32(before + _BLANK))
    return b"%b%08x%b" % (before, total, after)


def mismatch(name: str) -> ValueError:
    return ValueError(f"{name} is damaged: it does not match its checksum")
