"""Small batches that are checked one by one, and counted together: a run costs more than their counting."""

from collections.abc import Callable

import numpy as np

from graphmetrics.accumulator.arrays import Array
from graphmetrics.accumulator.updater import Updater
from graphmetrics.runtime.buffers import Buffers
from graphmetrics.runtime.session import CPU, shared_session
from graphmetrics.statistics.arrangement import BULK
from graphmetrics.statistics.programs import Form, update_graph


class Backlog:
    """Copies of good batches with the shapes and dtypes of the first, up to `room` predictions in all."""

    def __init__(self, form: Form, preds: Array, target: Array, room: int) -> None:
        self._form, self._most = form, min(room // preds.size, 512)
        self._given = {"preds": np.empty_like(preds, order="C"), "target": np.empty_like(target, order="C")}
        self._preds, self._target = (each.data.cast("B") for each in self._given.values())
        session, buffers = shared_session(update_graph((), form.fed(bulk=True)), CPU), Buffers({}, ())
        self._check: Callable[..., None] = session.run_with_iobinding
        self._binding, self._verdict = buffers.bind(session, self._given)[0], buffers.verdict
        self._batches: list[tuple[bytes, bytes]] = []
        # The updater's runs before it was given the batches, which tells whether an interrupted run counted.
        self._runs: int | None = None

    def takes(self, updater: Updater, preds: Array, target: Array) -> bool:
        """False for a batch that may be bad."""
        if len(self._batches) >= self._most or self._runs is not None:
            self.count(updater)
        self._preds[:], self._target[:] = batch = preds.tobytes(), target.tobytes()
        self._check(self._binding)
        if self._verdict[0]:
            self._batches.append(batch)
            return True
        return False

    def count(self, updater: Updater) -> None:
        """To be called before any other use of the updater, and again after an interrupt."""
        if self._batches and self._runs in (None, updater.runs):
            self._runs = updater.runs
            batch = {
                name: np.frombuffer(b"".join(parts), like.dtype).reshape(-1, *like.shape[1:])
                for (name, like), parts in zip(
                    self._given.items(), zip(*self._batches, strict=True), strict=True
                )
            }
            updater.run(self._form.fed(bulk=batch["preds"].size in BULK), batch)
        self._batches, self._runs = [], None
