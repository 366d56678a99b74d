"""The exported graph: a metric that a host runs by feeding each `next_state.x` back as `state.x`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.counting.tally import empty_state
from graphmetrics.graphs.link import ELEMENT_TYPES, Graph, Shape, Value
from graphmetrics.options import one_of, whole_number
from graphmetrics.runtime.session import CPU, open_session
from graphmetrics.runtime.stored import describe
from graphmetrics.statistics.arrangement import BULK, Feed
from graphmetrics.statistics.programs import Form, Held, batches, readings
from graphmetrics.statistics.reading import FREE_SIZE, Dims, Reading, layout_of
from graphmetrics.statistics.statistic import Scale

if TYPE_CHECKING:
    from graphmetrics.metrics.measure import Measure
    from graphmetrics.metrics.metric import Metric


def first_holders(metrics: Sequence[Metric]) -> list[int]:
    """For each metric, the index of the first with the same statistic, which names their state."""
    statistics = [metric.statistic for metric in metrics]
    return [statistics.index(statistic) for statistic in statistics]


def graph(
    measure: Measure,
    *,
    shape: Sequence[int | str | None] | None = None,
    dtype: DTypeLike = "float32",
    target_dtype: DTypeLike | None = None,
    weighted: bool = False,
    values: bool = True,
    profile: str | None = None,
    batch_size: int | None = None,
    resizes: bool = False,
) -> bytes:
    """The ONNX model of a metric or collection. Its state starts from zeros, whatever `measure` has seen.

    Args:
        shape: That of `preds`; a name or None is a free size. By default `[batch, C]`, or `[batch]` where
            there is no class axis.
        dtype: That of `preds`.
        target_dtype: By default int64, or float32 for regression.
        weighted: Adds the input `weight`, float32 `[batch]`.
        values: With False the summary is left out, and the outputs are the next state alone.
        profile: "npu" is the form for accelerators, of docs/providers.md. It has no weights and no values,
            which need float64 and the totals of a drained state.
        batch_size: Fixes the size of axis 0.
        resizes: `preds` are maps, and are resized to the height and width of `target`, which are free.
    """
    one_of("profile", profile, None, "npu")
    members = measure.members
    metrics = list(members.values())
    for metric in metrics:
        if metric.waits_for_shape:
            raise ValueError(f"{metric.name} does not know its size yet. Give it num_outputs or num_labels")
    reads = readings([metric.statistic for metric in metrics])
    preds_shape = _preds_shape(reads, shape, batch_size)
    target_shape = _target_shape(reads, preds_shape)
    target_dtype = (
        target_dtype or ("int32" if profile else None) or min(reading.target_dtype for reading in reads)
    )
    for name, each in (("dtype", dtype), ("target_dtype", target_dtype)):
        one_of(name, each if isinstance(each, str) else np.dtype(each).name, *(d.name for d in ELEMENT_TYPES))

    classes = next((metric.classes for metric in metrics if metric.classes), None)
    metadata = describe(measure.config()) | {"graphmetrics.classes": json.dumps(classes)}
    if profile:
        if weighted or np.dtype(target_dtype) != np.int32:
            raise ValueError(
                "the npu profile takes int32 labels and no weights. Leave out weighted and target_dtype"
            )
        return _npu_graph(members, preds_shape, np.dtype(dtype), target_shape, metadata)

    built = Graph()
    preds = built.input("preds", dtype, preds_shape)
    if resizes and not reads[0].examples:
        preds, target = _resized(built, preds, preds_shape, reads[0], target_dtype, target_shape)
    else:
        target = built.input("target", target_dtype, target_shape)
    weight = built.input("weight", np.float32, preds_shape[:1]) if weighted else None
    sizes = _example(preds_shape), _example(target_shape)
    bulk = prod(sizes[0][sizes[0][0] == FREE_SIZE :]) >= BULK.start
    feed = Feed("sample" if weighted else None, bulk=bulk, masking=True)
    form = Form(tuple((r, layout_of(r, *sizes)) for r in reads), preds.dtype, target.dtype, feed)
    if sizes[0].count(FREE_SIZE) > 1 and not reads[0].examples:
        # The steps flatten their input, so a transposed target would pass.
        class_axis = form.layouts[0][1].preds_axis if len(target_shape) < len(preds_shape) else None
        target = built.shaped_as(target, preds, [a for a in range(len(preds_shape)) if a != class_axis])
    fed = batches(built, form, preds, target, weight)

    outputs: dict[str, Value] = {}
    shapes: dict[str, Shape] = {}
    holders, after = first_holders(metrics), {}
    for index in dict.fromkeys(holders):
        statistic = metrics[index].statistic
        slots = statistic.slots()
        state = Held(statistic, weighted).declare(built, f"state.{index}.", working=False)
        state |= {name: built.reshape(state[name], -1) for name, slot in slots.items() if slot.scattered}
        state |= statistic.update(fed[statistic.reading], state, saw_logits=False)
        state |= {
            name: built.reshape(state[name], *slot.shape) for name, slot in slots.items() if slot.scattered
        }
        after[index] = statistic.decided(built, state)
        for name, slot in slots.items():
            outputs[f"next_state.{index}.{name}"], shapes[f"next_state.{index}.{name}"] = (
                state[name],
                slot.shape,
            )
    if values:
        for (key, metric), index in zip(members.items(), holders, strict=True):
            if not key or key in ("preds", "target", "weight") or key.startswith(("state.", "next_state.")):
                raise ValueError(
                    f"a value cannot be named {key!r}, which the graph's contract uses. Rename it"
                )
            outputs[key], shapes[key] = metric.summarize(built, after[index])["value"], _value_shape(metric)

    return built.serialize(outputs, shapes, metadata)


def _resized(
    graph: Graph, preds: Value, shape: Shape, reading: Reading, dtype: DTypeLike, target_shape: Shape
) -> tuple[Value, Value]:
    """`preds` at the size of `target`, and that new input."""
    last = len(shape) == 4 and reading.class_axis in (3, -1)
    sizes = list(target_shape)
    height = 1 if len(sizes) == 3 or last else 2
    sizes[height : height + 2] = "target_height", "target_width"
    target = like = graph.input("target", dtype, sizes)
    if len(sizes) == 4 and height == 2:
        like = graph.transpose(target, 0, 2, 3, 1)
    maps = graph.transpose(preds, 0, 3, 1, 2) if last else preds
    if len(shape) == 3:
        maps = graph.step("OneChannel", preds)
    if reading.scores == "labels":
        maps = graph.step("NearestLike", maps, like)
    else:
        maps = graph.step("ResizeLike", graph.cast(maps, np.result_type(preds.dtype, np.float32)), like)
    return graph.step("ReshapeLike", maps, target) if len(shape) == 3 else graph.transpose(
        maps, 0, 2, 3, 1
    ) if last else maps, target


def _npu_graph(
    members: Mapping[str, Metric], preds: Shape, dtype: np.dtype[Any], target: Shape, metadata: dict[str, str]
) -> bytes:
    from graphmetrics.statistics import npu

    if reasons := [f"{key}: {why}" for key, m in members.items() if (why := npu.uncovered(m.statistic))]:
        raise ValueError(f"{'; '.join(reasons)}. Leave these out, and export them without a profile")
    sizes = _example(preds), _example(target)
    if FREE_SIZE in sizes[0]:
        raise ValueError(
            f"the npu profile needs every size fixed, but preds are {list(preds)}. Set batch_size, "
            "and give any other sizes in shape"
        )
    metrics = list(members.values())
    statistics = {f"{index}.": metrics[index].statistic for index in first_holders(metrics)}
    if any(abs(s.reading.ignore_index or 0) >= npu.CAPACITY for s in statistics.values()):
        raise ValueError("the npu profile cannot compare with an ignore_index past 2^24. Use the label -1")
    added = max(npu.most_added(statistic, *sizes) for statistic in statistics.values())
    if added > npu.CAPACITY:
        raise ValueError(f"the npu profile counts at most {npu.CAPACITY:,} labels a run. Lower batch_size")
    metadata |= {"graphmetrics.profile": "npu", "graphmetrics.drain_after": str(npu.CAPACITY // added)}
    return npu.npu_graph(statistics, sizes[0], dtype, sizes[1], metadata=metadata)


def _preds_shape(
    reads: Sequence[Reading], shape: Sequence[int | str | None] | None, batch_size: int | None
) -> Shape:
    if shape is None and reads[0].examples:
        shape = ["batch", *reads[0].examples[0].shape]
    if shape is None:
        counts = [r.count or "size" for r in reads if r.task != "binary" and (r.task, r.scores) != _INDICES]
        shape = ["batch", *counts[:1]]
    dims = [
        ("batch" if axis == 0 else f"axis{axis}") if size is None else size for axis, size in enumerate(shape)
    ]
    if batch_size is not None:
        dims[:1] = [batch_size]
    if not dims:
        raise ValueError("shape needs a batch axis")
    for size in dims:
        if not isinstance(size, str):
            whole_number("a size in shape", size, 1)
    for reading in reads:
        axis = reading.class_axis
        scored = reading.task not in ("binary", "custom") and (reading.task, reading.scores) != _INDICES
        if scored and -len(dims) < axis < len(dims):
            if isinstance(dims[axis], str):
                if reading.count is None:
                    raise ValueError("give the length of the vectors in shape, as in shape=('batch', 512)")
                dims[axis] = reading.count
            elif reading.count not in (None, dims[axis]):
                raise ValueError(
                    f"shape has {dims[axis]} on class axis {axis}, but the class count is {reading.count}. "
                    'Correct one of them or class_axis, or set scores="labels" for class indices'
                )
    return dims


_INDICES = ("multiclass", "labels")


def _target_shape(reads: Sequence[Reading], preds: Shape) -> Shape:
    """That of `preds`, less the class axis unless a metric needs a label for each class."""
    if reads[0].examples:
        return [preds[0], *reads[0].examples[1].shape]
    sizes = _example(preds)
    if any(reading.task != "multiclass" for reading in reads):
        return preds
    axis = reads[0].class_axis
    scored = reads[0].scores != "labels" and -len(sizes) < axis < len(sizes)
    return [size for n, size in enumerate(preds) if not scored or n != axis % len(preds)]


def _example(shape: Shape) -> Dims:
    """Free sizes as a number that no class count equals."""
    return tuple(size if isinstance(size, int) else FREE_SIZE for size in shape)


def _value_shape(metric: Metric) -> Dims:
    graph = Graph()
    state = Held(metric.statistic).declare(graph, "", working=False)
    value = metric.summarize(graph, metric.statistic.decided(graph, state, Scale(False, False)))["value"]
    (result,) = open_session(graph.serialize({"value!": value}), CPU).run(None, empty_state(metric.statistic))
    return tuple(result.shape)
