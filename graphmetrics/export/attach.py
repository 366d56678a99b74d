"""One file that holds a model and its metrics."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from graphmetrics.export import opsets
from graphmetrics.export.join import (
    NameClashError,
    drop_wrong_sizes,
    fix_batch,
    fix_sizes,
    join,
    modernise,
    preceded,
    taking_labels,
    taking_raw_output,
)
from graphmetrics.export.unchanged import ChangedError, UncheckedError, require_same_bits
from graphmetrics.graphs.link import OPSET
from graphmetrics.metrics import contract
from graphmetrics.metrics.classifier import ClassifierMetric
from graphmetrics.metrics.metric import Measure
from graphmetrics.metrics.profile import ScoreProfile, require_task
from graphmetrics.metrics.thresholds import ThresholdMetric
from graphmetrics.model import Model, format_shape, read_model
from graphmetrics.options import one_of
from graphmetrics.runtime.files import is_replaceable
from graphmetrics.tasks import Head, read_head
from graphmetrics.tasks.masks import SCORE_AT
from graphmetrics.tasks.options import HeadOptions
from graphmetrics.tasks.scores import CODES_REMEDY

logger = logging.getLogger("graphmetrics")

# Protobuf cannot hold more than 2 GiB.
_LARGEST_FILE = 2_000_000_000


class _Attachment(NamedTuple):
    metric: onnx.ModelProto
    links: dict[str, str]  # the model's tensor for each of the metric's inputs that it feeds
    batch: int | None
    adjust: Callable[[onnx.ModelProto], None]  # the model's declarations, to suit the metric
    head: Head | None = None
    obstacle: str | None = None  # to one file


def attach(
    model: str | os.PathLike[str],
    metrics: Measure,
    path: str | os.PathLike[str],
    *,
    output: str | None = None,
    class_axis: int | None = None,
    dequantize: tuple[float, float] | None = None,
    score_at: str = "labels",
    weighted: bool = False,
    values: bool = True,
    profile: str | None = None,
    batch_size: int | None = None,
    label_kind: str | None = None,
    head: str | None = None,
    box_format: str | None = None,
    min_score: float | None = None,
    nms_iou: float | None = None,
    example: Any = None,
    capacity: int | None = None,
) -> list[Path]:
    """Writes the model with the metrics behind one of its outputs, and returns the paths written.

    What the metrics leave open (task, class count, names, kind of scores) is filled in from that output.
    The model's own outputs keep their bits. Where one file cannot promise that, `path` gets the untouched
    model and `<name>.metrics.onnx` the metrics, whose `preds` is that output. Weights in external files are
    taken in, unless they pass 2 GB: then they go to `<name>.onnx.data`. The input is never written over,
    nor is a file at `path` that graphmetrics did not make.

    A map of scores is resized to its `target`, unless `score_at` is "output" or the profile is "npu".
    `dequantize` is the scale and zero point of an integer output that carries none. Where a model has
    integer labels other than 0, 1, ..., `label_kind` says whether `target` holds those "names" or "indices".

    `output` names the one to score, and `class_axis` its axis of classes, where the model leaves them open.
    `weighted`, `values`, `profile`, `batch_size` and `capacity` are those of `Metric.export`.

    With a `ScoreProfile` the file takes no `target`.

    With `MeanAveragePrecision` the model is a detector, and the file decodes its boxes too. `head`,
    `box_format` (the model's own), `min_score` and `nms_iou` are those of `evaluate`. `example` is a real
    input, as an array or a .npy file, for a model that shows too little on made-up ones. The profile
    "npu" gives two files: the model for an accelerator, and the rest for the CPU.
    """
    one_of("label_kind", label_kind, None, "names", "indices")
    one_of("score_at", score_at, *SCORE_AT)
    if not isinstance(metrics, Measure):
        raise ValueError(f"expected a metric or a MetricCollection, got {metrics!r:.80}")
    source, path = read_original(model), Path(path)
    for file in source.external_files:
        if not file.is_file():
            raise ValueError(f"{source.path} keeps its weights in {file}, which is missing; copy it there")
    _refuse_to_overwrite(source, [path])
    second = f"{path.stem}.metrics.onnx"
    # Where it took two files, the first is a plain copy of the model.
    if not is_replaceable(path, lambda: read_model(path).has_metrics or path.with_name(second).exists()):
        raise ValueError(
            f"attach would write over {path}, which it did not make; name a new file, or delete that one"
        )
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"cannot write {path}: expected the name of a file in a folder that exists")
    form: dict[str, Any] = {"weighted": weighted, "values": values, "profile": profile, "capacity": capacity}
    decoding: dict[str, Any] = {"head": head, "box_format": box_format, "min_score": min_score}
    decoding["nms_iou"] = nms_iou
    if _is_for_detector(source, metrics, output):
        _refuse("a detector", class_axis=class_axis, dequantize=dequantize, label_kind=label_kind)
        attachment = _for_detector(source, metrics, HeadOptions(**decoding), example, batch_size, form)
    else:
        _refuse("metrics other than MeanAveragePrecision", example=example, **decoding)
        scored = _show(source, metrics, output, class_axis, dequantize)
        attachment = _for_output(source, metrics, scored, score_at, label_kind, batch_size, form)
    metric = attachment.metric
    metric.metadata_props.add(key="graphmetrics.model", value=source.sha256)

    # Nothing appears under its final name until all of it is written and checked.
    with tempfile.TemporaryDirectory(prefix=".graphmetrics-", dir=path.parent) as folder:
        staged, obstacle = Path(folder) / path.name, attachment.obstacle
        try:
            if obstacle is None:
                _write_joined(source, attachment, staged)
        except (opsets.OpsetError, NameClashError, ChangedError, UncheckedError) as error:
            obstacle = str(error)
        if obstacle is not None:
            _write_untouched(source, staged)
            staged.with_name(second).write_bytes(metric.SerializeToString())
        names = [name for name in (path.name, second, _data_name(path)) if (Path(folder) / name).exists()]
        written = [path.with_name(name) for name in names]
        _refuse_to_overwrite(source, written)
        for target in reversed(written):
            (Path(folder) / target.name).replace(target)
    if obstacle is not None:
        named = {"preds": attachment.head.output} if attachment.head else attachment.links
        logger.warning(
            "%s is the untouched model, and its metrics are in a second file, %s, because %s. Feed %s.",
            *(path, written[1], obstacle),
            ", ".join(f"the model's {own!r} to that file's input {port!r}" for port, own in named.items()),
        )
    return written


def read_original(model: str | os.PathLike[str]) -> Model:
    source = read_model(model)
    if source.has_metrics:
        raise ValueError(f"{source.path} already holds metrics; attach to the original model")
    return source


def _is_for_detector(source: Model, metrics: Measure, output: str | None) -> bool:
    members = metrics.members.values()
    if not all(isinstance(metric, ScoreProfile) for metric in members):
        return any(hasattr(metric, "iou_type") for metric in members)
    from graphmetrics.export import detectors

    return detectors.is_meant(source, {"task": next(iter(members)).given["task"], "output": output})


def _refuse(what: str, **options: Any) -> None:
    for name in (name for name, value in options.items() if value is not None):
        raise ValueError(f"{name} (--{name.replace('_', '-')}) does not apply to {what}; remove it")


def _show(
    source: Model,
    metrics: Measure,
    output: str | None,
    class_axis: int | None,
    dequantize: tuple[float, float] | None,
) -> Head:
    """Finds the output, and lets the metrics fill in from it what they leave open."""
    axes = [axis for metric in metrics.members.values() if (axis := metric.given["class_axis"]) is not None]
    given = [metric.given for metric in metrics.members.values()]
    counts = (
        each.get("num_classes") or each.get("num_labels") or len(each["classes"] or ()) for each in given
    )
    real = not any(
        isinstance(metric, ClassifierMetric | ThresholdMetric | ScoreProfile)
        for metric in metrics.members.values()
    )
    head = read_head(
        source,
        output,
        class_axis=next(iter(axes), None) if class_axis is None else class_axis,
        task=next((each["task"] for each in given if each.get("task")), "regression" if real else None),
        names=next(filter(None, counts), None),
        dequantize=dequantize,
    )
    if all(isinstance(m, ScoreProfile) and not m.given["task"] for m in metrics.members.values()):
        require_task(head.output, head.task, head.scores)
    try:
        for axis in axes:
            if head.class_axis and axis not in (head.class_axis, head.class_axis - len(head.shape)):
                raise ValueError(
                    f"a metric has class_axis={axis}, but it is given scores of shape "
                    f"{format_shape(head.shape)}. Pass class_axis to attach instead"
                )
        metrics.adopt(
            count=head.count,
            names=head.names,
            class_axis=head.class_axis or 1,
            scores=head.scores,
            task=head.task,
        )
        scaled = real or any(metric.statistic.scale_matters for metric in metrics.members.values())
        if scaled and head.dtype.itemsize == 1 and head.dtype != bool and head.scores in ("auto", "logits"):
            raise ValueError(f"it may hold a quantized model's codes; {CODES_REMEDY}")
    except ValueError as error:
        raise ValueError(f"the metrics do not fit output {source.declared(head.output)}: {error}") from None
    return head


def _batch(own: int | str | None, given: int | None) -> int | None:
    if isinstance(own, int) and given not in (None, own):
        raise ValueError(
            f"batch_size is {given}, but the model's batch is fixed at {own}. "
            "Leave batch_size out, or export the model with that batch"
        )
    return own if isinstance(own, int) else given


def _for_output(
    source: Model,
    metrics: Measure,
    head: Head,
    score_at: str,
    label_kind: str | None,
    batch: int | None,
    form: dict[str, Any],
) -> _Attachment:
    """The metrics, with the model's raw output as their `preds`."""
    is_map = len(head.shape) - (head.class_axis is not None) == 3 and any(
        len(p.shape or ()) == 4 for p in source.inputs
    )
    form = form | {"batch_size": _batch(head.shape[0], batch)}
    form["resizes"] = is_map and score_at == "labels" and not form["profile"]
    # The names of free sizes stay out: onnxruntime trusts them, and exporters often get them wrong.
    shape = [size if isinstance(size, int) else None for size in head.shape]
    metric = onnx.load_from_string(contract.graph(metrics, shape=shape, dtype=head.dtype, **form))
    metric = taking_raw_output(metric, head)
    labels = [each for each in head.labels or () if isinstance(each, int)]
    has_target = any(each.name == "target" for each in metric.graph.input)
    if has_target and labels != [*range(len(labels))] and label_kind != "indices":
        if label_kind is None:
            raise ValueError(
                f"the model's classes are {', '.join(map(str, labels[:4]))}{', ...' * (len(labels) > 4)}, so "
                "`target` may hold those labels (label_kind='names', --label-kind names) or their indices "
                "from 0 (label_kind='indices', --label-kind indices); choose one"
            )
        ignored = {getattr(each, "ignore_index", None) for each in metrics.members.values()}
        metric = taking_labels(metric, labels, ignored)
    metric.metadata_props.add(key="graphmetrics.output", value=head.output)
    return _Attachment(metric, {"preds": head.tensor}, batch, partial(drop_wrong_sizes, head=head), head)


def _for_detector(
    source: Model,
    metrics: Measure,
    options: HeadOptions,
    example: Any,
    batch: int | None,
    form: dict[str, Any],
) -> _Attachment:
    """The metrics, behind the decoding of the model's raw outputs."""
    from graphmetrics.export import detectors

    reading = detectors.fit(source, metrics, options, example)
    for warning in reading.detector.warnings:
        logger.warning(warning)
    batch = _batch((reading.port.shape or [None])[0] if reading.detector.is_batched else 1, batch)
    one_of("profile", form["profile"], None, "npu")
    obstacle = form["profile"] and "accelerators cannot take NMS or matching, so the rest runs on the CPU"
    form = form | {"profile": None, "batch_size": batch}
    metric = onnx.load_from_string(contract.graph(metrics, **form))
    graph, links = detectors.decoding(reading, metrics, batch)
    ports = ["preds.boxes", "preds.scores", "preds.labels"]
    metric = preceded(metric, graph, *ports[detectors.is_profile(metrics) :])
    for key, value in detectors.metadata(reading).items():
        metric.metadata_props.add(key=key, value=value)
    # A grid is made for one size.
    sizes = dict(zip(reading.axes, reading.size, strict=True)) if reading.detector.grid else {}
    return _Attachment(
        metric, links, batch, partial(fix_sizes, name=reading.port.name, sizes=sizes), None, obstacle
    )


def _write_joined(source: Model, attachment: _Attachment, path: Path) -> None:
    metric, links, batch, adjust, head, _ = attachment
    model = _load(source)
    modernise(model)
    try:
        metric, converted = opsets.metric_at(metric, source.opset or OPSET), False
    except opsets.OpsetError:
        if (source.opset or OPSET) >= OPSET:
            raise
        opsets.convert_model(model, OPSET)
        metric, converted = opsets.metric_at(metric, OPSET), True
    adjust(model)
    if batch is not None:
        fix_batch(model, batch)
    join(model, metric, links)
    _save(model, source, path)
    del model
    try:
        require_same_bits(source, read_model(path), head, converted=converted)
    except UncheckedError as error:
        # A model with custom operators may not run here. Its nodes are as they were, unless converted.
        if converted:
            raise UncheckedError(f"its conversion to opset {OPSET} cannot be checked: {error}") from None
    except ChangedError as error:
        raise ChangedError(f"at opset {OPSET}, {error}" if converted else str(error)) from None


def _write_untouched(source: Model, path: Path) -> None:
    path.with_name(_data_name(path)).unlink(missing_ok=True)
    if source.external_files:
        _save(_load(source), source, path)
    else:
        shutil.copyfile(source.path, path)


def _load(source: Model) -> onnx.ModelProto:
    try:
        return onnx.load(source.path, format="protobuf")
    except Exception as error:  # protobuf's and onnx's own
        raise ValueError(f"cannot read the model {source.path}: {error}") from None


def _save(model: onnx.ModelProto, source: Model, path: Path) -> None:
    size = sum(file.stat().st_size for file in (source.path, *source.external_files))
    large = size > _LARGEST_FILE
    onnx.save(model, path, format="protobuf", save_as_external_data=large, location=_data_name(path))
    if large and (data := path.with_name(_data_name(path))).exists():
        shutil.copymode(path, data)  # onnx leaves it readable by its owner alone


def _data_name(path: Path) -> str:
    return f"{path.name}.data"


def _refuse_to_overwrite(source: Model, targets: list[Path]) -> None:
    for target in targets:
        if target.exists() and any(map(target.samefile, (source.path, *source.external_files))):
            raise ValueError(f"writing {target} would destroy the input model; give another path")
