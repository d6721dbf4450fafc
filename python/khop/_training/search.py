"""Tries settings with Optuna, and keeps the trials beside the run so that a search resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from khop._base.extras import extra
from khop._base.group import Channel
from khop._base.records import decode, explaining, naming
from khop._training.defaults import Given
from khop._training.loop import DivergedError
from khop._training.notes import note
from khop._training.scores import merit
from khop._training.settings import RESIDUAL, Settings

_RANDOM_TRIALS = 5  # before Optuna goes by the earlier ones
_FAILED = -1e30


class Trial(msgspec.Struct):
    settings: dict[str, int | float | str]
    guide: str
    score: float | None  # None if the loss did not stay finite


class _Saved(msgspec.Struct):
    identity: object
    trials: list[Trial]


def _space(start: Settings, given: Given) -> dict[str, Any]:
    """Around the defaults, for what the user has left open."""
    kinds = extra("optuna", "search").distributions
    space = {
        "lr": kinds.FloatDistribution(start.lr / 5, start.lr * 5, log=True),
        "dropout": kinds.FloatDistribution(0, 0.6),
        "hidden": kinds.CategoricalDistribution(
            [start.hidden // 2, start.hidden, start.hidden * 2]
        ),
    }
    if start.model in RESIDUAL and start.hidden % 4 == 0:
        space["model"] = kinds.CategoricalDistribution(RESIDUAL)
    return {name: choices for name, choices in space.items() if name not in given}


class Search:
    """Each trial follows from those before it and the seed, so every rank asks for the same."""

    def __init__(self, out: Path, identity: object, channel: Channel) -> None:
        out = out.resolve()
        self._path, self._is_writer = out.with_name(f".{out.name}.search.json"), channel.rank == 0
        self._identity = json.loads(json.dumps(identity))
        data = self._path.read_bytes() if self._is_writer and self._path.exists() else b""
        self.trials: list[Trial] = []
        if data := channel.first_ranks(data, "rank 0's earlier trials"):
            with explaining(self._path, self._path.name):
                saved = decode(data, _Saved, "delete it to search anew")
            self.trials = saved.trials if saved.identity == self._identity else []

    def best(
        self,
        count: int,
        start: Settings,
        given: Given,
        run: Callable[[Given], tuple[str, float | None]],
    ) -> Given:
        """The first trial is `start` itself."""
        if not (space := _space(start, given)):
            raise ValueError(
                "`search` has nothing to try, since every setting that it varies is given"
            )
        if self.trials:
            note(f"Resuming the search after trial {len(self.trials)}")
        while len(self.trials) < count:
            first = {name: getattr(start, name) for name in space}
            tried = self._ask(space, start.seed) if self.trials else first
            try:
                self.trials.append(Trial(tried, *run(tried)))
            except DivergedError:
                self.trials.append(Trial(tried, "loss", None))
            self._save()
            trial = self.trials[-1]
            shown = (
                f"{n} {v:.3g}" if isinstance(v, float) else f"{n} {v}" for n, v in tried.items()
            )
            result = "diverged" if trial.score is None else f"{trial.guide} {trial.score:.4f}"
            note(f"trial {len(self.trials)}/{count}: {', '.join(shown)}: {result}")
        del self.trials[count:]
        return max(self.trials, key=lambda trial: merit(trial.guide, trial.score)).settings

    def _ask(self, space: dict[str, Any], seed: int) -> dict[str, Any]:
        optuna = extra("optuna", "search")
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        own_seed = hash((seed, len(self.trials))) % 2**32
        sampler = optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for trial in self.trials:
            value = max(merit(trial.guide, trial.score), _FAILED)
            study.add_trial(
                optuna.create_trial(params=trial.settings, distributions=space, value=value)
            )
        return dict(study.ask(space).params)

    def _save(self) -> None:
        if self._is_writer:
            draft = self._path.with_suffix(".partial")
            with naming(self._path):
                draft.write_bytes(msgspec.json.encode(_Saved(self._identity, self.trials)))
            draft.replace(self._path)

    def discard(self) -> None:
        if self._is_writer:
            self._path.unlink(missing_ok=True)
