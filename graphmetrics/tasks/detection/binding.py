"""Binds detection to labelled boxes, and to a detector's outputs or its saved results."""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphmetrics.data.annotations import is_results, open_objects
from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.preprocessing import Frame
from graphmetrics.data.sources import is_path
from graphmetrics.data.spans import Span
from graphmetrics.model import Model
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.detection.saved import SavedResults, detections
from graphmetrics.tasks.labels import label_columns
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.options import OF_BOXES, HeadOptions, Settings
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.source import Decoder, Frames, Output, Source

if TYPE_CHECKING:
    from graphmetrics.data.objects import Objects
    from graphmetrics.tasks.detection.detector import Detector

_OF_HEADS = "head", "box_format", "nms_iou"
# Options that no detector takes. It may be given `dequantize`, for another runtime's codes.
_FOREIGN = "scores", "class_axis", "ignore_index", "label_map", "label_kind", "mask_colors", "score_at"
_IMAGES = np.dtype([("image_id", np.int64), ("size", np.int64, 2)])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _given(settings: Settings, names: Sequence[str]) -> list[str]:
    return [name for side in settings.sides for name in names if getattr(side.heads[0], name) is not None]


def _lists_entries(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(64).lstrip().startswith(b"[")


class DetectionBinding(Binding):
    """Detections and truths are structured arrays, [images, objects], whose fields are the metric's keys."""

    real, needs_model = False, True

    def __init__(self, *given: Any) -> None:
        self._detectors: list[Detector | None] = []  # by source; None for saved results
        super().__init__(*given)

    @classmethod
    def own_data(cls, data: Any, models: Sequence[Any], settings: Settings) -> Dataset | None:
        options, images = settings.heads[0], settings.images
        if is_path(options.labels) and is_results(options.labels) and is_path(data) and Path(data).is_dir():
            data, images = options.labels, data
        elif options.labels is not None:
            return None
        saved = any(model is not None and is_path(model) and is_results(model) for model in models)
        if (
            saved
            and is_path(data)
            and is_results(data)
            and Path(data).is_file()
            and _lists_entries(Path(data))
        ):
            raise ValueError(
                f"{data} is a list, as results are; give the results first, and then COCO's labels"
            )
        dataset = open_objects(
            data,
            images=images,
            split=settings.split,
            iou_type=options.iou_type,
            names=options.classes if isinstance(options.classes, list) else None,
            detection=bool(options.task or _given(settings, OF_BOXES) or saved),
            needs_images=not all(map(is_results, models)),
        )
        stored = (is_results(m) or (is_path(m) and Path(m).is_dir() and not settings.like) for m in models)
        if dataset and dataset.images is None and not all(stored):
            raise ValueError(
                f"{data} lists its images, and a model needs them; name their folder with --images"
            )
        return dataset

    @classmethod
    def is_shown_by(cls, models: Sequence[Source], dataset: Dataset | None, settings: Settings) -> bool:
        if _given(settings, OF_BOXES):
            return True
        labelled = dataset is None or settings.labels or label_columns(dataset)
        files = [each.model for each in models if each.model]
        if (labelled and not settings.no_labels) or not files or _given(settings, ("output", *_FOREIGN)):
            return False
        from graphmetrics.tasks.detection.heads import could_be_detector

        return all(map(could_be_detector, files))

    @classmethod
    def stated_preprocessing(cls, model: Model) -> dict[str, Any]:
        from graphmetrics.tasks.detection.evidence import stated_preprocessing

        return stated_preprocessing(model)

    @classmethod
    def open_saved(cls, reference: Any, settings: Settings, **_: bool) -> Source:
        return SavedResults(reference, settings)

    def _candidates(self, dataset: Dataset) -> list[Column]:
        return []

    def _choose(self, candidates: list[Column], dataset: Dataset) -> Column | None:
        if self._objects is None and len(self.sources) == 1:
            raise ValueError(
                f"{dataset.source} has no labelled boxes: expected COCO JSON with --images, "
                "images/ beside labels/ or a data.yaml, or Pascal VOC's XML. For .txt or .xml files beside "
                "their images, pass --task detection"
            )
        return self._objects

    @property
    def _objects(self) -> "Objects | None":
        from graphmetrics.data.objects import Objects

        found = self.dataset.columns.get("objects")
        return found if isinstance(found, Objects) else None

    def _open(
        self, source: Source, options: HeadOptions, inputs: list[Array], labels: Array | None
    ) -> Output:
        dequantizes = any(each.dequantizes for each in self.sources)
        for name in _given(self.settings, _FOREIGN if dequantizes else ("dequantize", *_FOREIGN)):
            raise ValueError(f"{_flag(name)} does not apply to detection; remove it")
        if source.model is None:
            self._detectors.append(None)
            return source.open_output(options, inputs, labels)
        if options.iou_type not in (None, "bbox"):
            raise ValueError(
                f"only boxes are read from {source.name}; for --iou-type {options.iou_type}, score its saved "
                "COCO results"
            )
        size, detector, names = self._read_model(source, source.model, options, inputs)
        self._detectors.append(detector)

        def decode(calls: Sequence[Sequence[Any]], frames: Frames) -> Array:
            known, step = [frame or Frame(size) for frame in frames], source.batch_size or 1
            raw = (dict(zip(detector.output_names, call, strict=True)) for call in zip(*calls, strict=True))
            found = [detector.detect(each, known[at * step :][:step]) for at, each in enumerate(raw)]
            return np.concatenate(found)

        smooth = None if detector.labels or detector.logits else detector.proposals
        source.decoders.append(Decoder(detector.output_names, decode, smooth))
        return detections(len(names) or None, detector.read_as, names)

    def _read_model(
        self, source: Source, model: Model, options: HeadOptions, inputs: list[Array]
    ) -> tuple[tuple[int, int], "Detector", Sequence[str]]:
        """The input's size, the detector, and the classes that its labels index."""
        from graphmetrics.data.categories import match_classes
        from graphmetrics.tasks.detection.heads import read_detector
        from graphmetrics.tasks.detection.inputs import image_axes

        images = inputs[0]
        height, width = (images.shape[axis] for axis in image_axes(source.feeders[0].port))
        size = height, width
        archived = source.archive.heads[0].classes if source.archive and source.archive.heads else None
        names: Sequence[str] | None = options.classes if isinstance(options.classes, list) else archived
        objects = None if self.settings.no_labels else self._objects
        labelled = None if objects is None else len(objects.names)
        detector = read_detector(model, source.outputs_for(inputs), size, options, names, labelled=labelled)
        names = names or detector.names
        if objects is None:
            return size, detector, names or [*map(str, range(detector.count or 0))]
        table, reading = match_classes(
            objects.categories, detector.count, names, options.label_offset, detector.seen
        )
        return (
            size,
            replace(detector.with_classes(table), read_as=detector.read_as | {"classes": reading}),
            objects.names,
        )

    def _settle(self) -> Json:
        options, models = self.options, [each for each in self._detectors if each]
        for name in () if models else _given(self.settings, _OF_HEADS):
            raise ValueError(
                f"{_flag(name)} is about a model's outputs, and the results are saved; remove it"
            )
        if self.column is None and options.iou_type not in (None, "bbox"):
            raise ValueError("without labels, only boxes are compared; remove --no-labels or --iou-type")
        labelling = {key: getattr(options, key) for key in ("label_offset", "mask_orientation")}
        labelling["detections"] = [
            {"min_score": own.min_score}
            if each is None
            else {key: getattr(each, key) for key in ("head", "box_format", "min_score", "nms_iou", "most")}
            | {"classes": None if each.classes is None else zlib.crc32(each.classes.tobytes())}
            for own, each in zip(self.sides, self._detectors, strict=True)
        ]
        if (objects := self._objects) is not None:
            ids = self.dataset.columns["image_id"].read(0, len(objects))
            self._ids = _unique(
                ids.argsort().argsort(), zlib.crc32(ids.tobytes() + objects.fields["boxes"].tobytes())
            )
        return {
            "name": "detection",
            "output": self.outputs[0].name,
            "scores": self.scores,
            "dense": False,
            "labelled": self.column is not None,
            "labelling": json.loads(json.dumps(labelling)),
            "classes": list(self.output.names or ()),
            "iou_type": options.iou_type or "bbox",
            "threshold": options.threshold,
            "max_detections": options.max_detections,
            "cautions": [self._cautions(*each) for each in zip(self.sources, self._detectors, strict=True)],
            "lacking": [self._lacking(each) for each in self._detectors],
        }

    def _cautions(self, source: Source, detector: "Detector | None") -> list[str]:
        from graphmetrics.tasks.detection import suspicions

        if detector:
            return suspicions.of_model(source, detector)
        return suspicions.of_results(source.results, self.dataset) if isinstance(source, SavedResults) else []

    def _lacking(self, detector: "Detector | None") -> list[int]:
        """The labels' classes that the model cannot give."""
        if detector is None or detector.classes is None:
            return []
        return sorted({*range(len(self.output.names or ()))} - {*detector.classes.tolist()})

    def check_reading(
        self, source: Source, examples: Iterable[Any], loss: Callable[[Array, Target], float]
    ) -> None:
        from graphmetrics.tasks.detection.suspicions import require_box_format

        at = self.sources.index(source)
        if (detector := self._detectors[at]) and not detector.grid and self.sides[at].box_format is None:
            require_box_format(detector, source, examples, loss)

    def read_as(self) -> ReadAs:
        stated = self.settings.stated_task
        why = "given" if stated else "the labels are boxes" if self._objects else "the models give boxes"
        found = super().read_as() | {"task": ("detection", why)}
        return {what: found[what] for what in found if what != "labels"}

    def read(self, span: Span, frames: Frames) -> Target:
        from graphmetrics.data.objects import turn_upright

        dataset, images, truths = span.dataset, np.zeros(len(span), _IMAGES), None
        if self._objects is None:
            marks = dataset.identities(span.start, span.stop).astype(np.int64)
            images["image_id"] = _unique(np.array(span.rows) + dataset.first, marks)
        else:
            images["image_id"], images["size"] = (
                self._ids[span.start : span.stop],
                span.read(dataset.columns["size"]),
            )
        if self.column is not None:
            truths = stored = span.read(self.column)
            if seen := [frame for frame in frames if frame]:
                truths = turn_upright(dataset, span.start, stored, seen, self.options.mask_orientation)
            if None in self._detectors and seen and (truths["boxes"] != stored["boxes"]).any():
                raise ValueError(
                    "its EXIF tag turns the image, so a model and saved results see it differently; "
                    "evaluate each on its own"
                )
        return Target(slice(None), truths, samples=images)

    def targets(self, labels: Any, frames: Frames, preds: Array, score_at: str) -> list[Target]:
        return [labels]


def _unique(places: Array, marks: Array | int) -> Array:
    """Ids in the order of `places`, by which ties go. The marks keep merged data sets apart."""
    return np.asarray(places << 31 | marks & (2**31 - 1))
