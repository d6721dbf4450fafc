"""Using a trained run: as a table of predictions, or as a module."""

from khop._training.predicting.api import load, predict

__all__ = ["load", "predict"]
