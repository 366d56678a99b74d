"""Times whole jobs on large inputs beside the scripts that users would write, on Linux.

    python -m benchmarks jobs

Each side is a process of its own, and the two take turns. Their results must agree.
"""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

import graphmetrics as gm
from benchmarks.detection import as_coco, workload
from benchmarks.evaluation import python
from benchmarks.timing import heading, row
from graphmetrics import demo

OURS = "import sys; from graphmetrics.cli import main; main(sys.argv[1:], standalone_mode=False)"
PEAK = "\nprint(open('/proc/self/status').read())"

TABLE = """
import sys, pandas
from sklearn import metrics
table = pandas.read_csv(sys.argv[1])
y, p = table["label"], table["probability"]
metrics.classification_report(y, p > 0.5), metrics.roc_auc_score(y, p), metrics.average_precision_score(y, p)
print(metrics.accuracy_score(y, p > 0.5))
"""

LOGITS = """
import sys, numpy as np, torch, torchmetrics as tm
logits, y = (torch.from_numpy(np.load(name)) for name in sys.argv[1:])
options = dict(task="multiclass", num_classes=logits.shape[1], validate_args=False)
each = [kind(average="none", **options) for kind in (tm.Precision, tm.Recall, tm.F1Score, tm.JaccardIndex)]
curves = [kind(**options) for kind in (tm.AUROC, tm.AveragePrecision, tm.CalibrationError)]
metrics = tm.MetricCollection([tm.Accuracy(**options), *each, *curves])
metrics.update(logits, y)
print(float(metrics.compute()["MulticlassAccuracy"]))
"""

# For class folders, or for images/ beside masks/.
LOADER = """
import os, sys, numpy as np, onnxruntime, torch, torchmetrics as tm
from pathlib import Path
from PIL import Image
session, folder = onnxruntime.InferenceSession(sys.argv[1]), Path(sys.argv[2])
files, dense = sorted(folder.glob("*/*.jpg")), (folder / "masks").is_dir()

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return len(files)

    def __getitem__(self, at):
        path = files[at]
        image = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
        x = torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 255
        return x, np.array(Image.open(folder / f"masks/{path.stem}.png")) if dense else int(path.parent.name)

options = dict(task="multiclass", num_classes=10, validate_args=False)
each = [kind(average="none", **options) for kind in (tm.Precision, tm.Recall, tm.F1Score, tm.JaccardIndex)]
metrics = tm.MetricCollection([tm.Accuracy(**options), *each])
for x, y in torch.utils.data.DataLoader(Data(), 4 if dense else 32, num_workers=os.cpu_count()):
    scores = torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    if dense:
        scores = torch.nn.functional.interpolate(scores, y.shape[1:], mode="bilinear")
    metrics.update(scores.max(1).indices, y.long())
print(float(metrics.compute()["MulticlassAccuracy"]))
"""


COCO = """
import contextlib, io, sys
from faster_coco_eval import COCO, COCOeval_faster
with contextlib.redirect_stdout(io.StringIO()):
    truths = COCO(sys.argv[2])
    run = COCOeval_faster(truths, truths.loadRes(sys.argv[1]), "bbox")
    run.evaluate(), run.accumulate(), run.summarize()
print(run.stats[0])
"""


def measured(code: str, *arguments: object) -> tuple[float, float, str]:
    """Seconds, the process's peak in MiB, and what it printed."""
    seconds, text = python("-c", code + PEAK, *arguments)
    printed, status = text.rsplit("Name:\t", 1)
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024, printed


def race(ours: Sequence[object], script: str = "", *arguments: object, rounds: int = 2) -> list[str]:
    sides = [(OURS, *ours, "--json", "-"), (script, *arguments)][: 1 + bool(script)]
    best = [
        min(runs) for runs in zip(*([measured(*side) for side in sides] for _ in range(rounds)), strict=True)
    ]
    cells = [f"{seconds:.2f} s, {peak:.0f} MiB" for seconds, peak, _ in best]
    if not script:
        return [*cells, "", ""]
    figures = json.loads(best[0][2])["metrics"]
    if abs(figures.get("accuracy", figures.get("map")) - float(best[1][2])) > 1e-4:
        raise SystemExit(f"the two results differ for {ours}")
    return [*cells, f"{best[1][0] / best[0][0]:.1f}x"]


def saved(scratch: Path, random: np.random.Generator, rows: int) -> Iterator[list[str]]:
    labels, table = random.integers(2, size=rows), scratch / "results.csv"
    scores = 1 / (1 + np.exp(1 - 2 * labels + random.normal(size=rows)))
    lines = map("{},{},{}\n".format, range(rows), labels.tolist(), scores.tolist())
    table.write_text("id,label,probability\n" + "".join(lines))
    yield [f"`eval` of a CSV of {rows:,} rows", *race(["eval", table], TABLE, table, rounds=3)]

    labels, files = random.integers(1000, size=rows // 20), [scratch / "logits.npy", scratch / "labels.npy"]
    logits = random.standard_normal((len(labels), 1000), np.float32)
    logits[np.arange(len(labels)), labels] += 4
    np.save(files[0], logits), np.save(files[1], labels)
    what = f"{len(labels):,} x 1,000 saved logits"
    yield [f"`eval` of {what}", *race(["eval", *files], LOGITS, *files, rounds=1)]
    np.save(rounded := scratch / "rounded.npy", logits.round(1))
    yield [f"`compare` of two sets of {what}", *race(["compare", files[0], rounded, files[1]], rounds=1)]

    names = [f"images/{at:012}.png" for at in range(rows)]
    lines = (f"{name},{at % 10},site {at % 7}\n" for at, name in enumerate(names))
    (manifest := scratch / "manifest.csv").write_text("path,label,site\n" + "".join(lines))
    (scratch / "images").mkdir()
    for name in names[: rows // 1000]:
        Image.fromarray(random.integers(256, size=(28, 28), dtype=np.uint8)).save(scratch / name)
    command = "eval", demo.FOLDER / "model.onnx", manifest, "--shard", "1/1000", "--label-kind", "indices"
    yield [f"`eval` of a thousandth of a manifest of {rows:,} rows", *race([*command, "--preprocess", "raw"])]


def small_model(path: Path, random: np.random.Generator, *, dense: bool) -> Path:
    """One convolution, so that the time is that of all else."""
    import onnx.parser

    shape, pool = "10,56,56", "y = Identity(maps)"
    if not dense:
        shape, pool = "10", "top = GlobalMaxPool(maps) y = Flatten(top)"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> small (float[N,3,224,224] x) => (float[N,{shape}] y) '
        f"{{ maps = Conv<strides = [4, 4]>(x, w) {pool} }}"
    )
    weights = random.standard_normal((10, 3, 4, 4), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    return path


def pictures(scratch: Path, random: np.random.Generator, count: int) -> Iterator[list[str]]:
    """Crops of scikit-learn's two photographs."""
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    for what, dense, size in (
        ("JPEGs in class folders", False, count),
        ("JPEGs with masks", True, count // 10),
    ):
        folder = scratch / ("segmented" if dense else "classes")
        for name in ("images", "masks") if dense else map(str, range(10)):
            (folder / name).mkdir(parents=True)
        for at in range(size):
            top, left = random.integers((52, 140))
            crop = photos[at % 2][top : top + 375, left : left + 500]
            Image.fromarray(crop).save(folder / f"{'images' if dense else at % 10}/{at}.jpg", quality=90)
            if dense:
                coarse = Image.fromarray(random.integers(10, size=(6, 8), dtype=np.uint8))
                coarse.resize((500, 375), Image.Resampling.NEAREST).save(folder / f"masks/{at}.png")
        model = small_model(folder.with_suffix(".onnx"), random, dense=dense)
        ours = "eval", model, folder, "--scale", "1/255"
        yield [f"`eval` of {size:,} {what}", *race(ours, LOADER, model, folder)]


def detections(scratch: Path, random: np.random.Generator, count: int) -> Iterator[list[str]]:
    """Beside faster-coco-eval, if that is installed."""
    images, categories, truths, rows = as_coco(*workload(random, count, 80, 7))
    results = [
        {
            "image_id": int(image),
            "category_id": int(label),
            "bbox": [round(x, 2) for x in box],
            "score": score,
        }
        for image, *box, score, label in rows.round(5).tolist()
    ]
    files = scratch / "results.json", scratch / "truths.json"
    files[0].write_text(json.dumps(results))
    files[1].write_text(json.dumps({"images": images, "categories": categories, "annotations": truths}))
    script = COCO if find_spec("faster_coco_eval") else ""
    yield [
        f"`eval` of COCO results for {count:,} images",
        *race(["eval", *files, "--threads", 1], script, *files),
    ]


def states(scratch: Path, random: np.random.Generator, count: int) -> Iterator[list[str]]:
    """Each from another device, with data of its own."""
    paths = [scratch / f"{at}.state" for at in range(count)]
    for path in paths:
        scores = random.standard_normal((50, 10), np.float32)
        gm.evaluate(scores, random.integers(10, size=50), state=path, curves=False)
    yield [f"`report` of {count:,} states", *race(["report", *paths], rounds=1)]


def main(seed: int = 0, only: str = "") -> None:
    """`only` is "saved", "pictures", "detections" or "states"; or "quick", for few samples."""
    heading("Whole jobs", "job", "graphmetrics", "script", "lead")
    with tempfile.TemporaryDirectory() as name:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{name}/bytecode"
        for code in "import graphmetrics.evaluation.api", "import torchmetrics":  # writes their bytecode
            python("-c", code)
        for jobs, size in (saved, 1_000_000), (pictures, 2000), (detections, 5000), (states, 1000):
            if only in ("", "quick", jobs.__name__):
                for cells in jobs(
                    Path(name), np.random.default_rng(seed), size // (50 if only == "quick" else 1)
                ):
                    row(*cells)
