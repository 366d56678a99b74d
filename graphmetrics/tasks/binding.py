"""Binds a task to the models and the data: opens each model's output, and finds and reads its labels."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from graphmetrics.data.archive import Archive
from graphmetrics.data.columns import Array, Column, Files, Text, is_text
from graphmetrics.data.dataset import TEXT_KEYS, Dataset, ReadAs
from graphmetrics.data.masks import read_mask
from graphmetrics.data.numbers import as_numbers
from graphmetrics.data.preprocessing import Frame
from graphmetrics.data.sources import SecondFile
from graphmetrics.data.spans import Span
from graphmetrics.model import Model, format_shape
from graphmetrics.options import SIDES
from graphmetrics.tasks.labels import choose_labels, given_labels, one_column_a_class, usual_labels
from graphmetrics.tasks.masks import Target, targets
from graphmetrics.tasks.options import OF_BOXES, OF_TRANSCRIPTS, HeadOptions, Settings
from graphmetrics.tasks.predictions import as_rows
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.saved import Saved
from graphmetrics.tasks.scores import CODES_REMEDY, are_codes
from graphmetrics.tasks.source import Frames, Output, Source

Labels = Array | list[Array]  # masks from files keep their own sizes

_RARER = ("dequantize", "mask_colors", "mask_orientation")


class Binding:
    """For one output, whose values and labels are real numbers."""

    real: ClassVar[bool] = True
    is_assumed = False  # nothing shows that the task is this one
    needs_model: ClassVar[bool] = False  # to read the raw outputs that another runtime has saved
    read_classes: ClassVar[Any] = None  # a function, where `classes` are no plain names

    def __init__(
        self,
        at: int,
        settings: Settings,
        sources: Sequence[Source],
        samples: Sequence[list[Array]],
        dataset: Dataset,
    ) -> None:
        """For `settings.heads[at]`. `samples` are each source's first inputs."""
        self.options = options = settings.heads[at]
        self.settings, self.sources = settings, sources
        self.sides = [side.heads[at] for side in settings.sides]
        self.saved = [source.columns(dataset)[0] for source in sources if isinstance(source, Saved)]
        self._numbers: dict[Column, Array] = {}
        self._marks: SecondFile | None = None  # a file of labels that may have a column for each class
        candidates = [] if settings.no_labels else self._candidates(dataset)
        alone = len(candidates) == 1 and not (settings.several and options.labels is None)
        sample = self._sample(candidates[0]) if alone else None
        self.dataset = dataset
        self.outputs = outputs = list[Output]()
        for source, own, inputs in zip(sources, self.sides, samples, strict=True):
            outputs.append(self._open(source, own, inputs, sample))
        _require_alike(outputs, sources)
        self.output = max(outputs, key=lambda each: (each.scores != "labels", bool(each.count)))
        self.names = next((each.names for each in outputs if each.names), None)
        if isinstance(options.classes, list):
            self.names = options.classes
        self.column = column = None if settings.no_labels else self._choose(candidates, dataset)
        if options.task is None:
            self._require_no_frames(dataset)
        if column is None and len(sources) == 1 and not settings.no_labels:
            raise ValueError(
                f"{dataset.source} has no labels for the output {self.output.name!r}: expected class "
                "folders, a folder of masks, a column `label` or an array `y`; name others with --labels"
                + ", or score transcripts with --task ctc"
                * bool(dataset.find_all(*TEXT_KEYS))
            )
        if column is not None and any(each.source == column.source for each in self.saved):
            raise ValueError(
                f"{column.source} would be both the predictions and the labels; name each of them"
            )
        if isinstance(column, Files) and (images := dataset.images) and column.folder == images.folder:
            same = map(str.__eq__, column.cells, images.cells) if len(column) == len(images) else ()
            for row in compress(range(len(column)), same):
                raise ValueError(f"{dataset.where(row)}: the image is its own mask; name the mask's file")
        self.scores = [
            output.scores if output.scores == "labels" else own.scores or output.scores
            for output, own in zip(outputs, self.sides, strict=True)
        ]
        self.fields = self._settle()

    @classmethod
    def own_data(cls, data: Any, models: Sequence[Any], settings: Settings) -> Dataset | None:
        """The data set, if its layout or the options are those of this task alone."""
        return None

    @classmethod
    def is_shown_by(cls, models: Sequence[Source], dataset: Dataset | None, settings: Settings) -> bool:
        """Whether the models show that this is the task, where the data does not."""
        return False

    @classmethod
    def stated_preprocessing(cls, model: Model) -> dict[str, Any]:
        """The steps that the model's own file gives."""
        return {}

    @classmethod
    def side_inputs(cls, model: Model) -> dict[str, Callable[[Array], Array]]:
        """The model's inputs that follow from its images, and how."""
        return {}

    @classmethod
    def arrange(cls, sources: Sequence[Source], dataset: Dataset, options: HeadOptions) -> Any:
        """Brings the data's inputs into the form that the models must get."""

    @classmethod
    def open_saved(
        cls, reference: Any, settings: Settings, *, beside_model: bool, holds_labels: bool
    ) -> Source:
        return Saved(reference, settings, real=cls.real, beside_model=beside_model, holds_labels=holds_labels)

    def _open(
        self, source: Source, options: HeadOptions, inputs: list[Array], labels: Array | None
    ) -> Output:
        task = "regression" if self.real else self.options.task
        return _with_archive(source.open_output(replace(options, task=task), inputs, labels), source, options)

    def _require_no_frames(self, dataset: Dataset) -> None:
        """A sequence of class scores may spell a text, unless it has a label for each step."""
        output, source = self.outputs[0], self.sources[0]
        is_signal = any("float" in each.port.type or each.layout == "NCHW" for each in source.feeders)
        is_time_first = is_signal and output.raw_axis == 2 and len(output.sample) > (source.batch_size or 1)
        is_sequence = output.task == "multiclass" and output.has_class_axis and len(output.positions) == 1
        if self.column is None:
            spells = is_sequence and (is_signal or dataset.find(*TEXT_KEYS) is not None)
        else:
            spells = is_sequence and is_text(self.column) and self.column.row_size == 1
        if spells or is_time_first:
            raise ValueError(
                f"the output {output.name!r} has class scores for each step, which may spell a text; decode "
                "them with --task ctc, or score each step as a class with --task multiclass"
            )

    def _settle(self) -> Json:
        """The fields of the task."""
        self._require_values("regression")
        return self._fields(str(self.options.task))

    def _fields(self, name: str) -> Json:
        options, decimal = self.options, self.settings.decimal
        given = [key for own in self.sides for key in OF_BOXES if getattr(own, key) is not None]
        for key in [] if self.settings.several else given + ["images"] * bool(self.settings.images):
            raise ValueError(f"--{key.replace('_', '-')} is for detection, and the task is {name}; remove it")
        for key in () if self.settings.several or self.read_classes else OF_TRANSCRIPTS:
            if getattr(options, key) is not None:
                raise ValueError(
                    f"--{key.replace('_', '-')} is for transcripts; remove it, or add --task ctc"
                )
        labelling = {key: getattr(options, key) for key in ("ignore_index", "label_map", "label_offset")}
        labelling |= {key: str(value) for key in _RARER if (value := getattr(options, key))}
        if (scales := [own.dequantize for own in self.sides]) != [options.dequantize] * len(scales):
            labelling["dequantize"] = str(scales)
        if any(scales) and not any(output.dequantized for output in self.outputs):
            raise ValueError(
                "--dequantize is for codes or percent, and the predictions are neither; remove it"
            )
        return {
            "name": name,
            "output": self.outputs[0].name,
            "scores": self.scores,
            "dense": bool(self.output.positions),
            "labelled": self.column is not None,
            "labelling": labelling | ({"decimal": decimal} if decimal else {}),
            "positions": "pixels" if len(self.output.positions) > 1 else "positions",
        }

    def _require_values(self, task: str) -> None:
        for source, output, own, kind in zip(
            self.sources, self.outputs, self.sides, self.scores, strict=True
        ):
            if kind != "labels" and are_codes(output.sample, task=task, scores=own.scores):
                raise ValueError(
                    f"{source.name} gives {output.sample.dtype} scores, which may be a quantized model's "
                    f"codes or the values themselves; {CODES_REMEDY}, or 1,0 to take them as they are"
                )

    def read_as(self) -> ReadAs:
        found: ReadAs = {"task": (self.fields["name"], "given")}
        sides: list[ReadAs] = []
        for source, output, options, kind in zip(
            self.sources, self.outputs, self.sides, self.scores, strict=True
        ):
            own = {"scores": (kind, "")} | output.read_as | source.read_as
            if self.real:
                own["scores"] = "real values", f"the task is {self.fields['name']}"
            elif options.scores == kind:
                own["scores"] = kind, "given"
            if output.dequantized and options.dequantize:
                own["codes"] = "(code - {1:g}) * {0:g}".format(*options.dequantize), "given"
            sides.append({what: own[what] for what in own if what != "task"})
        suffixes = [f", {side}" for side in SIDES] if len(sides) == 2 else [""]
        for what in dict.fromkeys(["class axis", *(what for side in sides for what in side)]):
            if what != "scores" and all(side.get(what) == sides[0].get(what) for side in sides):
                found[what] = sides[0][what]
            else:
                found |= {
                    what + end: side[what] for end, side in zip(suffixes, sides, strict=True) if what in side
                }
        if self.column is not None:
            found["labels"] = self.column.source, "their name" if self.options.labels is None else "given"
        return found

    # Which labels.

    def labels(self, dataset: Dataset) -> Column | None:
        """Each piece of a stream has them under the first piece's name."""
        first, column = self.dataset, self.column
        if dataset is first or column is None:
            return column
        names = (name for name, each in first.columns.items() if each is column)
        return dataset.require(next(names, column.source), "for the labels")

    def _candidates(self, dataset: Dataset) -> list[Column]:
        if self.options.labels is None:
            return usual_labels(dataset, self.options.output, several=self.settings.several)
        given = given_labels(dataset, self.options.labels, self.settings.pair_by)
        if isinstance(given, SecondFile):
            self._marks = given  # read once the classes are known
            return []
        return [given]

    def _sample(self, column: Column) -> Array | None:
        """A few labels, whose shape is evidence of the output's."""
        if isinstance(column, Files):
            drawn = next((row for row, name in enumerate(column.cells) if name), 0)
            with suppress(ValueError):  # the run names a bad mask when it comes to it
                colors = self.options.mask_colors and list(self.options.mask_colors)
                return read_mask(column.path(drawn), None, colors=colors, orientation=None)[None]
            return None
        column = as_rows(column)
        return np.zeros(1) if is_text(column) else column.first_rows()

    def _choose(self, candidates: list[Column], dataset: Dataset) -> Column | None:
        output, options = self.output, self.options
        if options.labels is None and options.output is None:
            candidates = dataset.find_all(f"y_{output.name}", f"label_{output.name}")[:1] or candidates
        if options.labels is None:
            dense = bool(output.positions)
            alike = [
                c
                for c in candidates
                if (isinstance(c, Files) or c.row_size not in (1, output.count)) == dense
            ]
            candidates = alike if alike or self.settings.several else candidates
        column = choose_labels(candidates, self._first_labels)
        if self._marks is not None:
            column = self._marks.column(None, lambda file: one_column_a_class(file, self.names), "labels")
        if column is None and not self.settings.several:
            return one_column_a_class(dataset, self.names)
        return None if column is None else as_rows(column, real=self.real)

    def _first_labels(self, column: Column) -> Array | None:
        rows = column.first_rows()
        with suppress(ValueError):
            return rows if isinstance(column, Files) or column.row_size > 1 else self._meaning(column, rows)
        return None

    def _meaning(self, column: Column, rows: Array) -> Array | None:
        """What a column's first rows say, to tell rival columns apart; None if they are no labels."""
        return as_numbers(column, self.settings.decimal) if isinstance(column, Text) else rows

    # Reading them.

    def require_shown(self) -> None:
        """Refuses a task that is only assumed."""
        if self.is_assumed:
            raise ValueError(
                f"the output {self.output.name!r} may hold a classifier's scores or a regressor's values, "
                f"and no labels tell; choose with --task {self.fields['name']} or --task regression"
            )

    def check_labels(self, rows: range) -> None:
        """Finds a bad label now, where that is quick, and not hours into the run."""

    def check_reading(
        self, source: Source, examples: Iterable[Any], loss: Callable[[Array, Target], float]
    ) -> None:
        """Raises ValueError if a model's outputs fit the labels far better when read in another way."""

    def class_axis(self, shape: tuple[int, ...]) -> int | None:
        """Where rows of labels have the output's axis of classes, counting the batch's."""
        output, axes = self.output, [axis for axis in range(1, len(shape)) if shape[axis] != 1]
        if not output.has_class_axis or len(axes) != len(output.shape):
            return None
        fitting = [axis for axis in dict.fromkeys((axes[0], axes[-1])) if shape[axis] == output.count]
        # Where both ends have as many entries as there are classes, the labels lie as the output does.
        return next((axis for axis in fitting if axis == output.raw_axis), next(iter(fitting), None))

    def read(self, span: Span, frames: Frames) -> Any:
        """What `targets` takes. This runs beside the model, on another thread."""
        if (column := self.labels(span.dataset)) is None:
            return None
        if isinstance(column, Files):
            return [self._mask(column, row, frame) for row, frame in zip(span.rows, frames, strict=True)]
        if self.real and isinstance(column, Text):
            if column not in self._numbers:
                self._numbers[column] = as_numbers(column, self.settings.decimal)
            return self._encode(self._numbers[column][span.start : span.stop], on_axis=False)
        values = span.read(column)
        axis = None if is_text(values) else self.class_axis(values.shape)
        return self._encode(
            values if axis is None else np.moveaxis(values, axis, 1), on_axis=axis is not None
        )

    def _encode(self, values: Array, *, on_axis: bool) -> Array:
        """`on_axis` says that axis 1 has an entry for each of the output's classes."""
        self._refuse_relabelling("real values")
        values, void = values.astype(np.float64), self.options.ignore_index
        if void is not None and (values == void).any():
            raise ValueError(
                f"its label holds {void}, and regression cannot leave that out; "
                "remove such samples, or --ignore-index"
            )
        return values

    def _refuse_relabelling(self, kind: str) -> None:
        if self.options.label_map or self.options.label_offset:
            raise ValueError(
                f"--label-map and --label-offset rename class indices or names, and its labels are {kind}; "
                "change the data instead"
            )

    def _mask(self, column: Files, row: int, frame: Frame | None) -> Array:
        if not column.cells[row]:
            if len(self.fields.get("classes", ())) != 2:
                raise ValueError("it has no mask, which means all negative only where there are two classes")
            return np.zeros(self.output.positions if frame is None else frame.source, np.int32)
        path, colors = column.path(row), self.options.mask_colors
        mask = read_mask(path, frame, colors=colors and [*colors], orientation=self.options.mask_orientation)
        try:
            return self._encode_mask(mask)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def _encode_mask(self, mask: Array) -> Array:
        return self._encode(mask, on_axis=False)

    def targets(self, labels: Any, frames: Frames, preds: Array, score_at: str) -> list[Target]:
        """`preds` are those of the model that `frames` describe."""
        if labels is None:
            return [Target(slice(None), None)]
        output = self.output
        positions = preds.shape[preds.ndim - len(output.positions) :]
        if not isinstance(labels, list):
            labels = labels.squeeze(tuple(at for at in range(1, labels.ndim) if labels.shape[at] == 1))
            hot = labels.shape[1:2] == (output.count,) and labels.ndim == len(positions) + 2
            own, frame = labels.shape[1 + hot :], frames[0]
            is_mask = len(own) == len(positions) == 2
            # Masks in an array follow their images' cropping only where they have the images' size.
            if own == positions and not (is_mask and frame and own == frame.source):
                return [Target(slice(None), labels)]
            if labels.shape[1:] == preds.shape[1:] and not is_mask:
                return [Target(slice(None), labels)]
            if not is_mask:
                raise ValueError(
                    f"labels of shape {format_shape(labels.shape[1:])} do not fit the output "
                    f"{output.name!r}, {format_shape(preds.shape[1:])}; check --labels and --class-axis"
                )
        if len(positions) != 2 or (not self._takes_indices and labels[0].ndim < preds.ndim - 1):
            raise ValueError(
                f"its label is a mask of one value a pixel, and the output {output.name!r} is "
                f"{self.fields['name']}, {format_shape(preds.shape[1:])}; "
                "check --output, --class-axis and --task"
            )
        return list(
            targets(list(labels), frames, (positions[0], positions[1]), score_at, self._void(labels[0]))
        )

    _takes_indices = False

    def _void(self, mask: Array) -> int | None:
        """The label of pixels that do not count."""
        return None


def _with_archive(output: Output, source: Source, options: HeadOptions) -> Output:
    archive = options.classes if isinstance(options.classes, Archive) else source.archive
    if archive is None:
        return output
    # Saved predictions have no output's name to go by.
    head = archive.head(output.name) or (
        archive.heads[0] if len(archive.heads) == 1 and not source.feeders else None
    )
    if head is None:
        return output
    if head.is_softmax is not None and output.scores == "auto":
        kind = "probabilities" if head.is_softmax else "logits"
        output = replace(output, scores=kind, read_as=output.read_as | {"scores": (kind, "the NN Archive")})
    return replace(output, names=head.classes or output.names)


def _require_alike(outputs: Sequence[Output], sources: Sequence[Source]) -> None:
    first, last = outputs[0], outputs[-1]
    indices = "labels" in (first.scores, last.scores)
    counts = {max(count, 2) if indices else count for count in (first.count, last.count) if count}
    if first.positions != last.positions or len(counts) > 1:
        raise ValueError(
            f"{sources[0].name} gives {format_shape(first.shape)} a sample and {sources[-1].name} gives "
            f"{format_shape(last.shape)}; "
            "only outputs of one shape can be compared (see --output and --class-axis)"
        )
    if (
        first.names
        and last.names
        and list(first.names) != list(last.names)
        and set(first.names) == set(last.names)
    ):
        raise ValueError(
            f"{sources[0].name} and {sources[-1].name} order their classes differently; export them alike"
        )
