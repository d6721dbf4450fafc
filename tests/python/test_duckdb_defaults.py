"""Imports that DuckDB's defaults would get wrong: its threads, its guessed types, its units."""

import numpy as np
import pytest
import torch

import khop

pytest.importorskip("duckdb")

NODES = 300_000  # DuckDB gives each thread 122,880 rows at a time


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
@pytest.mark.slow
def test_every_column_of_a_large_table_keeps_the_rows_order(form, tmp_path, set_threads):
    pandas = pytest.importorskip("pandas")
    set_threads(4)
    row = np.arange(NODES)
    ids = np.random.default_rng(0).permutation(NODES)
    gappy = row.astype(str).astype(object)
    gappy[1] = "NA"
    nodes = pandas.DataFrame(
        {
            "id": ids,
            "y": (row + 0.5).astype(str),
            "when": row.astype(str),
            "gappy": gappy,
            "split": np.array(["train", "valid", "test"])[row // 7 % 3],
        }
    )
    edges = pandas.DataFrame({"source": ids, "target": np.roll(ids, -1), "w": row.astype(str)})
    tables = [edges, nodes]
    if form != "frame":
        tables = [tmp_path / f"edges.{form}", tmp_path / f"nodes.{form}"]
        for frame, path in zip((edges, nodes), tables, strict=True):
            getattr(frame, f"to_{form}")(path, index=False)
    data = khop.import_tables(
        tmp_path / "data",
        tables[0],
        weight="w",
        nodes=tables[1],
        label="y",
        node_time="when",
        fill_missing=True,
    )
    row = torch.from_numpy(row)
    assert torch.equal(data.nodes["y"], row + 0.5)
    assert torch.equal(data.nodes["x"][2:, 0], row[2:].float())
    assert torch.equal(data.nodes["split"].long(), row // 7 % 3)
    assert torch.equal(data.graph._structure.node_arrays[0]["times"], row)
    arrays = data.graph._structure.edge_arrays[0]
    assert torch.equal(arrays["indices"].long(), row.roll(1))
    assert torch.equal(arrays["weights"].long(), row)


def test_a_rare_fraction_among_python_integers_is_not_rounded(tmp_path):
    ids = np.arange(5000)
    weights = np.ones(len(ids), int).astype(object)
    weights[1] = 1.5
    data = khop.import_tables(tmp_path, {"source": ids, "target": ids, "w": weights}, weight="w")
    assert data.graph._structure.edge_arrays[0]["weights"][:3].tolist() == [1, 1.5, 1]


@pytest.mark.parametrize("unit", ["D", "h", "s", "ns"])
def test_node_times_can_be_numpy_dates_of_any_unit(unit, tmp_path):
    days = np.array(["1970-01-02", "1970-01-01"], f"datetime64[{unit}]")
    edges = {"source": np.array([0]), "target": np.array([1])}
    data = khop.import_tables(tmp_path, edges, node_time=days)
    assert data.graph._structure.node_arrays[0]["times"].tolist() == [86_400_000_000, 0]
