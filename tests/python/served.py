"""What the tests of serving share: small runs of each kind, and a real server."""

import contextlib
import http.client
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import khop

SMALL = {"hidden": 8, "epochs": 1}
COUNT = 60


def people(ids):
    ids = np.asarray(ids)
    kinds = np.array(["a", "b", "c"])[ids % 3]
    return pd.DataFrame(
        {"id": [f"p{i}" for i in ids], "age": ids * 7 % 31, "kind": kinds, "born": ids}
    )


def links(count, nodes=COUNT, seed=0):
    ends = np.random.default_rng(seed).integers(nodes, size=(2, count))
    table = pd.DataFrame({"source": ends[0], "target": ends[1]}).map("p{}".format)
    return table.assign(
        at=np.arange(count) + 1000 * seed,
        size=ends.sum(0) % 5,
        rel=np.array(["r", "s"])[ends[0] % 2],
    )


NODES = {"nodes": people(range(COUNT)), "label": "kind", "feature_columns": ["age"]}
KINDS = {
    "residual": (NODES, {}),
    "three layers": (NODES, {"fanouts": [3, 3, 3], "model": "attention"}),
    "gcn": (NODES, {"model": "gcn"}),
    "sage": (NODES | {"undirected": True}, {"model": "sage"}),
    "learned": (NODES | {"feature_columns": []}, {}),
    "edge features": (NODES | {"edge_features": ["size"]}, {}),
    "typed": (NODES | {"relation": "rel", "undirected": True}, {"model": "rgcn"}),
    "timed nodes": (NODES | {"node_time": "born", "time": "at"}, {"split_by": "time"}),
    "links": ({}, {}),
    "timed links": ({"time": "at"}, {}),
    "triples": ({"relation": "rel"}, {}),
    "edge labels": ({"time": "at", "edge_label": "rel"}, {}),
    "examples": (
        {"time": "at"},
        {"examples": people(range(COUNT)), "id": "id", "time": "born", "label": "kind"},
    ),
}


def train(kind, **more):
    """Writes the folders data and run."""
    importing, training = KINDS[kind]
    khop.import_tables("data", links(150 if "nodes" in importing else 600), **importing)
    khop.fit("data", "run", **SMALL | training | more)


def assert_same(found, expected):
    found, expected = pd.DataFrame(found), pd.DataFrame(expected)
    assert list(found) == list(expected)
    for name, column in expected.items():
        wanted = column.tolist()
        assert found[name].tolist() == (
            pytest.approx(wanted, abs=2e-5) if column.dtype.kind == "f" else wanted
        )


class Server:
    def __init__(self, *flags, env=(), command=(sys.executable, "-m", "khop.cli")):
        arguments = [*command, "serve", "run", "--port", "0", *flags]
        self.process = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, text=True, env=os.environ | dict(env)
        )
        self.port = int(self.process.stdout.readline().rpartition(":")[2])

    def call(self, path, body=None, headers=()):
        """The status, and the reply."""
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        ) as link:
            given = {"Content-Type": "application/json", **dict(headers)}
            link.request(
                "GET" if body is None else "POST", path, data, {k: v for k, v in given.items() if v}
            )
            reply = link.getresponse()
            is_json = reply.getheader("Content-Type") == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
