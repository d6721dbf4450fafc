"""Where a pass over a loader spent its time."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from time import perf_counter


@dataclass
class Timings:
    """Seconds so far, in one pass over a loader."""

    batches: int = 0
    waited: float = 0.0  # by the loop, for its next batch
    worked: float = 0.0  # by the loop, between batches
    stages: dict[str, float] = field(default_factory=dict)  # summed over threads and workers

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
