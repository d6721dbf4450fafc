"""The kinds of column. `table.py` has their interface, and each other file adds a kind."""
