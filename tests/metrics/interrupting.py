"""Interrupts `update` at each point where Python runs signal handlers: around calls, and as they begin."""

import sys
import threading

import numpy as np

MOST_POINTS = 150


def from_another_thread(call):
    """Fails if the call waits for a lock that this thread still holds."""
    results = []
    thread = threading.Thread(target=lambda: results.append(call()), daemon=True)
    thread.start()
    thread.join(30)
    assert results, "the call failed, or waits for a lock"
    return results[0]


def interrupted(call, at):
    """How many points the call passed, and the interrupt, whose traceback keeps every frame alive."""
    passed = 0

    def profile(frame, event, _):
        nonlocal passed
        # Python discards what is raised in a callback of the collector, or in a generator that it closes.
        ours = "graphmetrics" in frame.f_globals.get("__name__", "") and frame.f_code.co_name != "<genexpr>"
        if ours and event in ("call", "return", "c_return"):
            passed += 1
            if passed == at:
                raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt as interrupt:
        return passed, interrupt
    finally:
        sys.setprofile(None)
    return passed, None


def assert_all_or_none(make, earlier, batch, most=MOST_POINTS):
    def fed(*batches):
        metric = make()
        for each in filter(None, (earlier, *batches)):
            metric.update(*each)
        return metric

    def same(first, second):
        return first.keys() == second.keys() and all(np.array_equal(first[n], second[n]) for n in first)

    expected = [fed(*[batch] * times).state() for times in range(3)]
    metric = fed()
    points, _ = interrupted(lambda: metric.update(*batch), at=0)
    outcomes = set()
    # The last points, where the batch is committed, are all tried.
    for at in {*range(1, points, -(-points // most)), *range(max(1, points - 40), points + 1)}:
        metric = fed()
        _, _interrupt = interrupted(lambda: metric.update(*batch), at)  # noqa: B023
        state = from_another_thread(metric.state)
        counted = int(same(state, expected[1]))
        assert counted or same(state, expected[0]), f"part of the batch stays after point {at} of {points}"
        metric.update(*batch)
        assert same(metric.state(), expected[counted + 1]), f"the next update is wrong after point {at}"
        outcomes.add(counted)
    assert outcomes == {0, 1}
