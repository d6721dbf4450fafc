"""A forecast from a generated shop database: python examples/shop.py [FOLDER] [--rows N]

Who will complain in the next 30 days? Those who have lately ordered a fragile product, which is two
joins away from a customer. With --rows, it only writes the tables.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import duckdb

from khop.cli import main as khop

TABLES = {
    "customers": """
        SELECT i AS id, DATE '2023-01-01' + draw(i, 1, 300) AS signed_up,
               ['PT', 'DE', 'NA', 'JP'][1 + draw(i, 2, 4)] AS country,
               CASE WHEN draw(i, 3, 10) > 0 THEN 18 + draw(i, 4, 60) END AS age,
               CASE WHEN i > 1 AND draw(i, 5, 4) = 0 THEN 1 + draw(i, 6, i - 1) END AS referrer_id
        FROM range(1, $rows // 12 + 1) t(i)""",
    "products": """
        SELECT 'P' || i AS sku, 5 + draw(i, 7, 9000) / 100 AS price,
               CASE WHEN i % 4 = 0 THEN 'glass' ELSE ['wood', 'steel'][1 + draw(i, 8, 2)] END
                   AS material,
               ['small', 'large'][1 + draw(i, 9, 2)] || ' gift number ' || i AS description
        FROM range($rows // 100) t(i)""",
    "orders": """
        SELECT i AS order_id, 1 + draw(i, 10, $rows // 12) AS customer_id,
               'P' || draw(i, 11, $rows // 100) AS sku, 1 + draw(i, 12, 5) AS quantity,
               TIMESTAMP '2024-01-01' + to_minutes(draw(i, 13, 360 * 1440)) AS ordered_at
        FROM range($rows - $rows // 12 - $rows // 100) t(i)""",
}
EXAMPLES = """
    SELECT id AS customer, day, CAST(EXISTS (
        FROM orders JOIN products USING (sku) WHERE customer_id = id AND material = 'glass'
        AND ordered_at > day - 30 AND ordered_at <= day) AS INTEGER) AS complains
    FROM (FROM customers ORDER BY id LIMIT 500),
         (SELECT DATE '2024-02-01' + CAST(30 * i AS INTEGER) AS day FROM range(10) t(i))
    ORDER BY day, id"""


def write_shop(folder: Path, rows: int) -> None:
    """The folder gets shop/, with the tables, and examples.csv."""
    (folder / "shop").mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        db.execute("CREATE MACRO draw(i, k, n) AS (md5_number_lower(i || '/' || k) % n)::INTEGER")
        for name, query in TABLES.items():
            db.execute(f"CREATE TABLE {name} AS {query}", {"rows": rows})
            db.table(name).write_csv(str(folder / "shop" / f"{name}.csv"))
        db.sql(EXAMPLES).write_csv(str(folder / "examples.csv"))


def forecast(folder: Path) -> None:
    schema, data, run, examples = (
        str(folder / name) for name in ("schema.toml", "data", "run", "examples.csv")
    )
    asked = ["--examples", examples, "--node-type", "customers", "--id", "customer"]
    asked += ["--time", "day", "--label", "complains", "--horizon", "30d"]
    for command in (
        ["schema", str(folder / "shop"), "--out", schema],
        ["import", data, "--schema", schema],
        ["train", data, *asked, "--epochs", "12", "--out", run],
        ["predict", run, "--examples", examples, "--out", str(folder / "forecast.csv")],
    ):
        print("$ khop", *command)
        if status := khop(command):
            raise SystemExit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    kept = contextlib.nullcontext(options.folder) if options.folder else None
    with kept or tempfile.TemporaryDirectory() as place:
        write_shop(Path(place), options.rows or 6000)
        if options.rows is None:
            forecast(Path(place))
