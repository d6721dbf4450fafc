"""Datasets, partitions and checkpoints each have a format version of their own."""

import json
import shutil
from pathlib import Path

import pytest

import khop
from khop._data.partitions.store import PART, PARTITIONS
from khop._data.storage import DATASET
from khop._training.checkpoint import CHECKPOINT

FORMAT_1 = Path(__file__).parent / "format1"
FORMATS = {"dataset": [DATASET], "partitions": [PARTITIONS, PART], "nodes-run": [CHECKPOINT]}


def use(folder):
    if folder.name == "nodes-run":
        return khop.predict(folder, dataset=FORMAT_1 / "dataset")
    return khop.open(folder)


def make_version_2(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))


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
    make_version_2(stored / file)
    with pytest.raises(ValueError, match=f"{Path(file).name} has format version 2.*upgrade khop"):
        use(stored / Path(file).parts[0])


@pytest.mark.parametrize("raised", FORMATS)
def test_raising_one_version_leaves_the_others_alone(tmp_path, monkeypatch, raised):
    for kind in FORMATS[raised]:
        monkeypatch.setitem(vars(kind), "version", 2)
    write_each(tmp_path)
    for name, kinds in FORMATS.items():
        files = [path for kind in kinds for path in (tmp_path / name).rglob(kind.file)]
        versions = {json.loads(path.read_text())["version"] for path in files}
        assert versions == {2 if name == raised else 1}
        make_version_2(files[0])
        if name == raised:
            use(tmp_path / name)
        else:
            with pytest.raises(ValueError, match="format version 2"):
                use(tmp_path / name)


def test_a_dataset_and_a_checkpoint_are_written_as_the_first_release_wrote_them(tmp_path):
    write_each(tmp_path)
    for file in ("dataset/manifest.json", "nodes-run/checkpoint.json"):
        now, then = (json.loads((folder / file).read_text()) for folder in (tmp_path, FORMAT_1))
        assert now == then
