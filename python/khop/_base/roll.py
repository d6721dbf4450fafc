"""Tells which rank has died or frozen. Each counts up in the job's store, twice a second."""

import atexit
import contextlib
import threading
import time

import torch.distributed as dist

_BEAT = 0.5  # seconds
_SILENT_BEATS = 4


class Roll:
    """`names` has what messages call each rank."""

    def __init__(self, store: dist.Store, own: int, names: list[str]) -> None:
        self._store, self._own, self._names = store, own, names
        self._lost, self._stopped = "", threading.Event()
        self._thread = threading.Thread(target=self._beat, name="khop-roll", daemon=True)
        self._thread.start()
        atexit.register(self._stop)

    @property
    def name(self) -> str:
        return self._names[self._own]

    def _beat(self) -> None:
        with contextlib.suppress(RuntimeError):  # the store has gone
            while not self._stopped.wait(_BEAT):
                self._store.add(f"beat/{self._own}", 1)
                self._hear()

    def _hear(self) -> None:
        """The first verdict stands, since the survivors soon fall silent too."""
        if not self._lost and self._store.add("verdicts", 0):
            self._lost = self._store.get("lost").decode()

    def _stop(self) -> None:
        self._stopped.set()
        self._thread.join(2 * _BEAT)

    def lost(self) -> str:
        """After an exchange has failed: who is to blame, in words. It takes a few seconds."""
        found: list[str] = []
        asking = threading.Thread(target=lambda: found.append(self._call()), daemon=True)
        asking.start()
        asking.join(4 * _SILENT_BEATS * _BEAT)
        return self._lost or (found[0] if found else self._keeper())

    def _keeper(self) -> str:
        return f"{self._names[0]}, or the machine that it keeps the job's store on,"

    def _call(self) -> str:
        def beats() -> list[int]:
            return [self._store.add(f"beat/{rank}", 0) for rank in range(len(self._names))]

        try:
            self._hear()
            if self._lost:
                return self._lost
            before = beats()
            time.sleep(_SILENT_BEATS * _BEAT)
            silent = [n for n, a, b in zip(self._names, before, beats(), strict=True) if a == b]
            if silent := [name for name in silent if name != self.name]:
                self._store.compare_set("lost", "", " and ".join(silent))
                self._store.add("verdicts", 1)
                time.sleep(2 * _BEAT)  # for the others to hear it, if the store is this rank's
            self._hear()
            return self._lost or "another rank"
        except RuntimeError:
            return self._keeper()
