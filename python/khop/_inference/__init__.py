"""Exact inference, one layer at a time."""

from khop._inference.api import infer
