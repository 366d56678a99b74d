"""What metrics cost under bare onnxruntime: attached to a model, and as graphs of their own.

    python -m benchmarks attached

Needs the `dev` extra. The first run downloads ResNet-18's weights (47 MB) into .cache/.
"""

import itertools
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import graphmetrics as gm
from benchmarks.timing import heading, row
from graphmetrics.runtime.session import Device, open_session, ort

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "export"))
import bare
import detectors
import resnet18
import zoo

SECONDS = 2
DETECTION = Path(__file__).parents[2] / "shared" / "data" / "detection"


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


def hosted(path: Path, frames: list[dict[str, Any]]) -> Callable[[], object]:
    """A frame a call, as the C host runs it: the columns of records are updated in place."""
    session = open_session(path, Device(threads=1))
    state = {name: ort.OrtValue.ortvalue_from_numpy(each) for name, each in bare.zero_state(session).items()}
    in_place = session.get_modelmeta().custom_metadata_map.get("graphmetrics.in_place", "").split()
    binding, turns = session.io_binding(), itertools.cycle(frames)
    taken = [port.name for port in session.get_inputs() if port.name not in state]
    outputs = [port.name for port in session.get_outputs()]
    for name, value in state.items():
        binding.bind_ortvalue_input(name, value)
    for name in outputs:
        if (own := name.removeprefix("next_")) in in_place:
            binding.bind_ortvalue_output(name, state[own])
    made = [name for name in outputs if name.removeprefix("next_") not in in_place]

    def step() -> None:
        frame = next(turns)
        for name in taken:
            binding.bind_cpu_input(name, frame[name])
        for name in made:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        for name, value in zip(made, binding.get_outputs()[len(in_place) :], strict=True):
            if name.startswith("next_state."):
                binding.bind_ortvalue_input(name.removeprefix("next_"), value)

    return step


def detector(folder: Path, random: np.random.Generator) -> None:
    model, photos = DETECTION / "models" / "yolox_nano.onnx", DETECTION / "photos"
    if not model.is_file():
        print(f"\nThe attached detector is left out: {DETECTION} is absent.")
        return
    heading("Attached to YOLOX-nano, one thread", "part", "ms a frame", "target", "met")
    arrays = detectors.as_a_device_feeds(photos / "instances.json", photos / "images", 416)
    arrays["images"] = arrays["images"][:, ::-1].copy()
    frames = [
        {name: each[at : at + 1] for name, each in arrays.items()} for at in range(len(arrays["frame"]))
    ]
    for frame in frames:  # a host feeds no padding
        truths = max(1, int((frame["target.labels"] >= 0).sum()))
        frame |= {n: e[:, :truths].copy() for n, e in frame.items() if n.startswith("target.") and e.ndim > 1}
    metric = gm.MeanAveragePrecision()
    (whole,) = gm.attach(model, metric, folder / "detector.onnx", capacity=1_000_000)
    # The same file, cut off before the matching.
    decoded = onnx.load(whole)
    ends = [f"graphmetrics/{name}" for name in ("boxes", "scores", "labels")]
    del decoded.graph.output[1:], decoded.graph.input[2:], decoded.metadata_props[:]
    last = max(at for at, node in enumerate(decoded.graph.node) if node.output[0] in ends)
    del decoded.graph.node[last + 1 :]
    decoded.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ends)
    onnx.save(decoded, folder / "decoded.onnx")
    times = take_turns(
        15 * SECONDS, *(hosted(each, frames) for each in (model, folder / "decoded.onnx", whole))
    )
    decoding, matching = np.median(np.diff(times), axis=0)
    row("the model", f"{np.median(times[:, 0]):.2f}", "", "")
    row("decoding and NMS", f"{decoding:.2f}", "", "")
    row("matching", f"{matching:.2f}", "0.3", "yes" if matching < 0.3 else "NO")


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
    """`only` is "attached", "detector" or "exported". All on one thread."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for table in (attached, detector, exported):
            if only in table.__name__:
                table(Path(folder), np.random.default_rng(seed))
