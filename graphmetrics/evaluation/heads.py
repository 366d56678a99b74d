"""Pairs each scored output with its classes and its labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.archive import Archive
from graphmetrics.data.arrays import in_memory
from graphmetrics.data.classes import fit_names
from graphmetrics.data.columns import Array, Column, Files, Text, cells, is_text
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.labels import Labeller
from graphmetrics.data.layouts import masks_of
from graphmetrics.data.masks import read_mask
from graphmetrics.data.numbers import as_numbers
from graphmetrics.data.sources import SecondFile, is_path, open_file, split_reference
from graphmetrics.evaluation.config import Settings
from graphmetrics.evaluation.plan import Plan
from graphmetrics.evaluation.saved import Saved
from graphmetrics.evaluation.source import Output, Source
from graphmetrics.evaluation.suites import MOST_CURVE_CLASSES
from graphmetrics.evaluation.targets import TargetReader
from graphmetrics.model import format_shape
from graphmetrics.tasks.labels import choose_labels, classes_in, label_columns, one_column_a_class
from graphmetrics.tasks.options import HeadOptions
from graphmetrics.tasks.predictions import as_rows
from graphmetrics.tasks.scores import CODES_REMEDY, are_codes, require_usual_scale

MAX_CLASSES = 200_000

_SAMPLE_VALUES = 1 << 16


class Head:
    def __init__(
        self,
        options: HeadOptions,
        settings: Settings,
        sources: Sequence[Source],
        samples: Sequence[list[Array]],
        dataset: Dataset,
    ) -> None:
        self.options, self._settings, self._sources = options, settings, sources
        self._saved = [source.columns(dataset)[0] for source in sources if isinstance(source, Saved)]
        self._inferred: ReadAs = {}
        candidates = [] if settings.no_labels else self._candidates(dataset)
        sample = (
            self._sample(candidates[0])
            if len(candidates) == 1 and not (settings.several and options.labels is None)
            else None
        )
        self._outputs = outputs = [
            _with_archive(source.open_output(options, inputs, sample), source, options)
            for source, inputs in zip(sources, samples, strict=True)
        ]
        _require_alike(outputs, sources)
        self.output = output = max(outputs, key=lambda each: (each.scores != "labels", bool(each.count)))
        self._names = next((each.names for each in outputs if each.names), None)
        if isinstance(options.classes, list):
            self._names = options.classes
        column = None if settings.no_labels else self._choose(candidates, dataset)
        self._found = dataset, column
        if column is None and len(sources) == 1:
            raise ValueError(
                f"{dataset.source} has no labels for the output {output.name!r}: expected class folders, "
                "a folder of masks, a column `label` or an array `y`; name others with --labels"
            )
        if column is not None and any(each.source == column.source for each in self._saved):
            raise ValueError(
                f"{column.source} would be both the predictions and the labels; name each of them"
            )
        if isinstance(column, Files) and (images := dataset.images) and column.folder == images.folder:
            for row in np.flatnonzero(column.values == images.values) if len(column) == len(images) else ():
                raise ValueError(f"{dataset.where(row)}: the image is its own mask; name the mask's file")
        labeller = None if options.task == "regression" else self._make_labeller(column, dataset)
        self.plan = self._make_plan(labeller, labelled=column is not None)
        self._require_usual_scales()
        self.reader = TargetReader(self.options, output, labeller, settings.decimal)
        for source, own in zip(sources, outputs, strict=True):
            if isinstance(source, Saved) and labeller and own.scores == "labels":
                task = "multilabel" if labeller.task == "multilabel" else "multiclass"
                source.labeller = Labeller(labeller.names, labeller.named, task)
                source.labeller.survey(
                    source.columns(dataset)[0], "indices" if not is_text(own.sample) else None
                )

    # Which labels.

    def labels(self, dataset: Dataset) -> Column | None:
        """Each piece of a stream has them under the first piece's name."""
        first, column = self._found
        if dataset is first or column is None:
            return column
        names = (name for name, each in first.columns.items() if each is column)
        return dataset.require(next(names, column.source), "for the labels")

    def _candidates(self, dataset: Dataset) -> list[Column]:
        given = self.options.labels
        if given is not None:
            return [self._given(dataset, given)]
        if self.options.output is None:
            return label_columns(dataset)
        name = self.options.output
        own = dataset.find_all(f"y_{name}", f"label_{name}", *[name] * self._settings.several)
        # A column with the output's bare name comes last, since it may well hold its saved predictions.
        return own[:1] or label_columns(dataset) or [c for c in dataset.find_all(name) if c.dtype.kind != "f"]

    def _given(self, dataset: Dataset, reference: Any) -> Column:
        """An array, or the name of a column, a folder of masks or a file."""
        pair_by = self._settings.pair_by
        if not is_path(reference):
            file = Dataset("the labels", {"y": in_memory("the labels", reference)})
            return SecondFile(file, dataset, pair_by).column("y", _labels_in, "labels")
        if isinstance(reference, str) and reference in dataset.columns:
            return dataset.columns[reference]
        if Path(reference).is_dir() and dataset.images is not None:
            return masks_of(dataset.images, Path(reference))
        if (column := dataset.find(f"y_{reference}")) is not None:
            return column
        if (found := split_reference(reference)) is not None:
            return SecondFile(open_file(found[0]), dataset, pair_by).column(found[1], _labels_in, "labels")
        return dataset.require(str(reference), "for the labels, nor is that a file or a folder")

    def _sample(self, column: Column) -> Array | None:
        """A few labels, whose shape is evidence of the output's."""
        if isinstance(column, Files):
            drawn = next((row for row, name in enumerate(column.values) if name), 0)
            with suppress(ValueError):  # the run names a bad mask when it comes to it
                colors = self.options.mask_colors and list(self.options.mask_colors)
                return read_mask(column.path(drawn), None, colors=colors, orientation=None)[None]
            return None
        column = as_rows(column) if isinstance(column, Text) else column
        if is_text(column):
            return np.zeros(1)
        return column.read(0, min(len(column), max(1, _SAMPLE_VALUES // max(1, column.row_size))))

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
            candidates = alike if alike or self._settings.several else candidates
        column = choose_labels(candidates, lambda column: self._indices(column, dataset))
        if column is None and not self._settings.several:
            return one_column_a_class(dataset, self._names)
        real = options.task == "regression"
        return (
            as_rows(column, real=real)
            if isinstance(column, Text) and not isinstance(column, Files)
            else column
        )

    def _indices(self, column: Column, dataset: Dataset) -> Array | None:
        """The classes of a column's first rows, or None if most are not the output's."""
        rows = column.read(0, min(len(column), max(1, _SAMPLE_VALUES // max(1, column.row_size))))
        if isinstance(column, Files) or column.row_size > 1:
            return rows
        try:
            if self.options.task == "regression":
                return as_numbers(column, self._settings.decimal) if isinstance(column, Text) else rows
            labeller = self._labeller_for(column, dataset)
        except ValueError:
            return None
        found = np.full(len(rows), -2)
        for row, cell in enumerate(cells(rows)):
            with suppress(ValueError):
                found[row] = hash(labeller.encode(np.array([cell])).tobytes())
        return found if np.mean(found != -2) > 0.5 else None

    # Which classes, and which task.

    def _make_labeller(self, column: Column | None, dataset: Dataset) -> Labeller:
        options, count = self.options, self.output.count
        spec = column.spec if isinstance(column, Files) else None
        own_coding = options.label_map or options.label_offset is not None or options.mask_colors
        # The void of a spec is the positive class of a plain mask, and other models have other classes.
        if spec and not own_coding and (count == len(spec.classes) if spec.ids else (count or 0) > 2):
            if spec.ids:
                mapping = {str(value): str(index) for index, value in enumerate(spec.ids)} | {"*": "ignore"}
                self.options = replace(options, label_map=mapping)
            elif options.ignore_index is None:
                self.options = replace(options, ignore_index=spec.void)
            self._names = self._names or (spec.classes if count == len(spec.classes) else None)
            coding = (
                f"{len(spec.ids)} ids are classes, and the others void"
                if spec.ids
                else f"{spec.void} is void"
            )
            self._inferred["mask values"] = coding, f"the spec of {spec.name}"
        elif spec and spec.ids and not own_coding and (count or 0) <= max(spec.ids):
            raise ValueError(
                f"{spec.name} scores {len(spec.ids)} of its ids as classes, and the model has {count}; "
                "say which id is which class with --label-map"
            )
        elif not own_coding and self.output.positions and any(s.reduces_labels for s in self._sources):
            raise ValueError(
                "the preprocessing file reduces labels; pass --label-offset -1 --ignore-index 0 if the masks "
                "have 0 as void and count their classes from 1, or --label-offset 0 if they count from 0"
            )
        return self._labeller_for(column, dataset)

    def _labeller_for(self, column: Column | None, dataset: Dataset) -> Labeller:
        options, output, names = self.options, self.output, self._names
        count = output.count or (len(names) + max(options.label_offset or 0, 0) if names else None)
        if count is None:
            names, count = classes_in(self._saved, column, options, dataset)
        if count > MAX_CLASSES:
            raise ValueError(
                f"the output {output.name!r} has {count:,} classes, over the limit of {MAX_CLASSES:,}"
            )
        if options.task == "binary" and output.scores == "labels" and count <= 2:
            count = 1
        if options.task is not None and (options.task == "binary") != (count == 1):
            raise ValueError(
                f"the output {output.name!r} scores {count} classes, so its task is not {options.task}"
            )
        labeller = Labeller(
            names=fit_names(names, count, options.label_offset, "the class list")
            if names
            else [str(index) for index in range(max(count, 2))],
            named=bool(names),
            task="binary" if count == 1 else "multiclass",
            offset=options.label_offset or 0,
            mapping=options.label_map or {},
            ignore_index=options.ignore_index,
            masks=len(output.positions) > 1,
        )
        if column is not None and not isinstance(column, Files):
            labeller.survey(column, options.label_kind)
        task, evidence = (options.task, "given") if options.task else self._infer_task(column, labeller)
        self._inferred["task"] = task, evidence
        labeller.task = task
        return labeller

    def _infer_task(self, column: Column | None, labeller: Labeller) -> tuple[str, str]:
        """One label a sample is multiclass even behind a Sigmoid, since the top class is what counts."""
        output, independent = self.output, self.output.task == "multilabel"
        if labeller.task == "binary":
            return "binary", "the output has one score"
        lists = [each for each in (column, *self._saved) if each is not None and not output.positions]
        if any(
            is_text(each) and not isinstance(each, Files) and labeller.lists_several(each) for each in lists
        ):
            return "multilabel", "a cell lists several classes"
        if column is None:
            return output.task, output.read_as.get("task", ("", "there are no labels to say otherwise"))[1]
        if is_text(column):
            if independent and not isinstance(column, Files) and any("" in cells(p) for p in column.scan()):
                return "multilabel", "the model scores each class on its own, and a sample has no label"
        elif (axis := TargetReader.class_axis(output, column.shape)) is not None:
            if independent:
                return "multilabel", "the model scores each class on its own, and each has a label"
            if any(((part == 1).sum(axis) > 1).any() for part in column.scan()):
                return "multilabel", "a row of the labels marks several classes"
        return "multiclass", f"{len(labeller.names):,} classes, and one label for each prediction"

    def _make_plan(self, labeller: Labeller | None, *, labelled: bool) -> Plan:
        options, curves = self.options, self._settings.curves
        task, classes = (labeller.task, list(labeller.names)) if labeller else ("regression", [])
        threshold = 0.5 if options.threshold is None else float(options.threshold)
        if not 0 <= threshold <= 1 or (task == "multiclass" and threshold != 0.5):
            raise ValueError(
                f"a threshold of {threshold} does not fit: it is a probability, "
                f"for binary and multilabel tasks, and this one is {task}"
            )
        dense = bool(self.output.positions)
        # Curves for every class of every pixel cost as much as a small model does.
        cheap = len(classes) <= MOST_CURVE_CLASSES and not (dense and len(classes) > 2)
        labelling = {key: getattr(options, key) for key in ("ignore_index", "label_map", "label_offset")}
        labelling |= {key: str(value) for key in _RARER if (value := getattr(options, key))}
        return Plan(
            output=self._outputs[0].name,
            task=task,
            classes=classes,
            scores=[o.scores if o.scores == "labels" else options.scores or o.scores for o in self._outputs],
            dense=dense,
            labelled=labelled,
            threshold=threshold,
            ignored=labeller.ignored if labeller else -1,
            curves=bool(classes) and (cheap if curves is None else curves),
            labelling=labelling | ({"decimal": self._settings.decimal} if self._settings.decimal else {}),
        )

    def _require_usual_scales(self) -> None:
        options, plan = self.options, self.plan
        if options.dequantize and not any(output.dequantized for output in self._outputs):
            raise ValueError(
                "--dequantize is for codes or percent, and the predictions are neither; remove it"
            )
        # The top class is the same on any scale.
        if plan.task == "multiclass" and not (plan.curves or plan.compares or options.metrics):
            return
        for source, output, kind in zip(self._sources, self._outputs, plan.scores, strict=True):
            if kind != "labels" and are_codes(output.sample, task=plan.task, scores=options.scores):
                raise ValueError(
                    f"{source.name} gives {output.sample.dtype} scores, which may be a quantized model's "
                    f"codes or the values themselves; {CODES_REMEDY}, or 1,0 to take them as they are"
                )
            if plan.classes and kind in ("auto", "probabilities"):
                said = kind == "probabilities" or output.named_probabilities
                require_usual_scale(
                    output.sample, source.name, probabilities=said, has_class_axis=output.has_class_axis
                )

    def read_as(self) -> ReadAs:
        options, plan, column = self.options, self.plan, self._found[1]
        found: ReadAs = {"task": (plan.task, "given")}
        sides: list[ReadAs] = []
        for source, output, kind in zip(self._sources, self._outputs, plan.scores, strict=True):
            own = {"scores": (kind, "")} | output.read_as | source.read_as
            if not plan.classes:
                own["scores"] = "real values", "the task is regression"
            elif options.scores == kind:
                own["scores"] = kind, "given"
            if output.dequantized and options.dequantize:
                own["codes"] = "(code - {1:g}) * {0:g}".format(*options.dequantize), "given"
            sides.append({what: own[what] for what in own if what != "task"})
        for what in dict.fromkeys(["class axis", *(what for side in sides for what in side)]):
            if what != "scores" and all(side.get(what) == sides[0].get(what) for side in sides):
                found[what] = sides[0][what]
            else:
                found |= {plan.of_side(what, at): side[what] for at, side in enumerate(sides) if what in side}
        if plan.task in ("binary", "multilabel") and set(plan.scores) != {"labels"}:
            found["threshold"] = (
                f"{plan.threshold:g}",
                "the default" if options.threshold is None else "given",
            )
        if column is not None:
            found["labels"] = column.source, "their name" if options.labels is None else "given"
        return found | self._inferred


_RARER = ("dequantize", "mask_colors", "mask_orientation")


def _labels_in(file: Dataset) -> Column | None:
    return choose_labels(label_columns(file), lambda column: column.read(0, len(column)))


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
