"""What a `ScoreProfile` costs on a device, and `drift` over a fleet.

    python -m benchmarks field

Needs the `dev` extra. The first run downloads ResNet-18's weights (47 MB) into .cache/.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import graphmetrics as gm
from benchmarks.attached import SECONDS, overhead, resnet18, stepper
from benchmarks.timing import heading, row

DEVICES, FRAMES = 1000, 500


def main(seed: int, only: str) -> None:
    random, names = np.random.default_rng(seed), [f"class number {n}" for n in range(1000)]
    heading("A profile of 1,000 classes", "what", "measured", "target")
    with tempfile.TemporaryDirectory() as temporary:
        folder, image = Path(temporary), resnet18.images(1)
        for name, model in ("ResNet-18", resnet18.float_model()), ("its int8 form", resnet18.int8_model()):
            (path,) = gm.attach(model, gm.ScoreProfile(), folder / "field.onnx", values=False)
            alone, added = overhead(4 * SECONDS, stepper(model, image=image), stepper(path, image=image))
            row(f"added to {name}, one thread", f"{added:.3f} of {alone:.1f} ms ({added / alone:.2%})", "1%")
        logits, profile = random.normal(0, 3, (5000, 1000)).astype("f4"), gm.ScoreProfile(classes=names)
        states = [folder / f"{n}.state" for n in range(DEVICES + 1)]
        for state in states:
            profile.reset()
            profile.update(logits[random.integers(0, len(logits), FRAMES)])
            profile.save(state)
        row("a state, with its names", f"{states[0].stat().st_size / 1000:.0f} KB", "64 KB")
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [sys.executable, "-m", "graphmetrics.cli", "drift", *states], capture_output=True, check=True
        )
        spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        row(f"`drift` of {DEVICES:,} states, the whole command", f"{spent:.1f} s of CPU time", "5 s")
