"""Turns tables into datasets. DuckDB reads, joins and spills; NumPy only sees slices of rows."""
