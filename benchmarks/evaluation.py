"""Times `eval`, `compare` and `report`, and measures their memory, on Linux.

    python -m benchmarks evaluation

The MNIST model and test set are read from ../shared/data; without them the demo's stand in. ResNet-18 has
random weights and is fed made-up JPEGs of ImageNet's usual size, since neither affects time.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

import graphmetrics as gm
from benchmarks.timing import heading, row
from graphmetrics import demo
from graphmetrics.evaluation.runner import Runner

MNIST = Path(__file__).parents[2] / "shared" / "data"

Row = tuple[str, str]

# What a user would write today for the same headline and per-class figures, without intervals.
GLUE = """
import sys
import numpy as np, onnxruntime, torch, torchmetrics as tm
session, data = onnxruntime.InferenceSession(sys.argv[1]), np.load(sys.argv[2])
x, y, (port,) = data["x"].astype(np.float32) * float(sys.argv[3]), data["y"], session.get_inputs()
step = 1 if port.shape[0] == 1 else 32
feeds = ({port.name: x[at : at + step]} for at in range(0, len(x), step))
logits = np.concatenate([session.run(None, feed)[0] for feed in feeds])
options = dict(task="multiclass", num_classes=10, validate_args=False)
each = [kind(average="none", **options) for kind in (tm.Precision, tm.Recall, tm.F1Score, tm.JaccardIndex)]
metrics = tm.MetricCollection([tm.Accuracy(**options), *each])
metrics.update(torch.from_numpy(logits), torch.from_numpy(y).long())
print(float(metrics.compute()["MulticlassAccuracy"]))
"""

# The kernel's high-water mark starts afresh at exec, which `ru_maxrss` does not.
PEAK = """
import re, sys
from graphmetrics.cli import main
main(sys.argv[1:], standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

RESNET = """
import sys, torch
from torch import nn

def conv(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)

class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.main = nn.Sequential(conv(inputs, outputs, 3, stride), nn.ReLU(), conv(outputs, outputs, 3, 1))
        self.skip = nn.Identity() if stride == 1 else conv(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.main(x) + self.skip(x)).relu()

widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
blocks = [Block(before, after, after // before) for before, after in zip(widths, widths[1:])]
stem = [conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
model = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), sys.argv[1], opset_version=18, external_data=False)
"""


def python(*arguments: object) -> tuple[float, str]:
    began = perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)
    return perf_counter() - began, done.stdout


def median_seconds(repeats: int, *arguments: object) -> tuple[float, str]:
    runs = [python(*arguments) for _ in range(repeats + 1)][1:]
    return statistics.median(seconds for seconds, _ in runs), runs[0][1]


def image_folder(folder: Path, count: int, classes: int, size: tuple[int, int]) -> Path:
    coarse = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size).save(source := folder.with_suffix(".jpg"), quality=90)
    for at in range(count):
        (folder / str(at % classes)).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / str(at % classes) / f"{at}.jpg")
    return folder


def whole_processes(scratch: Path, mnist: Path | None, repeats: int) -> Iterator[Row]:
    model, data, scale, name = demo.FOLDER / "model.onnx", demo.FOLDER / "data.npz", 1.0, "the demo's model"
    if mnist is not None:
        model, data, scale, name = mnist / "mnist_cnn.onnx", mnist / "mnist_test.npz", 1 / 255, "MNIST"
    command = "-m", "graphmetrics.cli"
    ours, text = median_seconds(repeats, *command, "eval", model, data, "--scale", scale, "--json", "-")
    theirs, accuracy = median_seconds(repeats, "-c", GLUE, model, data, scale)
    if abs(json.loads(text)["metrics"]["accuracy"] - float(accuracy)) > 1e-6:
        raise SystemExit("the two accuracies differ")
    yield f"`eval` of {name}, whole process", f"{ours:.2f} s"
    yield "the same by onnxruntime and torchmetrics", f"{theirs:.2f} s ({theirs / ours:.1f} times as long)"
    compare = *command, "compare", model, model, data, "--scale", scale
    yield f"`compare` of {name} with itself", f"{median_seconds(repeats, *compare)[0]:.2f} s"
    yield (
        "the same with `--html`",
        f"{median_seconds(repeats, *compare, '--html', scratch / 'page.html')[0]:.2f} s",
    )
    states = [scratch / f"{shard}.state" for shard in range(1, 5)]
    for shard, state in enumerate(states, 1):
        python(*compare, "--shard", f"{shard}/4", "--state", state)
    yield "`report` of its four shards", f"{median_seconds(repeats, *command, 'report', *states)[0]:.2f} s"


def overhead(model: Path, folder: Path, count: int) -> Iterator[Row]:
    """All of `gm.evaluate` but the model's calls: loading it, and any wait for decoding, count too."""
    inside, predict = [], Runner.predict

    def timed(runner: Runner, *given: Any) -> Any:
        predictions = predict(runner, *given)
        inside.extend(predictions.nanoseconds)
        return predictions

    Runner.predict = timed
    began = perf_counter()
    repr(gm.evaluate(model, folder, resize=256, scale=1 / 255, mean=0.45, std=0.225, threads=1))
    whole, calls = perf_counter() - began, sum(inside) / 1e9
    Runner.predict = predict
    yield f"ResNet-18 on {count:,} JPEGs, one thread", f"{whole:.1f} s, of which the model {calls:.1f} s"
    yield "share of that run outside the model's calls", f"{1 - calls / whole:.1%}"


def memory(name: str, model: Path, folders: dict[int, Path], *options: object) -> Iterator[Row]:
    peaks = [
        int(python("-c", PEAK, "eval", model, data, *options)[1].split()[-1]) / 1024
        for data in folders.values()
    ]
    few, many = folders
    yield (
        f"peak memory, {name}, {few:,} and {many:,} images",
        f"{peaks[0]:.0f} and {peaks[1]:.0f} MiB ({peaks[1] / peaks[0]:.2f} times)",
    )


def main(seed: int = 0, only: str = "") -> None:
    """With `only="quick"`, few samples, to see that it runs."""
    count, repeats = (100, 1) if only == "quick" else (2000, 5)

    def show(rows: Iterator[Row]) -> None:
        for cells in rows:
            row(*cells)

    heading("Evaluation", "what", "measured")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # As in an installed package, both sides start from compiled bytecode, which a first run writes.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        show(whole_processes(scratch, MNIST if MNIST.is_dir() else None, repeats))
        python("-c", RESNET, resnet := scratch / "resnet18.onnx")
        photos = {n: image_folder(scratch / f"photos{n}", n, 1000, (500, 375)) for n in (count // 10, count)}
        show(overhead(resnet, photos[count], count))
        show(memory("ResNet-18", resnet, photos, "--resize", 256, "--scale", "1/255"))
        icons = {n: image_folder(scratch / f"icons{n}", n, 10, (28, 28)) for n in (count, count * 10)}
        show(memory("the demo's model", demo.FOLDER / "model.onnx", icons))
