"""Run lists of calls side by side.

`concurrent.futures` takes its locks in Python code, where an interrupt can leave one held for good.
"""

import _thread
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from queue import SimpleQueue


class _Share:
    """Calls that run in order, on whichever thread comes first. A second thread waits for their end."""

    def __init__(self, calls: Iterable[Callable[[], None]]) -> None:
        self.calls = list(calls)
        self.error: Exception | None = None
        self._lock = threading.RLock()

    def run(self) -> None:
        with self._lock:
            try:
                for call in self.calls:
                    call()
            except Exception as error:
                self.error = error
            self.calls.clear()


def side_by_side(lists: Sequence[Iterable[Callable[[], None]]]) -> None:
    """The first list runs on this thread. However this ends, no call is still running."""
    shares = [_Share(calls) for calls in lists]
    try:
        for number, share in enumerate(shares[1:]):
            _worker(os.getpid(), number).put(share)
        for share in shares:
            share.run()
            if share.error:
                raise share.error
    except BaseException:
        for share in shares:
            share.calls.clear()
        for share in shares:
            share.run()
        raise


@cache
def _worker(process: int, number: int) -> SimpleQueue[_Share]:
    """Each process has its own: a forked child has none of its parent's threads."""
    queue: SimpleQueue[_Share] = SimpleQueue()

    def serve() -> None:
        while True:
            queue.get().run()

    _thread.start_new_thread(serve, ())
    return queue
