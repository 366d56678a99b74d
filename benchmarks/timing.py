"""How every benchmark here times and prints."""

import os
import statistics
import time

CORES = len(os.sched_getaffinity(0))


def race(calls, seconds=0.15, rounds=5):
    """Seconds a call for each of `{name: function}`: the median of rounds in which they take turns."""
    repeats, times = {}, {name: [] for name in calls}
    for name, call in calls.items():
        call()
        once = _time(call, 1)
        if once < seconds:
            once = _time(call, 1)  # the second call may still have opened a graph
        repeats[name] = max(1, int(seconds / rounds / once))
        if once > seconds:
            times[name].append(once)
    slow = {name for name, found in times.items() if found}
    for _ in range(rounds):
        for name in calls.keys() - slow:
            times[name].append(_time(calls[name], repeats[name]))
            # torch's threads spin for a while after their work, which would slow whoever is next.
            time.sleep(0.002)
    return {name: statistics.median(found) for name, found in times.items()}


def _time(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def duration(seconds):
    if seconds is None:
        return ""
    value, unit = next(
        (seconds * k, u) for k, u in ((1, "s"), (1e3, "ms"), (1e6, "us")) if seconds * k >= 1 or k > 1e3
    )
    return f"{value:.3g} {unit}" if value < 999.5 else f"1000 {unit}"


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
