"""Relational databases: each row becomes a node, and each foreign key a pair of relations.

`sources` opens a database. `keys` and `kinds` guess what it does not declare, and `survey` writes
the guesses as a schema, which `plan` reads and `load` carries out.
"""

from khop._importer.relational.load import import_database
from khop._importer.relational.plan import Plan, read_plan
from khop._importer.relational.survey import UNSURE, write_schema

__all__ = ["UNSURE", "Plan", "import_database", "read_plan", "write_schema"]
