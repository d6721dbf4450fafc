"""Exact inference, one layer at a time."""
