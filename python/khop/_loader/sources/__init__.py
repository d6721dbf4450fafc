"""Batch sources: where and when a recipe runs. `source.py` has their interface."""
