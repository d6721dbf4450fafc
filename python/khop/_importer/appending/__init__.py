"""Adds tables' rows to a stored dataset, with the columns and encodings of its import.

`routing` tells which node type or relation a table is about. `reading` turns the tables into an
increment, with `index` for the ids and `columns` for the values, and `api` stores it.
"""

from khop._importer.appending.api import Appender, Indexes, append_tables, tables_of
from khop._importer.appending.index import IdIndex
from khop._importer.appending.routing import frames_of

__all__ = ["Appender", "IdIndex", "Indexes", "append_tables", "frames_of", "tables_of"]
