"""Small batches that are checked one by one, and counted together: a run costs more than their counting."""

import numpy as np

from graphmetrics.accumulator.arrays import Array
from graphmetrics.accumulator.updater import Updater
from graphmetrics.runtime.buffers import Arrays, Buffers
from graphmetrics.runtime.session import CPU, shared_session
from graphmetrics.statistics.arrangement import BULK
from graphmetrics.statistics.programs import Form, update_graph


class Backlog:
    """Copies of good batches with the shapes and dtypes of one, up to `room` predictions in all."""

    def __init__(self, form: Form, like: Arrays, room: int) -> None:
        self._form, self._most, self._size = form, max(1, min(room // like["preds"].size, 1024)), 0
        self._kept = {name: np.empty((self._most, *each.shape), each.dtype) for name, each in like.items()}
        # The checks read one more copy, which stays bound.
        self._last = {name: each.copy() for name, each in like.items()}
        self._bytes = [each.data.cast("B") for each in (*self._last.values(), *self._kept.values())]
        session, buffers = shared_session(update_graph((), form.fed(bulk=True)), CPU), Buffers({}, ())
        self._check, self._binding = session.run_with_iobinding, buffers.bind(session, self._last)[0]
        self._verdict = buffers.verdict
        # The updater's runs before it was given the batches, which tells whether an interrupted run counted.
        self._runs: int | None = None

    def takes(self, updater: Updater, preds: Array, target: Array) -> bool:
        """False for a batch that may be bad."""
        if self._size == self._most or self._runs is not None:
            self.count(updater)
        size, (last_preds, last_target, kept_preds, kept_target) = self._size, self._bytes
        last_preds[:], last_target[:] = p, t = preds.tobytes(), target.tobytes()
        self._check(self._binding)
        if not self._verdict[0]:
            return False
        kept_preds[size * len(p) : (size + 1) * len(p)] = p
        kept_target[size * len(t) : (size + 1) * len(t)] = t
        self._size = size + 1
        return True

    def count(self, updater: Updater) -> None:
        """To be called before any other use of the updater, and again after an interrupt."""
        if self._size and self._runs in (None, updater.runs):
            self._runs = updater.runs
            batch = {
                name: each[: self._size].reshape(-1, *each.shape[2:]) for name, each in self._kept.items()
            }
            updater.run(self._form.fed(bulk=batch["preds"].size in BULK), batch)
        self._size, self._runs = 0, None
