"""The locks around metrics' states: first `REGROUPING`, then those of the accumulators.

Take them with plain `with` statements. A context manager written in Python can be interrupted with one held.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from graphmetrics.accumulator.base import Accumulator

_Result = TypeVar("_Result")

# Held while states are read, or move between accumulators.
REGROUPING = threading.RLock()
# Those that metrics live in. Needs `REGROUPING`.
ACCUMULATORS: WeakSet[Accumulator] = WeakSet()
# Metrics that may hold samples. Needs `REGROUPING`.
WRITTEN: WeakSet[Any] = WeakSet()
# The accumulators that a fork has locked, or waits for. Updates meanwhile queue at `REGROUPING`.
FORKING: list[Accumulator] = []


def while_locked(accumulators: Sequence[Accumulator], call: Callable[[], _Result]) -> _Result:
    """Needs `REGROUPING`."""
    if not accumulators:
        return call()
    with accumulators[0].lock:
        return while_locked(accumulators[1:], call)


def _before_fork() -> None:
    """The child gets only this thread, so it must not inherit another's lock or half-counted batch."""
    REGROUPING.acquire()
    FORKING.extend(ACCUMULATORS)
    for accumulator in FORKING:
        accumulator.lock.acquire()
    # Both processes will hold the samples so far, and only an id that is drawn now can show that.
    for metric in list(WRITTEN):
        metric.provenance()


def _after_fork() -> None:
    while FORKING:
        # An interrupt of the wait leaves the later locks untaken, and the fork goes on.
        with suppress(RuntimeError):
            FORKING.pop().lock.release()
    REGROUPING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
