"""How to score one output of a model: its task, classes and layout, each with the reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.model.file import Model, Port, Shape, format_shape
from graphmetrics.model.names import distinct, listed_names
from graphmetrics.model.origin import (
    Origin,
    class_labels,
    kind_of_scores,
    layer_axis,
    quantization,
    softmax_axis,
    trace,
)
from graphmetrics.tasks.class_axis import AmbiguousError, Evidence, find_class_axis, given_axis
from graphmetrics.tasks.output_values import count_behind, lacks_batch, require_indices, values_behind


class UnscorableError(ValueError):
    """The output holds neither class scores nor class indices."""

    def __init__(self, port: Port, cause: str, is_ambiguous: bool = False) -> None:
        super().__init__(port, cause, is_ambiguous)
        self.port, self.cause, self.is_ambiguous = port, cause, is_ambiguous

    def __str__(self) -> str:
        return f"output {self.port} cannot be scored{' as it is' * self.is_ambiguous}: {self.cause}"


@dataclass(frozen=True)
class Given:
    """What the user and the data say of an output."""

    class_axis: int | None = None  # among the axes of the raw output
    task: str | None = None
    names: int | None = None  # how many classes are named
    dequantize: tuple[float, float] | None = None  # for an integer output that carries no scale
    labels: NDArray[Any] | None = None  # of a few samples
    seen: Mapping[str, Any] = field(default_factory=dict)  # the outputs of a real batch


@dataclass(frozen=True, eq=False)
class Head:
    """An output, and the way from its raw value to a metric's `preds`: dequantize, then drop `squeezed`.

    `shape`, `dtype` and `class_axis` describe `preds`. A lone channel is dropped, so binary scores and class
    indices are shaped as their target and have no class axis.
    """

    output: str
    tensor: str  # holds the values inside the graph: the output itself, or what ZipMap reads
    raw_dtype: np.dtype[Any]
    raw_shape: Shape
    squeezed: tuple[int, ...]
    unbatched: bool  # the model leaves the batch axis out, and `preds` gains one
    scale: NDArray[np.float32] | None
    zero_point: NDArray[np.float32] | None
    class_axis: int | None
    count: int | None  # None for indices of an unknown number of classes
    task: str
    scores: str  # "logits", "probabilities", "labels" or "auto"
    names: tuple[str, ...] | None
    labels: tuple[int, ...] | tuple[str, ...] | None  # a scikit-learn model's `classes_`, in column order
    reasons: dict[str, str]  # by "task", "count", "class_axis", "scores", "names" and "quantization"

    @property
    def shape(self) -> Shape:
        kept = tuple(size for axis, size in enumerate(self.raw_shape) if axis not in self.squeezed)
        return (1, *kept) if self.unbatched else kept

    @property
    def raw_class_axis(self) -> int | None:
        """The class axis among the axes of the output itself."""
        kept = [axis for axis in range(-self.unbatched, len(self.raw_shape)) if axis not in self.squeezed]
        return None if self.class_axis is None else kept[self.class_axis]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.raw_dtype if self.scale is None else np.dtype(np.float32)

    def preds(self, value: Any) -> NDArray[Any]:
        """The output's value, as onnxruntime returns it, made ready for `update`."""
        if self.tensor != self.output and self.labels is not None:
            rows = [[row[label] for label in self.labels] for row in value]
            value = np.array(rows, np.float32).reshape(-1, len(self.labels))
        array: NDArray[Any] = np.asarray(value)
        relied_on = {*self.squeezed, self.raw_class_axis} - {None}
        if array.ndim != len(self.raw_shape) or any(
            size != self.raw_shape[axis] for axis, size in enumerate(array.shape) if axis in relied_on
        ):
            raise ValueError(
                f"output {self.output!r} is declared as {format_shape(self.raw_shape)}, but the model gives "
                f"{format_shape(array.shape)}; export it again with the right shape"
            )
        if self.scale is not None and self.zero_point is not None:
            array = (array.astype(np.float32) - self.zero_point) * self.scale
        array = array.squeeze(self.squeezed)
        return array[None] if self.unbatched else array


def read_head(model: Model, output: str | None = None, **known: Any) -> Head:
    """Describes `output`, or else the one output that holds scores. Raises ValueError if there is none.

    `known` are the fields of `Given`. Where the file leaves a shape open and no batch has been seen, the
    model is run on sample inputs.
    """
    given = Given(**known)
    ports = {port.name: port for port in model.outputs}
    listing = ", ".join(map(str, model.outputs))
    if output is not None and output not in ports:
        # luxonis-train exports a node's output under a path that holds the node's name.
        if len(found := [name for name in ports if output in name.split("/")]) != 1:
            raise ValueError(f"{model.path} has no output {output!r}; its outputs are {listing}")
        output = found[0]
    if output is not None or len(ports) == 1:
        return _describe(model, model.outputs[0] if output is None else ports[output], given)
    heads, refusals, choices = [], [], []
    for port in model.outputs:
        try:
            heads.append(_describe(model, port, given))
            choices.append(port)
        except UnscorableError as error:
            refusals.append(str(error))
            choices += [port] * error.is_ambiguous
    if not heads:
        raise ValueError(f"no output of {model.path} can be scored:\n  " + "\n  ".join(refusals))
    # A classifier that gives both its scores and their argmax has one head; scores serve more metrics.
    scored = [head for head in heads if head.scores != "labels"]
    indices = [head for head in heads if head.scores == "labels"]
    if len(choices) == len(heads) and len(scored) == 1 and all(_derives(each, *scored) for each in indices):
        return scored[0]
    if len(choices) == 1:
        return heads[0]
    raise ValueError(
        f"{model.path} has {len(choices)} outputs that may be scored: "
        f"{', '.join(map(str, choices))}; choose one with output= (--output)"
    )


def _derives(index: Head, scores: Head) -> bool:
    has_fewer_axes = len(index.shape) < len(scores.shape) + (scores.count == 1)
    return has_fewer_axes and index.count in (None, max(scores.count or 0, 2))


def _describe(model: Model, port: Port, given: Given) -> Head:
    try:
        origin = trace(model, port.name)
        values = values_behind(model, port, origin, getattr(given.seen.get(port.name), "shape", None))
        return _interpret(model, port.name, values, origin, given)
    except ValueError as error:
        raise UnscorableError(port, str(error), isinstance(error, AmbiguousError)) from None


def _interpret(model: Model, output: str, values: Port, origin: Origin, given: Given) -> Head:
    assert values.shape is not None
    assert values.dtype is not None
    reasons = {}
    quantized = None
    if values.dtype.kind in "iu" and not origin.is_index:
        quantized = quantization(model, origin, len(values.shape))
        if quantized is not None:
            reasons["quantization"] = f"the output is quantized to {values.type}"
        elif given.dequantize:
            scale, zero_point = (np.array(each, np.float32) for each in given.dequantize)
            quantized, reasons["quantization"] = (scale, zero_point), "given"
    unbatched = lacks_batch(model, values.shape)
    shape = (1, *values.shape) if unbatched else values.shape
    labelled = class_labels(model, origin)
    candidates = [(names, f"metadata {key!r}") for names, key in listed_names(model.metadata)]
    if labelled is not None:
        candidates.insert(0, (tuple(map(str, labelled[0])), f"the labels of {labelled[1]}"))
    named = len(candidates[0][0]) if candidates else None

    scores, reasons["scores"] = kind_of_scores(model, origin), str(origin)
    plain_integers = values.dtype.kind in "iu" and quantized is None and scores == "auto"
    axis: int | None = None
    if given.class_axis is not None:
        axis, reasons["class_axis"] = given_axis(given.class_axis, values.shape, unbatched), "given"
    elif "NonMaxSuppression" in model.operators and len(shape) < 4:
        raise AmbiguousError(
            "the model runs NonMaxSuppression, so this may be part of its detections; "
            "if it holds scores of classes, name their axis with --class-axis"
        )
    elif not origin.is_index and not (plain_integers and _is_mask(shape, given.labels)):
        seen = given.seen.get(output)
        evidence = Evidence(
            softmax=None if unbatched else softmax_axis(model, origin, len(shape)),
            layer=None if unbatched else layer_axis(model, origin, shape),
            names=given.names or named,
            inputs=model.inputs,
            labels=given.labels,
            scores=seen if seen is not None and seen.ndim == len(shape) else None,
        )
        axis, reasons["class_axis"] = find_class_axis(shape, evidence, given.task)
    size = 1 if axis is None else shape[axis]
    squeezed = [at for at in range(1, len(shape)) if shape[at] == 1]

    if origin.is_index or (plain_integers and size == 1):
        require_indices(model, origin, shape)
        count, reasons["count"] = count_behind(model, origin), "the number of choices behind the index"
        if count is None:
            count = named
            reasons["count"] = "the number of class names" if named else "indices do not tell it"
        axis, scores, task = None, "labels", "multiclass"
        reasons["task"], reasons["class_axis"] = "the output is a class index", "indices have none"
        if not origin.is_index:
            reasons["scores"] = "one integer per position"
    else:
        if origin.op == "TopK":
            raise ValueError("it holds only the largest scores, without their classes; export all the scores")
        if origin.op == "SVMClassifier" and scores == "auto":
            raise ValueError(
                "it holds an SVM's margins between pairs of classes, whose largest is not its prediction; "
                "train with probability=True, or with the labels 0, 1, ... and score its label"
            )
        if not isinstance(size, int):
            raise ValueError(f"axis {axis} has no fixed size; name the classes' axis with class_axis=")
        count, reasons["count"] = size, "no class axis" if axis is None else f"the size of axis {axis}"
        task, reasons["task"] = _task(count, origin)
        axis = None if axis is None or count == 1 else axis - sum(at < axis for at in squeezed)

    names = None
    fitting = (entry for entry in candidates if len(entry[0]) == count or (count, len(entry[0])) == (1, 2))
    if (found := next(fitting, None)) is not None:
        # Two names for one score are the negative and the positive class.
        names, reasons["names"] = distinct(found[0])[-1 if count == 1 else 0 :], found[1]
    elif candidates:
        reasons["names"] = f"{candidates[0][1]} has {named} names, which do not fit {count} classes"
    else:
        reasons["names"] = "the model's metadata has none"
    return Head(
        output=output,
        tensor=values.name,
        raw_dtype=values.dtype,
        raw_shape=values.shape,
        squeezed=tuple(at - unbatched for at in squeezed),
        unbatched=unbatched,
        scale=None if quantized is None else quantized[0],
        zero_point=None if quantized is None else quantized[1],
        class_axis=axis,
        count=count,
        task=task,
        scores=scores,
        names=names,
        labels=None if labelled is None else tuple(labelled[0]),  # type: ignore[arg-type]
        reasons=reasons,
    )


def _is_mask(shape: Shape, labels: NDArray[Any] | None) -> bool:
    """Integers with two axes beside the batch are a mask, unless the labels have fewer."""
    return labels is not None and sum(size != 1 for size in shape[1:]) == np.squeeze(labels[0]).ndim == 2


def _task(count: int, origin: Origin) -> tuple[str, str]:
    if count == 1:
        if origin.op in ("Softmax", "LogSoftmax") and not origin.selects:
            raise ValueError(f"{origin.op} over one channel is constant; end the model with a Sigmoid")
        return "binary", "one score per position, so a threshold decides, not an argmax"
    if origin.op in ("Sigmoid", "HardSigmoid") or origin.decides:
        return "multilabel", f"{origin.op} scores each of {count} labels on its own"
    return "multiclass", f"{count} scores compete"
