"""Settles which classes an output has and which kind of classification it is, and reads its labels."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from graphmetrics.data.classes import fit_names
from graphmetrics.data.columns import Array, Column, Files, cells, is_text
from graphmetrics.data.dataset import ReadAs
from graphmetrics.data.labels import Labeller
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.classification.classes import classes_in
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.predictions import is_written, require_positive
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.saved import Saved
from graphmetrics.tasks.scores import require_no_embedding, require_usual_scale
from graphmetrics.tasks.source import Frames

MAX_CLASSES = 200_000
# The confusion matrix and the curves take memory in proportion to the square of this, or near it.
MOST_CURVE_CLASSES = 2048


class ClassBinding(Binding):
    real: ClassVar[bool] = False

    @cached_property
    def _inferred(self) -> ReadAs:
        return {}

    def _settle(self) -> Json:
        for source, own in zip(self.sources, self.outputs, strict=True) if not self.options.task else ():
            require_no_embedding(own.sample, source.name)
        self.labeller = labeller = self._make_labeller(self.column)
        options, task, count = self.options, labeller.task, len(labeller.names)
        for column in self.saved if task == "binary" and self.column is not None else ():
            require_positive(column, labeller)
        self.is_assumed = not self._shows_classes()
        if self.is_assumed:
            self._inferred["task"] = task, "assumed; as regression, the figures are the same, less agreement"
        self._takes_indices = task != "multilabel"
        threshold = 0.5 if options.threshold is None else float(options.threshold)
        if not 0 <= threshold <= 1 or (task == "multiclass" and threshold != 0.5):
            raise ValueError(
                f"a threshold of {threshold} does not fit: it is a probability, "
                f"for binary and multilabel tasks, and this one is {task}"
            )
        if task != "multiclass" and set(self.scores) != {"labels"}:
            evidence = "the default" if options.threshold is None else "given"
            self._inferred["threshold"] = f"{threshold:g}", evidence
        # Curves for every class of every pixel cost as much as a small model does.
        cheap = count <= MOST_CURVE_CLASSES and not (self.output.positions and count > 2)
        curves = cheap if self.settings.curves is None else self.settings.curves
        fields = self._fields(task)
        # The top class is the same on any scale.
        if task != "multiclass" or curves or len(self.sources) == 2 or options.metrics:
            self._require_values(task)
            self._require_usual_scales()
        for source, own in zip(self.sources, self.outputs, strict=True):
            if isinstance(source, Saved) and own.scores == "labels":
                kind = "multilabel" if task == "multilabel" else "multiclass"
                label_kind = None if is_text(own.sample) else "indices"
                source.labeller = Labeller(labeller.names, labeller.named, kind)
                source.labeller.survey(source.columns(self.dataset)[0], label_kind)
        own_fields = {"threshold": threshold, "ignored": labeller.ignored, "curves": curves}
        # Logits of several classes have both signs.
        doubtful = self.is_assumed and (task == "binary" or np.ptp(np.sign(self.output.sample)) == 0)
        return fields | own_fields | {"classes": list(labeller.names), "doubtful": bool(doubtful)}

    def _shows_classes(self) -> bool:
        """Whether anything tells the output from a regressor's, or from an embedding."""
        options, output = self.options, self.output
        given = options.task, options.threshold, options.class_axis, options.metrics, self.column, self.names
        return (
            any(each is not None for each in (*given, *(own.scores for own in self.sides)))
            or not {"auto", "logits"}.issuperset(self.scores)  # any linear layer's values pass for logits
            or output.named_probabilities
            or any(word in output.name.lower() for word in ("logit", "prob", "class"))
            or (output.has_class_axis and (_are_shares(output.sample) or _are_many_logits(output.sample)))
        )

    def _require_usual_scales(self) -> None:
        for source, output, kind in zip(self.sources, self.outputs, self.scores, strict=True):
            if kind in ("auto", "probabilities"):
                said = kind == "probabilities" or output.named_probabilities
                require_usual_scale(
                    output.sample, source.name, probabilities=said, has_class_axis=output.has_class_axis
                )

    def read_as(self) -> ReadAs:
        return super().read_as() | self._inferred

    # Which classes, and which task.

    def _make_labeller(self, column: Column | None) -> Labeller:
        options, count = self.options, self.output.count
        spec = column.spec if isinstance(column, Files) else None
        own_coding = options.label_map or options.label_offset is not None or options.mask_colors
        # The void of a spec is the positive class of a plain mask, and other models have other classes.
        if spec and not own_coding and (count == len(spec.classes) if spec.ids else (count or 0) > 2):
            coding = f"{spec.void} is void"
            if spec.ids:
                mapping = {str(value): str(index) for index, value in enumerate(spec.ids)} | {"*": "ignore"}
                self.options = replace(options, label_map=mapping)
                coding = f"{len(spec.ids)} ids are classes, and the others void"
            elif options.ignore_index is None:
                self.options = replace(options, ignore_index=spec.void)
            self.names = self.names or (spec.classes if count == len(spec.classes) else None)
            self._inferred["mask values"] = coding, f"the spec of {spec.name}"
        elif spec and spec.ids and not own_coding and (count or 0) <= max(spec.ids):
            raise ValueError(
                f"{spec.name} scores {len(spec.ids)} of its ids as classes, and the model has {count}; "
                "say which id is which class with --label-map"
            )
        elif not own_coding and (cause := self._may_count_from_one(column)):
            raise ValueError(
                f"{cause}; pass --label-offset -1 --ignore-index 0 if the masks "
                "have 0 as void and count their classes from 1, or --label-offset 0 if they count from 0"
            )
        return self._labeller_for(column)

    def _may_count_from_one(self, column: Column | None) -> str | None:
        if self.output.positions and any(source.reduces_labels for source in self.sources):
            return "the preprocessing file reduces labels"
        # Copies of ADE20K that count from 0 keep its names, and have another void.
        is_ade = isinstance(column, Files) and column.path(0).name.startswith("ADE_")
        if is_ade and self.output.count == 150 and not self.options.ignore_index:
            return "the masks are named as ADE20K's"
        return None

    def _labeller_for(self, column: Column | None) -> Labeller:
        options, output, names = self.options, self.output, self.names
        count = output.count or (len(names) + max(options.label_offset or 0, 0) if names else None)
        if count is None:
            names, count = classes_in(self.saved, column, options, self.dataset)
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
        texts = [c for c in (column, *self.saved) if c and is_text(c) and not isinstance(c, Files)]
        if not output.positions and any(map(labeller.lists_several, texts)):
            return "multilabel", "a cell lists several classes"
        if column is None:
            return output.task, output.read_as.get("task", ("", "there are no labels to say otherwise"))[1]
        if is_text(column):
            if independent and column in texts and "" in column.distinct:
                return "multilabel", "the model scores each class on its own, and a sample has no label"
        elif (axis := self.class_axis(column.shape)) is not None:
            if independent:
                return "multilabel", "the model scores each class on its own, and each has a label"
            if any(((part == 1).sum(axis) > 1).any() for part in column.scan()):
                return "multilabel", "a row of the labels marks several classes"
        return "multiclass", f"{len(labeller.names):,} classes, and one label for each prediction"

    # Reading the labels.

    def _meaning(self, column: Column, rows: Array) -> Array | None:
        labeller, found = self._labeller_for(column), np.full(len(rows), -2)
        for row, cell in enumerate(cells(rows)):
            with suppress(ValueError):
                found[row] = hash(labeller.encode(np.array([cell])).tobytes())
        return found if np.mean(found != -2) > 0.5 else None

    def check_labels(self, rows: range) -> None:
        column = self.column
        if is_written(column):
            faults = {}
            for cell in column.distinct:
                try:
                    self._encode(np.array([cell], object), on_axis=False)
                except ValueError as error:
                    faults[cell] = error
            for row in rows if faults else ():
                if fault := faults.get(column.cells[row]):
                    raise ValueError(f"{self.dataset.where(row)}: {fault}")

    def _encode(self, values: Array, *, on_axis: bool) -> Array:
        labeller = self.labeller
        if not on_axis:
            single = labeller.task == "multilabel" and values.size == len(values)
            return labeller.encode(values.astype(str) if single else values)
        self._refuse_relabelling("one-hot or multi-hot rows")
        if labeller.task != "multiclass":
            return labeller.encode(values)
        total = values.sum(1, float)
        if (wrong := (total != 0) & ~(abs(total - 1) <= 0.05)).any():
            raise ValueError(
                f"its labels add up to {total[wrong][0]:g}, so they are neither one-hot nor a share for each "
                "class; pass --task regression for quantities, or --task multilabel for marks of 0 and 1"
            )
        return values

    def _encode_mask(self, mask: Array) -> Array:
        colors, labeller = self.options.mask_colors, self.labeller
        if not colors:
            return labeller.encode(mask)
        used = zip(colors.values(), np.bincount(mask.ravel(), minlength=len(colors)), strict=True)
        return np.array([labeller.index(label) if count else 0 for label, count in used], np.int32).take(mask)

    def _void(self, mask: Array) -> int:
        # A row of zeros is what a one-hot mask ignores.
        return 0 if self.labeller.task == "multiclass" and mask.ndim == 3 else self.labeller.ignored

    def targets(self, labels: Any, frames: Frames, preds: Array, score_at: str) -> list[Target]:
        found, positives = super().targets(labels, frames, preds, score_at), set(self.labeller.positives)
        marks = {f"positive {positives.pop()}"} if len(positives) == 1 else set()
        return [target._replace(marks=target.marks | marks) for target in found]


def _are_many_logits(sample: Array) -> bool:
    """Ten values or more, of both signs, that span as much as logits do."""
    return bool(sample.shape[1] >= 10 and sample.min() < 0 < sample.max() and 1 <= np.ptp(sample) <= 50)


def _are_shares(sample: Array) -> bool:
    """Whether the classes' values, or their exponentials, add up to 1."""
    shares = np.exp(sample.astype(float)) if sample.max() <= 0 else sample
    return bool(np.allclose(shares.sum(1, float), 1, atol=0.01))
