"""COCO's evaluation from arrays, against the Rust evaluators: `python -m benchmarks detection`.

It times those of them that are installed: `pip install hotcoco ultrafast-pycocotools`.
"""

import gc
import os
import sys
import time
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

import graphmetrics as gm
from benchmarks.timing import duration, heading, row
from graphmetrics.metrics import contract
from graphmetrics.runtime.buffers import Buffers
from graphmetrics.runtime.session import CPU, open_session

PEERS = "hotcoco", "ultrafast_pycocotools"


def workload(rng, images, classes, truths, detections=100):
    """Padded xywh arrays, like a fair detector's on COCO: a few common classes, and mostly low scores."""
    counts = np.minimum(rng.poisson(truths, images), 2 * truths + 6)
    shares = 1 / np.arange(1, classes + 1)
    shares /= shares.sum()

    def boxes(count):
        sizes = np.exp(rng.uniform(2.3, 5.5, (images, count, 1)) + rng.normal(0, 0.25, (images, count, 2)))
        return np.concatenate([rng.random((images, count, 2)) * np.maximum([640, 480] - sizes, 0), sizes], 2)

    target = {"boxes": boxes(counts.max()), "labels": rng.choice(classes, (images, counts.max()), p=shares)}
    target["iscrowd"] = (rng.random(target["labels"].shape) < 0.01).astype(int)
    target["area"] = target["boxes"][..., 2:].prod(2) * 0.7
    rows, source = (
        np.arange(images)[:, None],
        (rng.random((images, detections)) * counts[:, None]).astype(int),
    )
    first = np.arange(detections) < counts[:, None]
    source = np.where(first, np.arange(detections), source)
    near = np.where(first, 0.85, 0.25) > rng.random(first.shape)
    moved, spread = target["boxes"][rows, source], np.where(first, 0.06, 0.25)[..., None]
    moved = np.abs(moved + rng.normal(size=moved.shape) * np.tile(moved[..., 2:], 2) * spread)
    known = rng.random(first.shape) < np.where(near, 0.9, 0.4)
    preds = {
        "boxes": np.where(near[..., None], moved, boxes(detections)),
        "scores": np.where(near & first, rng.beta(3, 2, first.shape), rng.beta(0.6, 8, first.shape)),
        "labels": np.where(known, target["labels"][rows, source], rng.choice(classes, first.shape, p=shares)),
    }
    target["labels"][np.arange(counts.max()) >= counts[:, None]] = -1
    return preds, target | {"image_id": np.arange(images)}


def with_masks(side):
    """The ellipse within each box, as COCO's compressed run lengths."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    unit, masks = (np.stack([np.cos(angles), np.sin(angles)], 1) + 1) / 2, []
    for boxes in side["boxes"]:
        outlines = (boxes[:, None, :2] + unit * boxes[:, None, 2:]).reshape(len(boxes), -1)
        masks.append(coco_mask.frPyObjects(outlines.tolist(), 480, 640))
    return {key: each for key, each in side.items() if key != "boxes"} | {"masks": np.array(masks, object)}


def as_coco(preds, target):
    """The same as the peers take it: images, categories, annotations, and results."""
    count = len(preds["labels"])
    images = [{"id": n, "height": 480, "width": 640} for n in range(count)]
    categories = [{"id": n, "name": str(n)} for n in range(preds["labels"].max() + 1)]
    key, shapes = ("segmentation", "masks") if "masks" in preds else ("bbox", "boxes")

    def entries(side, **keys):
        present = side["labels"] >= 0
        columns = {name: side[own][present].tolist() for name, own in {key: shapes, **keys}.items()}
        columns["image_id"] = present.nonzero()[0].tolist()
        return [dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)]

    truths = entries(target, category_id="labels", iscrowd="iscrowd", area="area")
    truths = [each | {"id": n + 1} for n, each in enumerate(truths)]
    results = entries(preds, category_id="labels", score="scores")
    rows = [[e["image_id"], *e["bbox"], e["score"], e["category_id"]] for e in results if "bbox" in e]
    return images, categories, truths, np.array(rows) if rows else results


def ours(batches, iou_type):
    metric = gm.MeanAveragePrecision(box_format="xywh", iou_type=iou_type, threads=1)
    for batch in batches:
        metric.update(*batch)
    return metric.compute()["map"]


def _summarized(evaluation):
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def whole(library, iou_type, images, categories, truths, results):
    if isinstance(results, list):  # they write into the entries
        results = list(map(dict, results))
    loaded = library.COCO({"images": images, "categories": categories, "annotations": truths})
    evaluation = library.COCOeval(loaded, loaded.loadRes(results), iou_type)
    evaluation.evaluate()
    return _summarized(evaluation)


def streamed(library, categories, batches):
    stream = library.StreamingEval(categories)
    for batch in batches:
        stream.update(*batch)
    return _summarized(stream.finalize())


def listed(side):
    """torchmetrics' form: a dict for each image, without padding."""
    return [
        {key: each[n][labels >= 0] if each.ndim > 1 else each[n] for key, each in side.items()}
        for n, labels in enumerate(side["labels"])
    ]


def compared(name, calls):
    """The least CPU time of five turns each. All must give the same AP."""
    times, values = dict.fromkeys(calls, np.inf), []
    for _ in range(5):
        for key, call in calls.items():
            gc.collect()
            with quiet():
                start = time.process_time()
                values.append(call())
                times[key] = min(times[key], time.process_time() - start)
    assert np.ptp(values) < 1e-12, values
    peers = [times.get(peer) for peer in PEERS]
    leads = [f"{duration(each)} ({each / times['ours']:.1f}x)" if each else "" for each in peers]
    row(name, duration(times["ours"]), *leads)


@contextmanager
def quiet():
    """The peers print from Rust."""
    sys.stdout.flush()
    saved = os.dup(1)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        yield
        sys.stdout.flush()
    os.dup2(saved, 1)
    os.close(saved)


def frame(rng):
    preds, target = workload(rng, 200, 80, 7, 300)
    best_first = np.arange(200)[:, None], np.argsort(-preds["scores"])  # as after NMS
    preds = {key: each[best_first] for key, each in preds.items()}
    feeds = [
        {
            f"{side}.{key}": np.array([each], "f4" if each.dtype == float else None)
            for side, own in zip(("preds", "target"), pair, strict=True)
            for key, each in own.items()
        }
        for pair in zip(listed(preds), listed(target), strict=True)
    ]
    session = open_session(contract.graph(gm.MeanAveragePrecision(box_format="xywh")), CPU)
    ports = [port for port in session.get_inputs() if port.name.startswith("state.")]
    names, times = [port.name for port in session.get_outputs()], {"copied": [], "in place": []}
    for _ in range(5):
        state = {port.name: np.zeros(port.shape, port.type[7:-1]) for port in ports}
        for feed in feeds:
            start = time.process_time()
            results = dict(zip(names, session.run(names, feed | state), strict=True))
            state = {name: results[f"next_{name}"] for name in state}
            times["copied"].append(time.process_time() - start)
        state = {port.name: np.zeros(port.shape, port.type[7:-1]) for port in ports}
        columns = session.get_modelmeta().custom_metadata_map["graphmetrics.in_place"].split()
        buffers = Buffers({n[6:]: each for n, each in state.items()}, [n[6:] for n in columns])
        sides = buffers.bind(session)
        for number, feed in enumerate(feeds):
            start = time.process_time()
            for name, each in feed.items():
                sides[number % 2].bind_cpu_input(name, each)
            session.run_with_iobinding(sides[number % 2])
            times["in place"].append(time.process_time() - start)
    for how, each in times.items():
        row(
            f"a frame of 300 detections in the exported graph, state {how}", duration(np.median(each)), "", ""
        )


def main(seed=0, only=""):
    os.environ["RAYON_NUM_THREADS"] = "1"
    peers = {name: import_module(name) for name in PEERS if find_spec(name)}
    rng = np.random.default_rng(seed)
    heading("COCO's figures from arrays, one thread", "workload", "graphmetrics", *PEERS)
    for name, sizes in {"val": (5000, 80, 7), "crowd": (500, 1, 60), "masks": (500, 80, 7)}.items():
        if only not in name:
            continue
        data, iou_type = workload(rng, *sizes), "segm" if name == "masks" else "bbox"
        data = list(map(with_masks, data)) if name == "masks" else data
        images, categories, truths, results = as_coco(*data)
        calls = {
            key: partial(whole, library, iou_type, images, categories, truths, results)
            for key, library in peers.items()
        }
        compared(name, {"ours": partial(ours, [data], iou_type), **calls})
        if name == "val":
            lists = list(map(listed, data))
            compared("val, as lists of dicts", {"ours": partial(ours, [lists], iou_type), **calls})
            own = {key: list(each) for key, each in groupby(truths, itemgetter("image_id"))}
            theirs = [([images[n]], own.get(n, []), each) for n, each in enumerate(np.split(results, 5000))]
            calls = (
                {"hotcoco": partial(streamed, peers["hotcoco"], categories, theirs)}
                if "hotcoco" in peers
                else {}
            )
            singly = [([found], [wanted]) for found, wanted in zip(*lists, strict=True)]
            compared("val, an image at a time", {"ours": partial(ours, singly, iou_type), **calls})
    if only in "frame":
        frame(rng)
