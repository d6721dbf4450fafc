"""Datasets, partitions and checkpoints each have a format version of their own."""

import json
import shutil
from pathlib import Path

import pytest

import khop
from damage import resealed
from imported import edges_of
from khop._data import verify_stored
from khop._data.partitions.store import PART, PARTITIONS
from khop._data.storage import DATASET
from khop._training.checkpoint import CHECKPOINT

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).parent / f"format{n}" for n in (1, 2, 3))
FORMATS = {"dataset": [DATASET], "partitions": [PARTITIONS, PART], "nodes-run": [CHECKPOINT]}


def use(folder):
    if folder.name == "nodes-run":
        return khop.predict(folder, dataset=FORMAT_1 / "dataset")
    return khop.open(folder)


def set_version(path, version):
    entries = json.loads(path.read_text()) | {"version": version}
    path.write_bytes(resealed(json.dumps(entries).encode()))


def write_each(folder):
    khop.open(FORMAT_1 / "dataset").save(folder / "dataset")
    khop.distributed.partition(khop.open(folder / "dataset"), 2, folder / "partitions")
    khop.fit(folder / "dataset", folder / "nodes-run", hidden=4, fanouts=[2], epochs=1)


@pytest.mark.parametrize(
    "file",
    [
        "dataset/manifest.json",
        "partitions/partitions.json",
        "partitions/part1/manifest.json",
        "nodes-run/checkpoint.json",
    ],
)
def test_a_newer_version_is_refused(tmp_path, file):
    stored = shutil.copytree(FORMAT_1, tmp_path / "stored")
    set_version(stored / file, 9)
    with pytest.raises(ValueError, match=f"{Path(file).name} has format version 9.*upgrade khop"):
        use(stored / Path(file).parts[0])


@pytest.mark.parametrize("raised", FORMATS)
def test_raising_one_version_leaves_the_others_alone(tmp_path, monkeypatch, raised):
    current = {name: kinds[0].version for name, kinds in FORMATS.items()}
    for kind in FORMATS[raised]:
        monkeypatch.setitem(vars(kind), "version", 9)
    write_each(tmp_path)
    for name, kinds in FORMATS.items():
        files = [path for kind in kinds for path in (tmp_path / name).rglob(kind.file)]
        versions = {json.loads(path.read_text())["version"] for path in files}
        assert versions == {9 if name == raised else current[name]}
        set_version(files[0], 9)
        if name == raised:
            use(tmp_path / name)
        else:
            with pytest.raises(ValueError, match="format version 9"):
                use(tmp_path / name)


def test_a_dataset_and_a_checkpoint_are_written_as_their_latest_fixtures_have_them(tmp_path):
    write_each(tmp_path)
    file = "dataset/manifest.json"
    assert (tmp_path / file).read_bytes() == (FORMAT_3 / file).read_bytes()
    now, then = (
        json.loads((f / "nodes-run/checkpoint.json").read_text()) for f in (tmp_path, FORMAT_3)
    )
    varying = {"crc32": None, "checksums": None, "dataset": None}
    assert now | varying == then | varying


def test_the_stored_format_2_is_whole_and_means_the_same():
    for name in ("dataset", "partitions"):
        assert verify_stored(FORMAT_2 / name) == len([*(FORMAT_2 / name).rglob("*.*")])
        options = {"batch_size": 1, "seed_time": {"user": [3]}, "weighted": True}
        (batch,) = khop.NodeLoader(khop.open(FORMAT_2 / name), {"user": [0]}, [-1], **options)
        assert batch.x["item"].to_dense().tolist() == [[0, 2]]
    for run, columns in json.loads((FORMAT_2 / "expected.json").read_text()).items():
        found = khop.predict(FORMAT_2 / run)
        assert found["prediction"].tolist() == columns["prediction"]
        assert found["probability"].tolist() == pytest.approx(columns["probability"], abs=1e-5)


def test_the_stored_format_3_runs_predict_what_they_did():
    expected = json.loads((FORMAT_3 / "expected.json").read_text())
    assert set(expected) == {path.name for path in FORMAT_3.glob("*-run")}
    for run, (options, columns) in expected.items():
        found = khop.predict(FORMAT_3 / run, **options)
        assert list(found) == list(columns)
        for name, values in columns.items():
            is_number = found[name].dtype.kind == "f"
            assert found[name].tolist() == (
                pytest.approx(values, abs=1e-5) if is_number else values
            )


def test_the_stored_format_3_dataset_has_its_appended_rows():
    assert verify_stored(FORMAT_3 / "grown") == len([*(FORMAT_3 / "grown").iterdir()])
    data = khop.open(FORMAT_3 / "grown")
    assert data.ids.tolist() == ["a", "b", "c"]
    assert data.nodes["x"].tolist() == [[1], [2], [3]]
    assert edges_of(data) == [("a", "b"), ("c", "b")]
    assert khop.sample(data.graph, [1], [-1], seed_time=[5], weighted=True).e_id.tolist() == [1]


def test_the_stored_format_3_partitions_have_their_quantised_rows():
    assert verify_stored(FORMAT_3 / "partitions") == len([*(FORMAT_3 / "partitions").rglob("*.*")])
    (batch,) = khop.NodeLoader(khop.open(FORMAT_3 / "partitions"), [0], [1, 1], batch_size=1)
    assert batch.n_id.tolist() == [0, 3, 2]
    assert batch.x.flatten().tolist() == pytest.approx([0, -1, 255, 1, 2, 0], abs=0.004)
