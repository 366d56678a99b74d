"""`update` beside torchmetrics, torcheval, Keras and plain numpy, at one thread and at all."""

import statistics

import numpy as np
import torch

from benchmarks.cells import OURS, cells
from benchmarks.timing import CORES, duration, heading, race, row

LIBRARIES = "torchmetrics", "torchmetrics unchecked", "torcheval", "Keras"


def main(seed=0, only=""):
    for threads in dict.fromkeys((1, CORES)):
        torch.set_num_threads(threads)
        columns = *OURS, *LIBRARIES, "numpy", "one read"
        heading(f"update, {threads} thread(s)", "input", *columns, "lead", "lead from torch")
        leads, over_defaults, behind_numpy, missed = [], [], [], []
        for cell in cells(np.random.default_rng(seed)):
            if only not in str(cell):
                continue
            preds, target, weight = cell.data(np.random.default_rng(seed))
            contestants = cell.contestants(preds, target, weight, threads)
            _require_agreement(cell, contestants)
            read = {"one read": preds.view(np.uint8).max}
            times = race({name: each.update for name, each in contestants.items()} | read)
            ours = times["graphmetrics"]
            fastest = min(times[name] for name in LIBRARIES if name in times)
            leads.append([fastest / times[name] for name in OURS])
            if min(leads[-1]) < cell.target:
                missed.append(str(cell))
            if "torchmetrics" in times:
                over_defaults.append(times["torchmetrics"] / ours)
            if cell.rivals_numpy and times["numpy"] < ours:
                behind_numpy.append(str(cell))
            row(cell, *(duration(times.get(name)) for name in columns), *(f"{x:.1f}x" for x in leads[-1]))
        mean, from_torch = map(statistics.geometric_mean, zip(*leads, strict=True))
        print(
            f"\nGeometric mean: {mean:.1f}x the fastest library ({from_torch:.1f}x from torch), "
            f"{statistics.geometric_mean(over_defaults or [np.nan]):.1f}x torchmetrics at its defaults. "
            f"Under 2x: {sum(lead < 2 for lead, _ in leads)} of {len(leads)}. "
            f"Under their target: {'; '.join(missed) or 'none'}. "
            f"Masks and long batches where numpy wins: {'; '.join(behind_numpy) or 'none'}."
        )


def _require_agreement(cell, contestants):
    values = {}
    for name, each in contestants.items():
        each.update()
        values[name] = float(each.value())
    # The peers sum in float32, and place scores on a threshold differently.
    if not np.allclose(list(values.values()), values["graphmetrics"], rtol=0, atol=1e-4):
        raise SystemExit(f"the results for {cell} differ: {values}")
