"""Seeded damage to bytes and to JSON documents, and the loop that feeds it to a fuzz target."""

import copy
import json
import math
import os
import random
import time
from collections import Counter

from khop._base import checksums

SECONDS = float(os.environ.get("KHOP_FUZZ_SECONDS", 0))

NUMBERS = [0, 1, 2, 3, -1, -2, 255, 10**5, 2**31 - 1, 2**31, 2**63 - 1, 2**63, 2**64, 10**400]
OTHERS = [None, True, False, 0.5, 2.0, math.nan, math.inf, [], {}, [[]], [None], {"": 0}]
TEXTS = ["", ".", "..", "x", "1", "\0", "\ud800", "a" * 300, "qint8", "complex32", "bool", "int4"]
PIECES = [*(bytes([c]) for c in b"\0\n \"'(),-.09:=L[\\]{}\xff"), b"9" * 30, b"[" * 2000]


def fuzz(target, runs):
    """Calls `target(rng)` with `runs` seeds, and then with more for KHOP_FUZZ_SECONDS.

    It returns whether its input was admitted, and raises if a promise was broken.
    """
    outcomes, end = Counter(), time.monotonic() + SECONDS
    while (seed := outcomes.total()) < runs or time.monotonic() < end:
        try:
            outcomes[target(random.Random(seed))] += 1
        except Exception as error:
            raise AssertionError(f"with the seed {seed}: {error!r:.500}") from error
    print(f"\n{target.__qualname__.split('.')[0]}: {seed} inputs, {outcomes[True]} admitted")
    assert set(outcomes) == {True, False}, "the target misses the checks, or the code behind them"


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, kind = rng.randrange(len(data) + 1), rng.randrange(8)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            del data[at : at + rng.randint(1, 8)]
        elif kind < 5 or at == len(data):
            data[at : at + rng.randrange(2)] = rng.choice(PIECES)
        else:
            data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def places(value):
    """Each list or dict within a document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged_document(rng, document):
    """A copy in which one entry is gone, repeated, renamed or has another value."""
    document = copy.deepcopy(document)
    everywhere = list(places(document))
    (parent, key), kind = rng.choice(everywhere), rng.randrange(8)
    if kind == 0:
        del parent[key]
    elif kind == 1 and isinstance(parent, list):
        parent.append(parent[key])
    elif kind == 1:
        parent[key + "x"] = parent.pop(key)
    elif kind < 4:  # what would fit in another place
        alike = [other[k] for other, k in everywhere if type(other[k]) is type(parent[key])]
        parent[key] = copy.deepcopy(rng.choice(alike))
    elif kind < 6:
        parent[key] = rng.choice(TEXTS if isinstance(parent[key], str) else NUMBERS)
    else:
        parent[key] = rng.choice([*OTHERS, 1, "x"])
    return document


def damaged_json(rng, data):
    if rng.randrange(4) == 0:
        return damaged_bytes(rng, json.dumps(json.loads(data)).encode())
    return json.dumps(damaged_document(rng, json.loads(data))).encode()


def resealed(data):
    """A stored JSON file whose checksum fits again, so that the checks behind it are reached."""
    return checksums.sealed(data) or data
