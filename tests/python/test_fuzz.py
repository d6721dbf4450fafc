"""Damaged input is refused with an error that says where it is, or what comes of it is sound.

The seeds are fixed. With KHOP_FUZZ_SECONDS, each target goes on to further ones for that long.
"""

import contextlib
import decimal
import json
import mmap
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import khop
from damage import NUMBERS, PIECES, damaged_bytes, damaged_document, damaged_json, fuzz, resealed
from khop._base.arguments import as_bytes
from khop._data import contents_of
from khop._importer.relational.plan import read_plan
from khop._importer.spec import read_schema
from khop._loader.sources import transport
from khop._training import checkpoint
from khop._training.goals import NumberGoal
from khop._training.models import build_model
from khop._training.models.inputs import describe_inputs
from khop._training.objectives import Number
from khop._training.settings import Settings
from khop.cli import main
from support import fields, random_graph

pytestmark = pytest.mark.filterwarnings("ignore")

SCHEMA = b"""
[nodes.user]
file = "users.csv"
id = 1
label = "y.npy"
label_kind = "class"
feature_columns = ["age", 3]
[nodes.item]
count = 4
[[edges]]
file = "buys*.csv"
source_type = "user"
target_type = "item"
name = "buys"
reverse = true
"""


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format1", tmp_path / "stored")


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A plain graph with the importer's record, and an untrained run on it."""
    folder = tmp_path_factory.mktemp("imported")
    rows = [f"n{i},{i % 7},{'ab'[i % 2]},{i % 3 + 0.5}" for i in range(20)]
    (folder / "nodes.csv").write_text("\n".join(["id,age,team,pay", *rows]))
    pairs = [f"n{i},n{i * 3 % 20}" for i in range(20)]
    (folder / "edges.csv").write_text("\n".join(["source,target", *pairs]))
    options = {"nodes": folder / "nodes.csv", "label": "pay", "feature_columns": ["age", "team"]}
    data = khop.import_tables(folder / "dataset", edges=folder / "edges.csv", **options)
    contents, goal = contents_of(data), NumberGoal(False, 1, "", Number(1.5, 0.8))
    settings = Settings("nodes", model="residual", hidden=4)
    model = build_model(settings, goal, describe_inputs(contents, settings), contents)
    (folder / "run").mkdir()
    checkpoint.write(folder / "run", folder / "dataset", contents, model)
    return folder


@contextlib.contextmanager
def changed(path, change):
    whole = path.read_bytes()
    path.write_bytes(change(whole))
    try:
        yield
    finally:
        path.write_bytes(whole)


def admitted(action, *named, errors=(ValueError, FileNotFoundError)):
    """Whether `action` ends well. If it does not, its error must mention one of `named`."""
    try:
        action()
    except errors as error:
        if not any(str(name) in str(error) for name in named):
            raise
        return False
    return True


def everything(folder):
    """All that a loader reads from a dataset, as plain values."""
    data = khop.open(folder)
    found = [{name: ids is None or ids.tolist() for name, ids in data.ids.items()}]
    for name, count in data.graph.num_nodes.items():
        (batch,) = khop.NodeLoader(data, {name: torch.arange(count)}, [-1], batch_size=count)
        found.append(fields(batch))
        for key, columns in data.nodes.items():
            for column in columns:
                rows = batch.nodes[column][key]
                rows = rows if rows.layout == torch.strided else rows.values()
                found.append(rows.flatten().view(torch.uint8).tolist())
    return found


@pytest.mark.parametrize("kind", ["dataset", "partitions"])
def test_a_damaged_description_is_refused_or_the_dataset_loads(stored, kind):
    files = sorted((stored / kind).rglob("*.json"))

    def target(rng):
        with changed(rng.choice(files), lambda data: damaged_json(rng, data)):
            return admitted(lambda: everything(stored / kind), stored / kind)

    fuzz(target, 200)


def test_a_damaged_array_header_is_refused_or_means_the_same(stored):
    files, whole = sorted((stored / "dataset").glob("*.npy")), everything(stored / "dataset")

    def same():
        assert everything(stored / "dataset") == whole

    def target(rng):
        path = rng.choice(files)
        with changed(path, lambda data: damaged_bytes(rng, data[:72]) + data[72:]):
            return admitted(same, path.name)

    fuzz(target, 200)


@pytest.mark.parametrize("kind", ["dataset", "partitions"])
def test_damaged_arrays_are_refused_or_the_dataset_loads(stored, kind):
    files = sorted((stored / kind).rglob("*.npy"))
    whole = everything(stored / kind)

    def target(rng):
        path = rng.choice(files)

        def load():
            found = everything(stored / kind)
            assert found == whole or not path.stem.endswith(("rows", "owners"))

        values = np.load(path)
        values[rng.randrange(len(values))] = np.int64(rng.choice(NUMBERS[:11])).astype(values.dtype)
        with changed(path, lambda data: data[: -values.nbytes] + values.tobytes()):
            return admitted(load, stored / kind, "list of ids")

    fuzz(target, 100)


def test_a_damaged_import_record_is_refused_or_described(imported, capsys):
    def change(rng, data):
        manifest = json.loads(data)
        manifest["metadata"] = damaged_document(rng, manifest["metadata"])
        return json.dumps(manifest).encode()

    def target(rng):
        with changed(imported / "dataset" / "manifest.json", lambda data: change(rng, data)):
            status = main(["info", str(imported / "dataset")])
        said = capsys.readouterr().err
        assert status == 0 or "manifest.json" in said or "can't encode" in said
        return status == 0

    fuzz(target, 60)


def test_a_checkpoint_may_spell_a_number_as_a_long_integer(imported):
    def with_mean(data):
        found = json.loads(data)
        found["task"]["objective"]["mean"] = 2**100
        return resealed(json.dumps(found).encode())

    with changed(imported / "run" / "checkpoint.json", with_mean):
        assert set(khop.predict(imported / "run")["prediction"]) == {2.0**100}


def test_a_damaged_checkpoint_is_refused_or_predicts(stored, imported):
    latest = shutil.copytree(Path(__file__).parent / "format3", stored / "latest")
    runs = [stored / "nodes-run", stored / "links-run", imported / "run"]
    runs += [latest / f"{name}-run" for name in ("edges", "ranking", "triples")]

    def predict(run):
        for column in khop.predict(run).values():
            assert column.dtype.kind != "f" or not np.isnan(column).any()

    def target(rng):
        run = rng.choice(runs)
        with changed(run / "checkpoint.json", lambda data: resealed(damaged_json(rng, data))):
            return admitted(lambda: predict(run), run.parent, "the run")

    fuzz(target, 300)


def test_a_damaged_schema_is_refused_or_well_typed(tmp_path):
    def read():
        spec = read_schema(tmp_path / "schema.toml", read_plan)
        for edges in spec.edges:
            assert {edges.source_type, edges.target_type} <= spec.nodes.keys()
            assert edges.file.parent.is_relative_to(tmp_path) or edges.file.is_absolute()
            assert "\0" not in str(edges.file)
        for nodes in spec.nodes.values():
            assert {*map(type, nodes.feature_columns or [])} <= {str, int}

    def target(rng):
        lines = SCHEMA.split(b"\n")
        at = rng.randrange(len(lines))
        value = rng.choice(
            [b'""', b'"\\u0000"', b"[[]]", b"[1.5]", b"{}", b"-1", b"00:00:00", b"1"]
        )
        lines[at] = lines[at].split(b"=")[0] + b"= " + value
        text = b"\n".join(lines) if rng.randrange(2) else damaged_bytes(rng, SCHEMA)
        (tmp_path / "schema.toml").write_bytes(text)
        return admitted(read, "schema.toml")

    fuzz(target, 500)


def test_a_size_is_refused_or_exact():
    units = {"": 1, "b": 1}
    for power, prefix in enumerate("kmgt", 1):
        units |= {f"{prefix}b": 1000**power, f"{prefix}ib": 1024**power}

    def parse(text):
        size, number = as_bytes(text, "cache"), text.lower().strip().rstrip("kmgtib")
        with decimal.localcontext(decimal.Context(prec=200)):
            assert size == int(decimal.Decimal(number) * units[text.lower().strip()[len(number) :]])
        assert size < 2**63

    def target(rng):
        number = f"{rng.randrange(10 ** rng.randint(1, 19))}{rng.choice(['', '.', '.2', '.07'])}"
        text = f"{number}{rng.choice(['', ' '])}{rng.choice([*units]).upper()}".encode()
        text = damaged_bytes(rng, text) if rng.randrange(2) else text
        return admitted(lambda: parse(text.decode("latin-1")), "cache is")

    fuzz(target, 3000)


def test_fanouts_are_refused_or_reach_the_dataset(tmp_path, capsys):
    def target(rng):
        text = damaged_bytes(rng, b"15,10,-1").decode("latin-1")
        command = ["train", str(tmp_path / "absent"), "--out", str(tmp_path / "run")]
        assert main([*command, f"--fanouts={text}"]) == 1
        if "does not exist" not in (said := capsys.readouterr().err):
            assert "fanouts" in said or "fan-out" in said
            return False
        assert all(-1 <= int(part) < 2**31 for part in text.split(","))
        return True

    fuzz(target, 60)


def test_a_damaged_loader_state_is_refused_or_resumes():
    loader = khop.NodeLoader(
        random_graph(20, 60), torch.arange(20), [2], batch_size=8, shuffle=True
    )
    whole = loader.state_dict()

    def resume(state):
        loader.load_state_dict(state)
        assert len(list(loader)) == 3 - state["step"]
        loader.load_state_dict(loader.state_dict())

    def target(rng):
        state = damaged_document(rng, whole)
        return admitted(lambda: resume(state), *whole, errors=(ValueError, TypeError))

    fuzz(target, 200)


def test_a_damaged_record_breaks_the_transport_or_arrives_whole(monkeypatch):
    monkeypatch.setattr(transport, "LOST_SECONDS", 0)
    result = {"a": torch.arange(6).view(2, 3), "b": torch.ones(0, 2), "c": torch.ones(3).byte()}

    def receive(receiver):
        for name, tensor in receiver.receive().items():
            assert tensor.view(torch.uint8).clone().nbytes == result[name].nbytes

    def target(rng):
        ours, theirs = multiprocessing.Pipe()
        sender, receiver = transport.Sender(theirs, []), transport.Receiver(ours, [])
        sender.send(result)
        with ours, theirs, mmap.mmap(sender._queue._native.descriptor, 0) as memory:
            first = len(memory) - sender._queue.capacity
            dtype = memory.find(b"uint8", first)
            word = rng.choice(NUMBERS[:12]).to_bytes(9, "little", signed=True)[:8]
            piece = rng.choice([word, word, rng.choice(PIECES)[:8]])
            at = rng.randrange(first, dtype + 32)
            if rng.randrange(20) == 0:
                at, piece = dtype, rng.choice([b"qint8", b"bits8", b"uint1", b"int32"])
            memory[at : at + len(piece)] = piece
            return admitted(lambda: receive(receiver), "damaged", errors=RuntimeError)

    fuzz(target, 150)
