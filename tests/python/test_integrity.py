"""Damage to what khop stores is found, and a folder has one writer at a time."""

import os
import random
import resource
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import khop
from khop._base.group import Channel
from khop._data import verify_stored
from khop._training import loop
from khop._training.together import History, SavedProgress
from khop.cli import main
from support import run_python, star

pytestmark = pytest.mark.usefixtures("scratch_folder")

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format{n}" for n in (1, 2))
QUICK = {"hidden": 4, "fanouts": [2], "epochs": 1}


def flips(path, count):
    """Leaves one bit of the file flipped at a time, at seeded places."""
    whole, rng = path.read_bytes(), random.Random(path.name)
    for bit in rng.sample(range(8 * len(whole)), min(count, 8 * len(whole))):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        yield
    path.write_bytes(whole)


@pytest.mark.parametrize("kind", ["dataset", "partitions", "nodes-run"])
def test_a_flipped_bit_in_any_stored_file_is_found(kind):
    folder = shutil.copytree(FORMAT_2, Path("stored")) / kind
    check = khop.predict if kind == "nodes-run" else verify_stored
    for path in sorted(folder.rglob("*.*")):
        for _ in flips(path, 300 if path.suffix == ".json" else 8):
            with pytest.raises(ValueError, match=path.name):
                check(folder)
    check(folder)


def test_every_flipped_bit_of_a_manifests_head_and_of_a_resume_file_is_found():
    khop.Dataset(star(1)).save("data")
    whole = (path := Path("data/manifest.json")).read_bytes()
    for bit in range(8 * 80):  # its format, its version and its own checksum
        path.write_bytes(
            whole[: bit // 8] + bytes([whole[bit // 8] ^ 1 << bit % 8]) + whole[bit // 8 + 1 :]
        )
        with pytest.raises(ValueError, match="manifest.json"):
            verify_stored(Path("data"))
    progress = SavedProgress(Path("run"), "same", Channel())
    progress.save(History([], 0, {}), {"model/w": torch.ones(2)})
    for _ in flips(Path(".run.progress.safetensors"), 10**6):
        with pytest.raises(ValueError, match="progress.safetensors is damaged"):
            progress.load()
    assert progress.load()[1]["model/w"].tolist() == [1, 1]


def test_the_command_verifies_on_request_and_says_when_there_are_no_checksums(capsys):
    stored = shutil.copytree(FORMAT_2, Path("stored"))
    for name in ("dataset", "partitions", "partitions/part1"):
        assert main(["info", str(stored / name), "--verify"]) == 0
        assert "match their checksums" in capsys.readouterr().out
    for _ in flips(stored / "dataset" / "nodes0-column0-values.npy", 1):
        assert main(["info", "stored/dataset", "--verify"]) == 1
        assert "nodes0-column0-values.npy is damaged" in capsys.readouterr().err
    assert main(["info", str(FORMAT_1 / "dataset"), "--verify"]) == 0
    assert "Not verified: format 1 has no checksums" in capsys.readouterr().out


def test_a_weight_that_is_not_a_number_is_refused():
    path = shutil.copytree(FORMAT_1, Path("stored")) / "nodes-run" / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    name = min(name for name, weight in weights.items() if weight.is_floating_point())
    weights[name].view(-1)[0] = torch.nan
    path.write_bytes(safetensors.torch.save(weights))
    with pytest.raises(ValueError, match=f"NaN or infinite values in '{name}'"):
        khop.predict(path.parent)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_dtype_that_numpy_lacks_opens_whether_or_not_ml_dtypes_named_it(name):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    x = torch.tensor([1.5, -2]).to(getattr(torch, name))
    khop.Dataset(star(1), {"x": x}).save("data")
    path = Path("data/nodes0-column0.npy")
    plain = np.load(path).dtype.str
    assert plain in ("<i2", "|u1")
    for code in (plain, np.dtype(getattr(ml_dtypes, name)).str):
        path.write_bytes(path.read_bytes().replace(plain.encode(), code.encode(), 1))
        assert khop.open("data").nodes["x"].float().tolist() == [1.5, -2]


def test_more_parts_than_a_reader_takes_are_refused_at_once(capsys):
    with pytest.raises(ValueError, match="parts is 65537, but must be at most 65536"):
        khop.distributed.partition(star(3), 65_537, "parts")
    assert main(["partition", "absent", "--parts", "65537", "--out", "parts"]) == 1
    assert "at most 65536" in capsys.readouterr().err
    assert os.listdir() == []


def test_a_second_run_on_one_folder_is_told_that_it_is_in_use(monkeypatch, capsys):
    statuses = []

    def start(*_):
        arguments = ["train", str(FORMAT_1 / "dataset"), "--out", "run"]
        second = threading.Thread(target=lambda: statuses.append(main(arguments)))
        second.start()
        second.join()

    monkeypatch.setattr(loop.Watcher, "start", start)
    khop.fit(FORMAT_1 / "dataset", "run", **QUICK)
    assert set(statuses) == {1}
    assert "run is in use" in capsys.readouterr().err
    assert (os.listdir(), len(khop.predict("run"))) == (["run"], 5)


@pytest.mark.slow
def test_a_killed_prediction_leaves_nothing_behind_once_it_is_run_again():
    arguments = ["predict", str(FORMAT_1 / "nodes-run"), "--out", "p.csv"]
    script = "import os, khop.cli; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    assert run_python(f"{script}khop.cli.main({arguments})").returncode == -9
    assert any("partial" in name for name in os.listdir())
    Path(".partial-" + "0a" * 16).write_text("as the first release named it")
    assert (main(arguments), os.listdir()) == (0, ["p.csv"])


@pytest.mark.parametrize(
    ("write", "file"),
    [
        (
            lambda: khop.Dataset(star(1), {"x": torch.ones(2, 9000)}).save("out"),
            "nodes0-column0.npy",
        ),
        (lambda: khop.Dataset(star(1), metadata={"a": "a" * 9000}).save("out"), "manifest.json"),
        (lambda: khop.fit(FORMAT_1 / "dataset", "out", **QUICK | {"hidden": 99}), "progress"),
    ],
)
def test_a_failed_write_names_the_file(write, file):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=f"too large: .*out.{file}"):
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
