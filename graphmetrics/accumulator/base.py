"""What the CPU's accumulator and a provider's have in common."""

import threading
from typing import Any

from graphmetrics.accumulator.placement import Placement
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.rows import GatheredRows


class Accumulator:
    """Holds states. Call every method with `lock` held. Once `retired`, it may be read but not written."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.retired = False

    def update(self, preds: Any, target: Any, given_weight: Any, rows: GatheredRows | None = None) -> None:
        """Counts all of the batch or none of it, whatever interrupts it. Fills the `rows`."""
        raise NotImplementedError

    def state(self, index: int) -> Arrays:
        """Views, good until the next update."""
        raise NotImplementedError

    def placement(self, index: int) -> Placement:
        return Placement()
