"""Every kind of source gives the same dataset, and none is changed or gives away its password."""

import os
from pathlib import Path

import pandas as pd
import pytest

import khop
from databases import (
    PASSWORD,
    imported,
    inserts,
    postgres_server,
    quoted,
    run,
    write_csv,
    write_file,
)
from imported import edges_of
from khop._importer.relational import postgres
from khop.cli import main

PEOPLE, ODD = 'peo"ple; DROP TABLE orders --', 'we\'ird "col" #1'
TABLES = {
    PEOPLE: (
        {
            "pid": "INTEGER",
            ODD: "DOUBLE PRECISION",
            "born": "DATE",
            "bio": "TEXT",
            "boss": "INTEGER",
        },
        'PRIMARY KEY ("pid")',
        [
            (1, 0.1, "1990-02-03", 'likes, "red"\nand é', None),
            (10, None, None, None, 1),
            (2, 1 / 3, "1985-12-31", "plain words", 1),
        ],
    ),
    "orders": (
        {"order_id": "TEXT", "pid": "INTEGER", "at": "TIMESTAMP", "total": "DECIMAL(8, 2)"},
        f'PRIMARY KEY ("order_id"), FOREIGN KEY ("pid") REFERENCES {quoted(PEOPLE)} ("pid")',
        [
            ("b", 10, "2024-01-02 10:00:00", 7),
            ("a", 10, "2024-01-03 10:00:00", 2.5),
            ("007", None, "2024-01-01 09:30:15", 1),
        ],
    ),
    "lines": (
        {"order_id": "TEXT", "line_no": "INTEGER", "amount": "INTEGER"},
        'PRIMARY KEY ("order_id", "line_no"), FOREIGN KEY ("order_id") REFERENCES "orders"',
        [("b", 2, 5), ("b", 1, 6), ("a", 1, 5)],
    ),
    "returns": (
        {"return_id": "INTEGER", "order_id": "TEXT", "line_no": "INTEGER", "day": "DATE"},
        'PRIMARY KEY ("return_id"), FOREIGN KEY ("order_id", "line_no") REFERENCES "lines"',
        [(1, "b", 2, "2024-02-01"), (2, "a", 1, "2024-02-02")],
    ),
}


def statements():
    for name, (columns, keys, rows) in TABLES.items():
        listed = ", ".join(f"{quoted(column)} {kind}" for column, kind in columns.items())
        yield f"CREATE TABLE {quoted(name)} ({listed}, {keys})"
        yield from inserts(name, rows)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def server():
    with postgres_server() as started:
        yield started


def from_csv():
    for name, (columns, _, rows) in TABLES.items():
        write_csv("tables", name, columns, rows)
    return imported("tables", "expected")


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_keys_are_found_in_plain_files():
    data = from_csv()
    assert edges_of(data, ("orders", "pid", PEOPLE)) == [("a", 10), ("b", 10)]
    assert edges_of(data, (PEOPLE, "rev_boss", PEOPLE)) == [(1, 2), (1, 10)]
    assert edges_of(data, ("returns", "order_id+line_no", "lines")) == [(1, "b|2"), (2, "a|1")]
    assert data.ids["orders"].tolist() == ["007", "a", "b"]


@pytest.mark.parametrize("file", ["shop #1.sqlite", "it's.duckdb"])
def test_a_file_gives_the_same_dataset_and_stays_as_it_was(file):
    from_csv()
    before = Path(write_file(file, statements())).read_bytes()
    imported(file)
    assert files("data") == files("expected")
    assert Path(file).read_bytes() == before
    assert "# declared" in Path("data.toml").read_text()


def test_parquet_files_give_the_same_dataset():
    from_csv()
    os.mkdir("parquet")
    for name, (columns, _, rows) in TABLES.items():
        pd.DataFrame(rows, columns=list(columns)).to_parquet(f"parquet/{name}.parquet")
    imported("parquet")
    assert files("data") == files("expected")


def test_postgres_gives_the_same_dataset_and_keeps_its_password(server, monkeypatch, capsys):
    from_csv()
    run("schema", server.create("shop", statements()), "--out", "data.toml")
    assert main(["import", "data", "--schema", "data.toml"]) == 1
    assert "PGPASSWORD" in (said := capsys.readouterr()).err
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    run("import", "data", "--schema", "data.toml")
    assert files("data") == files("expected")
    assert "s3cr" not in "".join([*said, *capsys.readouterr(), Path("data.toml").read_text()])


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://reader:hunter2@{}/postgres",
        "postgres://reader:hunter2%zz@{}/absent",
        "postgresql://reader@{}/postgres?password=hunter2&nonsense=1",
        "postgresql://{}/postgres?user=reader&password=hunter2%",
        "postgresql+psycopg://reader:hunter2@{}/postgres",
        "host={} password=hunter2",
    ],
)
def test_an_error_has_no_password(server, url, capsys):
    assert main(["schema", url.format(server.place), "--out", "s.toml"]) == 1
    assert "hunter2" not in "".join(capsys.readouterr())
    assert not os.listdir()


def test_postgres_is_read_in_one_snapshot(server, monkeypatch):
    from_csv()
    run("schema", server.create("busy", statements()), "--out", "data.toml")
    read, late = postgres._Postgres.table, iter(range(100, 200))

    def read_and_then_write(self, name):
        table = read(self, name)
        server.execute("busy", inserts("returns", [(next(late), "a", 1, "2024-03-01")]))
        assert self._rows("SELECT current_setting('transaction_read_only')") == [("on",)]
        return table

    monkeypatch.setattr(postgres._Postgres, "table", read_and_then_write)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    khop.import_tables("data", schema="data.toml")
    assert next(late) == 104
    assert files("data") == files("expected")


def test_postgres_types_and_other_schemas_are_read(server, monkeypatch):
    url = server.create(
        "kinds",
        [
            "CREATE SCHEMA crm",
            "CREATE TABLE crm.users (id uuid PRIMARY KEY, mail text UNIQUE, v real[], pic bytea)",
            "CREATE TABLE events (who text REFERENCES crm.users (mail), pay money, at timestamptz)",
            "INSERT INTO crm.users VALUES (gen_random_uuid(), 'a@b', '{1.5, 2}', 'x')",
            "INSERT INTO crm.users VALUES (gen_random_uuid(), 'c@d', '{0, 1}', 'y')",
            "INSERT INTO events VALUES ('a@b', 1200.5, '1970-01-01 02:00:01+02')",
            "INSERT INTO events VALUES ('a@b', 3, '1970-01-01 00:00:02+00')",
        ],
    )
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    data = imported(url)
    assert data.nodes["events"]["x"].tolist() == [[1200.5], [3]]
    (batch,) = khop.NodeLoader(data, {"events": [0]}, [1], batch_size=1)
    assert batch.x["crm.users"].tolist() == [[1, 0, 1.5, 2]]  # the mail as a category, then v
    assert data.graph._structure.node_arrays[1]["times"].tolist() == [1_000_000, 2_000_000]
