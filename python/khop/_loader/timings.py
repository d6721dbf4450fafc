"""Where a pass over a loader spent its time."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from time import perf_counter


@dataclass
class Timings:
    """Where the latest pass over a loader has spent its time. Read it from `loader.timings`.

    Attributes:
        batches: How many were yielded.
        waited: Seconds that the loop waited for its next batch.
        worked: Seconds that the loop spent between batches.
        stages: Seconds in each stage of making batches, summed over threads and workers.
    """

    batches: int = 0
    waited: float = 0.0
    worked: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)

    @property
    def slowest(self) -> str | None:
        """The longest stage: "sample", "gather", "transform" or "sample on the host"."""
        return max(self.stages, key=self.stages.__getitem__, default=None)

    def __str__(self) -> str:
        if not self.batches:
            return "no batches yet"
        stages = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in self.stages.items())
        return (
            f"waited {self.waited:.3g} s of {self.waited + self.worked:.3g} s for {self.batches:,} "
            f"batches; the slowest stage was {self.slowest} ({stages})"
        )


def add_seconds(totals: dict[str, float], seconds: Mapping[str, float]) -> None:
    for name, more in seconds.items():
        totals[name] = totals.get(name, 0.0) + more


@contextlib.contextmanager
def stage(totals: dict[str, float], name: str) -> Iterator[None]:
    start = perf_counter()
    yield
    add_seconds(totals, {name: perf_counter() - start})
