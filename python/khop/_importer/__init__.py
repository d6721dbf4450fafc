"""Turns tables into datasets. DuckDB reads, joins and spills; NumPy only sees slices of rows.

Other packages get the import itself, readers of tables that name a dataset's nodes, and a writer
of results. None of these loads DuckDB before it is called.
"""

from khop._importer.api import import_tables
from khop._importer.appending import Appender, IdIndex, Indexes, append_tables, frames_of, tables_of
from khop._importer.examples import ExampleColumns, Examples, read_examples
from khop._importer.lookup import read_assignment, read_nodes, read_pairs, read_triples
from khop._importer.output import check_output, write_table
from khop._importer.relational import UNSURE, write_schema
from khop._importer.spec import DROPPABLE, LABEL_KINDS
from khop._importer.times import DAY, Clock, clock_of, period_of
