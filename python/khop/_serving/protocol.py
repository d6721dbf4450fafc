"""The bodies of the Open Inference Protocol, with Triton's extension for binary inputs.

The inputs are "ids", or "source" and "target"; and perhaps "relation" and "time". `top_k` is a
parameter. Each column of the answer is an output, which is always JSON.
"""

import math
import struct
from typing import Any

import msgspec
import numpy as np

from khop._base.arguments import shown
from khop._base.records import Count, decode
from khop._serving.questions import MOST_IDS
from khop._training import Predictions

INPUTS = {
    "ids": "BYTES",
    "source": "BYTES",
    "target": "BYTES",
    "relation": "BYTES",
    "time": "BYTES",
}
_NUMBERS = {"INT32": "<i4", "INT64": "<i8", "UINT32": "<u4", "UINT64": "<u8", "FP64": "<f8"}
_DATATYPES = {"int64": "INT64", "float32": "FP32", "float64": "FP64"}


class _Parameters(msgspec.Struct):
    binary_data_size: Count | None = None


class _Input(msgspec.Struct):
    name: str
    shape: list[Count]
    datatype: str
    data: list[Any] | None = None
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)


class _Output(msgspec.Struct):
    name: str


class Request(msgspec.Struct):
    inputs: list[_Input]
    id: str | None = None
    outputs: list[_Output] = []
    parameters: dict[str, Any] = {}


def read_request(body: bytes, header_length: str | None) -> tuple[Request, tuple[object, ...]]:
    """The request, and the arguments of `Predictor.predict` in order."""
    if header_length is not None and not (header_length.isascii() and header_length.isdecimal()):
        raise ValueError("Inference-Header-Content-Length must be a number")
    start = len(body) if header_length is None else int(header_length[:18])
    request, given = decode(body[:start], Request, "the body"), {}
    for own in request.inputs:
        if own.name not in INPUTS or own.name in given:
            raise ValueError(
                f"the input {own.name!r:.60} is repeated, or is none of {shown(INPUTS)}"
            )
        if own.datatype != "BYTES" and own.datatype not in _NUMBERS:
            raise ValueError(f"{own.name} must be BYTES or one of {shown(_NUMBERS)}")
        if (size := own.parameters.binary_data_size) is None:
            values = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in own.data or ()]
        else:
            values, start = _binary(own, body[start : start + size]), start + size
        if len(own.shape) > 2 or math.prod(own.shape) != len(values):
            raise ValueError(f"{own.name} has {len(values):,} values, which do not fit its shape")
        given[own.name] = values
    if unknown := request.parameters.keys() - {"top_k", "binary_data_output"}:
        raise ValueError(f"there is no parameter {shown(sorted(unknown))}")
    pairs = None
    if "source" in given or "target" in given:
        if len(given.get("source", ())) != len(given.get("target", ())):
            raise ValueError("source and target must have one length")
        pairs = list(zip(given.get("source", ()), given.get("target", ()), strict=True))
    relation, time = (
        v[0] if v and len(v) == 1 else v for v in map(given.get, ("relation", "time"))
    )
    return request, (given.get("ids"), pairs, relation, time, request.parameters.get("top_k"))


def _binary(own: _Input, data: bytes) -> list[Any]:
    if own.datatype in _NUMBERS:
        values: list[Any] = np.frombuffer(data, _NUMBERS[own.datatype]).tolist()
        return values
    values, start = [], 0
    while start < len(data) and len(values) <= MOST_IDS:
        size = struct.unpack("<I", data[start : start + 4].ljust(4, b"\xff"))[0]
        if (start := start + 4 + size) > len(data):
            raise ValueError(f"the binary data of {own.name} stops short")
        values.append(data[start - size : start].decode())
    return values


def reply(request: Request, model: str, columns: Predictions) -> dict[str, object]:
    names = [own.name for own in request.outputs] or list(columns)
    if unknown := [name for name in names if name not in columns]:
        raise ValueError(f"there is no output {shown(unknown)}, only {shown(columns)}")
    outputs = [
        {
            "name": name,
            "datatype": _DATATYPES.get(columns[name].dtype.name, "BYTES"),
            "shape": [len(columns[name])],
            "data": columns[name].tolist(),
        }
        for name in names
    ]
    return {
        "model_name": model,
        **({} if request.id is None else {"id": request.id}),
        "outputs": outputs,
    }
