"""The interface of a batch source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from khop._loader.batch import Batch
from khop._loader.recipe import Recipe, Schedule, Seconds


class BatchSource(ABC):
    """Runs a recipe. Making one refuses a recipe that it cannot run, and readies the data."""

    placement = "cpu"  # where the graph and the columns are kept, in words

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.data = recipe, recipe.data  # `data` is where its batches read

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.recipe,)  # another process readies the data for itself

    @abstractmethod
    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        """Yields the batches of these steps in order, and adds up what they took."""

    def results(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[object]:
        """The batches after the recipe's transform."""
        return (self.recipe.transformed(b, seconds) for b in self.batches(schedule, steps, seconds))
