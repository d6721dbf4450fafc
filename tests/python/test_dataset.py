import json

import numpy as np
import pytest
import scipy.sparse
import torch

import khop
from reference import random_case
from support import fields, random_graph, star

DTYPES = ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float64", "complex64"]


def test_a_column_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match=r"nodes\['x'\] has 3 rows for 6 nodes"):
        khop.Dataset(star(5), nodes={"x": torch.ones(3, 2)})
    with pytest.raises(ValueError, match=r"edges\['w'\] has 6 rows for 5 edges"):
        khop.Dataset(star(5), edges={"w": torch.ones(6)})


def test_columns_are_borrowed():
    x = np.ones((6, 8), dtype=np.float32)
    data = khop.Dataset(star(5), nodes={"x": x, "left": x[:, :3]})
    assert data.nodes["x"].data_ptr() == data.nodes["left"].data_ptr() == x.ctypes.data


def test_a_sparse_column_with_a_bad_index_is_refused():
    x = scipy.sparse.csr_matrix(np.eye(6))
    x.indices[2] = 6
    with pytest.raises(IndexError, match=r"indices\[2\] is 6"):
        khop.Dataset(star(5), nodes={"x": x})


def test_every_kind_of_column_comes_back_from_disk(tmp_path):
    nodes = {name: (torch.rand(6, 3) * 5).to(getattr(torch, name)) for name in DTYPES}
    nodes |= {"../odd name": torch.rand(6, 2, 4)[:, 1], "none": torch.ones(6, 0)}
    sparse = scipy.sparse.random(6, 50, 0.1, random_state=0)
    ids = ["007", "7", "é", "", '"', "\n"]
    khop.Dataset(
        star(5), nodes | {"sparse": sparse}, {"w": range(5)}, ids=ids, metadata={"a": [1]}
    ).save(tmp_path / "data")
    data = khop.open(tmp_path / "data")
    for name, column in nodes.items():
        torch.testing.assert_close(data.nodes[name], column, atol=0, rtol=0)
    assert np.array_equal(data.nodes["sparse"].to_dense(), sparse.toarray())
    assert (data.edges["w"].tolist(), data.ids.tolist(), data.metadata) == (
        [*range(5)],
        ids,
        {"a": [1]},
    )


def test_a_reopened_graph_samples_the_same(tmp_path):
    for seed in range(25):
        case = random_case(seed)
        khop.Dataset(case.graph()).save(tmp_path / "data")
        before, after = (
            khop.sample(graph, **case.arguments(), random_seed=1)
            for graph in (case.graph(), khop.open(tmp_path / "data").graph)
        )
        assert fields(before) == fields(after)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_dataset_can_replace_the_folder_that_it_is_mapped_from(tmp_path):
    khop.Dataset(star(5), {"x": torch.arange(6)}).save(tmp_path / "data")
    data = khop.open(tmp_path / "data")
    khop.Dataset(data.graph, {"y": data.nodes["x"]}).save(tmp_path / "data")
    assert (
        khop.open(tmp_path / "data").nodes["y"].tolist() == data.nodes["x"].tolist() == [*range(6)]
    )


def test_saving_never_replaces_another_folder(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(FileExistsError, match="not a khop dataset"):
        khop.Dataset(star(5)).save(tmp_path)
    assert (tmp_path / "manifest.json").read_text() == "{}"


def test_saving_again_keeps_the_users_files_and_drops_stale_arrays(tmp_path):
    khop.Dataset(star(5), {"x": torch.ones(6)}).save(tmp_path / "data")
    (tmp_path / "data" / "notes.npy").write_text("mine")
    khop.Dataset(star(5)).save(tmp_path / "data")
    assert [path.name for path in (tmp_path / "data").glob("no*")] == ["notes.npy"]


def test_a_failed_save_leaves_the_earlier_dataset(tmp_path):
    khop.Dataset(star(5)).save(tmp_path / "data")
    broken = khop.Dataset(star(2))
    broken.metadata["not json"] = object()
    with pytest.raises(TypeError):
        broken.save(tmp_path / "data")
    assert khop.open(tmp_path / "data").graph.num_nodes == 6
    assert len(list(tmp_path.iterdir())) == 1


@pytest.fixture
def saved(tmp_path):
    graph = random_graph(weight=torch.arange(3000) % 5, time=torch.arange(3000) % 7)
    khop.Dataset(graph, {"x": torch.ones(300, 4)}).save(tmp_path / "data")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("indices", 300, r"indices\[5\] is 300"),
        ("indptr", -4, "indptr falls"),
        ("edge_ids", 0, "each id below 3000 once"),
        ("times", 99, "order of time"),
        ("cumulative_weights", -1, "weights of node"),
        ("zeros_before", 77, "weights of node"),
    ],
)
def test_damaged_structure_is_refused(saved, name, value, reason):
    np.load(saved / f"edges0-{name}.npy", mmap_mode="r+")[5] = value
    with pytest.raises(ValueError, match=reason):
        khop.open(saved)


def test_a_truncated_or_missing_array_is_refused(saved):
    path = saved / "nodes0-column0.npy"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="nodes0-column0.npy is truncated"):
        khop.open(saved)
    np.save(path, np.ones((300, 5), dtype=np.float32))
    with pytest.raises(ValueError, match=r"manifest says float32 of shape \[300, 4\]"):
        khop.open(saved)
    path.unlink()
    with pytest.raises(ValueError, match="is missing"):
        khop.open(saved)


def test_a_newer_format_is_refused(saved):
    manifest = json.loads((saved / "manifest.json").read_text())
    (saved / "manifest.json").write_text(json.dumps(manifest | {"version": 9}))
    with pytest.raises(ValueError, match="format version 9.*upgrade khop"):
        khop.open(saved)


@pytest.mark.parametrize(
    ("old", "new", "entry"),
    [
        ('"count": 300', '"count": -1', r"node_types\[0\].count"),
        ('"typed": false', '"typed": 0', "typed"),
        ('"typed": false', '"typed": false, "typed": true', "two entries named 'typed'"),
        ('"dtype": "int32"', '"dtype": 4', r"'indices'.*dtype.*relations\[0\].structure"),
        ('"file": "nodes0-column0.npy",', "", "column 'x'.*'file'"),
        ('"edge_ids":', '"edge_idz":', "unknown array 'edge_idz'"),
        ('"metadata": {}', '"metadata": {"import": {"nodes": {"a": {"id": 1}}}}', "'a'.*id"),
    ],
)
def test_a_damaged_manifest_is_refused_by_file_and_entry(saved, old, new, entry):
    path = saved / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"manifest.json.*{entry}"):
        khop.open(saved)


def test_metadata_keeps_numbers_that_are_not_finite(tmp_path):
    khop.Dataset(star(5), metadata={"limit": float("inf")}).save(tmp_path / "data")
    assert khop.open(tmp_path / "data").metadata == {"limit": float("inf")}
