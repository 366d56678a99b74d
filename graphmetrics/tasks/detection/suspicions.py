"""Signs that a detector's figures would measure a mistake in the set-up, and not the detector."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.objects import Objects, objects_of
from graphmetrics.tasks.detection.detector import BOX_FORMATS, Detector
from graphmetrics.tasks.detection.rows import THRESHOLDS
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.source import Source

_ENOUGH = 8  # so many objects found, if they are most, confirm a format
_SHARE = 0.1  # of images or boxes: fewer that are odd come by chance
_STRETCHED = (
    "The images were stretched to the model's size, and YOLO models are trained on letterboxes. Pass "
    "--preprocess yolox or --preprocess ultralytics, or --letterbox --pad 114."
)


def require_box_format(
    detector: Detector, source: Source, examples: Iterable[Any], missed: Callable[[Array, Target], float]
) -> None:
    """Corners with x and y swapped look like any others. Only labels tell them apart."""
    held, objects, found = [], 0.0, dict.fromkeys(BOX_FORMATS, 0.0)
    own = detector.box_format
    for inputs, frames, preds, target in examples:
        if count := missed(preds[:, :0], target):
            held.append((inputs, frames, target, count))
            objects, found[own] = objects + count, found[own] + count - missed(preds, target)
            if found[own] >= max(_ENOUGH, objects / 2):
                return
    if found[own] >= objects / 2:
        return
    rivals = [replace(detector, box_format=form) for form in BOX_FORMATS if form != own]
    for inputs, frames, target, count in held:
        raw = source.outputs_for(inputs)
        for rival in rivals:
            with suppress(ValueError):  # its boxes are inverted
                found[rival.box_format] += count - missed(rival.detect(raw, frames), target)
    best = max(found, key=found.__getitem__)
    if found[best] >= 1.5 * found[own] + 4:
        raise ValueError(
            f"in {len(held)} images, {source.name} finds {found[best]:.0f} of {objects:.0f} objects with its "
            f"boxes read as {best}, and {found[own]:.0f} as {own}; choose with --box-format {best} or "
            f"--box-format {own}"
        )


def of_model(source: Source, detector: Detector) -> list[str]:
    stretched = not any(feeder.steps.letterbox or feeder.steps.resize for feeder in source.feeders)
    return detector.warnings + [_STRETCHED] * (stretched and detector.head.startswith("yolo"))


def of_results(results: Objects, dataset: Dataset) -> list[str]:
    found, counts = [], np.diff(results.starts)
    labelled = np.diff(objects_of(dataset).starts) > 0
    bare = np.count_nonzero(labelled & (counts == 0))
    if counts.any() and bare > max(2, _SHARE * labelled.sum()):
        found.append(
            f"{bare:,} of the {labelled.sum():,} images with objects have no result, and their objects count "
            "as missed. If the detector saw only some images, give the labels of those."
        )
    if (boxes := results.fields.get("boxes")) is not None:
        some = np.arange(0, len(boxes), len(boxes) // 20_000 + 1)
        limits = dataset.columns["size"].read(0, len(counts))[results.starts.searchsorted(some, "right") - 1]
        ends, limits = boxes[some, :2] + boxes[some, 2:], limits[:, ::-1]
        outside = ((ends > 1.05 * limits + 1) & (limits > 0)).any(1)
        if outside.sum() > max(2, _SHARE * len(some)):
            found.append(
                f"{outside.mean():.0%} of the results reach well outside their images. If they are in the "
                "pixels of the model's input, undo its resize and letterbox."
            )
    return found


def of_limits(classes: Sequence[Json], lacking: set[str], cut: int) -> list[str]:
    """What holds the figures down: classes that the model cannot give, and images that the limit `cut`."""
    found, present = [], [row for row in classes if row["support"] and "map" in row]
    own = [row["map"] for row in present if row["name"] not in lacking]
    if names := [row["name"] for row in present if row["name"] in lacking]:
        found.append(
            f"The model lacks {len(names):,} of the {len(present):,} classes that have objects, such "
            f"as {names[0]!r}, and each counts as 0."
            + (f" Over the {len(own):,} that it has, map is {np.mean(own):.4f}." if own else "")
        )
    if cut:
        found.append(
            f"In {cut:,} image{'s' * (cut > 1)} the limit on detections cuts objects off, which lowers "
            "every figure, as it does in COCO's own tools. Raise it with --max-detections."
        )
    return found


def of_scores(report: Json, above: Array, decoding: Json, cautions: Sequence[str]) -> list[str]:
    """`above` counts the detections from each of `THRESHOLDS` up. `cautions` were given at the start."""
    if not above[0]:
        return ["There are no detections at all. Check the preprocessing, --head and --min-score."]
    if report["counted"] >= 10 and report["correct"] < 0.02 * report["counted"]:
        return ["Hardly any object is found. Check the preprocessing, the classes' order and --head."]
    lowest, asked = THRESHOLDS[np.count_nonzero(above == above[0]) - 1], decoding["min_score"] or 0
    # Each of a detector's own warnings already says where its low scores went.
    explained = "head" in decoding and any(each != _STRETCHED for each in cautions)
    if above[0] >= 10 and max(0.1, asked + 0.01) <= lowest <= 1 and not explained:
        return [
            f"No score is below {lowest:g}, so the detections seem to have been cut there, which lowers "
            "AP. Published figures keep them down to 0.001."
        ]
    return []
