"""What metrics cost under bare onnxruntime: attached to a model, and as graphs of their own.

    python -m benchmarks attached

Needs the `dev` extra. The first run downloads ResNet-18's weights (47 MB) into .cache/.
"""

import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import graphmetrics as gm
from benchmarks.timing import heading, row
from graphmetrics.runtime.session import Device, open_session

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "export"))
import bare
import resnet18
import zoo

SECONDS = 2


def stepper(path: Path, **feed: Any) -> Callable[[], object]:
    """One batch as a host runs it: every output fetched, and the state fed back."""
    session = open_session(path, Device(threads=1))
    names = [output.name for output in session.get_outputs()]
    feed |= bare.zero_state(session)
    carried = [(name[len("next_") :], at) for at, name in enumerate(names) if name.startswith("next_state.")]

    def step() -> None:
        results = session.run(names, feed)
        feed.update((name, results[at]) for name, at in carried)

    return step


def take_turns(seconds: float, *steps: Callable[[], object]) -> Any:
    """Milliseconds, `[rounds, steps]`. Call by call, shuffled: drift would drown a difference of 1%."""
    random = np.random.default_rng(0)
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < 8 or time.perf_counter() < end:
        times = np.zeros(len(steps))
        for at in random.permutation(len(steps)):
            start = time.perf_counter()
            steps[at]()
            times[at] = time.perf_counter() - start
        rounds.append(times)
    return 1e3 * np.array(rounds[3:])


def overhead(
    seconds: float, plain: Callable[[], object], attached: Callable[[], object]
) -> tuple[float, float]:
    times = take_turns(seconds, plain, attached)
    return float(np.median(times[:, 0])), float(np.median(times[:, 1] - times[:, 0]))


def attached(folder: Path, random: np.random.Generator) -> None:
    heading(
        "Attached metrics, one thread",
        "model, batch 1",
        "metrics",
        "model alone, ms",
        "added, ms",
        "target",
        "met",
    )
    image, path = resnet18.images(1), folder / "attached.onnx"
    for name, model in (("ResNet-18", resnet18.float_model()), ("ResNet-18, int8", resnet18.int8_model())):
        suite = {"top1": gm.Accuracy(), "f1": gm.F1Score(average="macro"), "top5": gm.Accuracy(top_k=5)}
        (_,) = gm.attach(model, gm.MetricCollection(suite), path)
        joined = stepper(path, image=image, target=np.array([698]))
        alone, added = overhead(4 * SECONDS, stepper(model, image=image), joined)
        cost = f"{added:.3f} ({added / alone:.1%})"
        row(name, "accuracy, F1, top-5", f"{alone:.2f}", cost, "3%", "yes" if added <= 0.03 * alone else "NO")

    frame, mask = (
        random.normal(size=(1, 3, 256, 256)).astype(np.float32),
        random.integers(0, 2, (1, 256, 256)),
    )
    cells = (2 * mask + (frame[:, 0] > 0)).ravel()
    bincount = float(np.median(take_turns(SECONDS / 2, lambda: np.bincount(cells, minlength=4))))
    limit = max(0.4, 2 * bincount)
    for size in ("256, 256", "H, W"):
        network = zoo.segmenter(channels=1, tail="y = Sigmoid(z)", size=size, output=f"float[N, 1, {size}]")
        model = zoo.save(network, folder)
        (_,) = gm.attach(model, gm.JaccardIndex(), path)
        joined = stepper(path, x=frame, target=mask)
        alone, added = overhead(SECONDS, stepper(model, x=frame), joined)
        name = f"256 x 256 mask, declared [N, 1, {size}]"
        target = f"{limit:.2f} ms (bincount takes {bincount:.2f})"
        row(name, "binary IoU", f"{alone:.2f}", f"{added:.3f}", target, "yes" if added <= limit else "NO")


def exported(folder: Path, random: np.random.Generator) -> None:
    heading(
        "Exported graphs under bare onnxruntime, one thread",
        "graph",
        "preds",
        "with values, ms",
        "state only, ms",
    )
    cases = [
        (gm.Accuracy(num_classes=10), (1, 10)),
        (gm.F1Score(num_classes=1000, average="macro"), (1, 1000)),
        (gm.F1Score(num_classes=1000, average="macro"), (256, 1000)),
        (gm.ConfusionMatrix(num_classes=100), (1, 100)),
        (gm.JaccardIndex(num_classes=21), (1, 21, 256, 256)),
        (gm.AUROC(task="binary", scores="probabilities"), (1,)),
        (gm.AUROC(task="binary", scores="probabilities"), (1, 256, 256)),
    ]
    for metric, shape in cases:
        labels = shape if metric.task == "binary" else (shape[0], *shape[2:])
        feed = {"preds": random.random(shape, np.float32), "target": random.integers(0, 2, labels)}
        steps = []
        for values in (True, False):
            metric.export(folder / "graph.onnx", shape=(None, *shape[1:]), values=values)
            steps.append(stepper(folder / "graph.onnx", **feed))
        row(
            metric.name,
            list(shape),
            *(f"{ms:.3f}" for ms in np.median(take_turns(SECONDS / 2, *steps), axis=0)),
        )


def main(seed: int = 0, only: str = "") -> None:
    """`only` is "attached" or "exported". All on one thread."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for table in (attached, exported):
            if only in table.__name__:
                table(Path(folder), np.random.default_rng(seed))
