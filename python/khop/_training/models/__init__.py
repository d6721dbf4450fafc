"""The models that `khop train` offers, and what each reads of a dataset."""

from khop._data import Contents
from khop._training.goals import Goal
from khop._training.models.classic import Classic
from khop._training.models.inputs import Inputs
from khop._training.models.model import Model
from khop._training.models.residual import Residual
from khop._training.models.vectors import Vectors
from khop._training.settings import RESIDUAL, VECTORS, Settings

__all__ = ["Model", "build_model"]


def build_model(settings: Settings, goal: Goal, trained: Inputs, data: Contents) -> Model:
    """`data` is as `reading.as_read` gives it, and `trained` describes the features to learn on."""
    name = settings.model
    kind = Residual if name in RESIDUAL else Vectors if name in VECTORS else Classic
    return kind(settings, goal, trained, data)
