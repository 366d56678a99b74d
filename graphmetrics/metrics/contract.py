"""The exported graph: a metric that a host runs by feeding each `next_state.x` back as `state.x`."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from graphmetrics.accumulator.groups import first_holders
from graphmetrics.accumulator.updater import empty_state
from graphmetrics.graphs.link import ELEMENT_TYPES, Graph, Shape, Value
from graphmetrics.metrics.figures import Figure
from graphmetrics.options import one_of, whole_number
from graphmetrics.runtime.session import CPU, open_session
from graphmetrics.runtime.stored import describe
from graphmetrics.statistics.arrangement import BULK, Feed
from graphmetrics.statistics.inputs import FREE_SIZE, Dims, Inputs
from graphmetrics.statistics.programs import Held, UpdateGraph, layouts_of
from graphmetrics.statistics.reading import Reading
from graphmetrics.statistics.statistic import LinkedStatistic, Scale, State


class _Summarized(Protocol):
    """What an export needs of a metric."""

    classes: Sequence[str] | None

    @property
    def name(self) -> str: ...
    @property
    def statistic(self) -> LinkedStatistic: ...
    @property
    def waits_for_shape(self) -> bool: ...
    def summarize(self, graph: Graph, state: State) -> dict[str, Value]: ...
    def figures(self, key: str) -> list[Figure]: ...


class _Exported(Protocol):
    @property
    def members(self) -> Mapping[str, _Summarized]: ...
    def config(self) -> dict[str, Any]: ...


def graph(
    measure: _Exported,
    *,
    shape: Sequence[int | str | None] | None = None,
    dtype: DTypeLike | None = None,
    target_dtype: DTypeLike | None = None,
    weighted: bool = False,
    values: bool = True,
    profile: str | None = None,
    batch_size: int | None = None,
    capacity: int | None = None,
    resizes: bool = False,
) -> bytes:
    """The ONNX model of a metric or collection. The options are those of its `export`.

    With `resizes`, `preds` are maps, and are resized to the height and width of `target`, which are free.
    """
    one_of("profile", profile, None, "npu")
    members = measure.members
    metrics = list(members.values())
    for metric in metrics:
        if metric.waits_for_shape:
            raise ValueError(f"{metric.name} does not know its size yet. Give it num_outputs or num_labels")
    statistics = [metric.statistic for metric in metrics]
    reads = list(dict.fromkeys(statistic.inputs for statistic in statistics))
    ports = [port for inputs in reads for port in inputs.ports]
    shapes = _shapes(reads, shape, batch_size)
    records = any(statistic.keeps_records for statistic in statistics)
    if records and (profile or weighted):
        raise ValueError(
            "detection has a loop and sizes that depend on the values, so it has no npu profile, and it "
            "takes no weights. Leave those options out, and run the graph on the CPU beside the model"
        )
    if any(port.dtype == "object" for port in ports):
        raise ValueError("masks are turned into run lengths in Python, so only boxes and keypoints export")
    if capacity is not None and not records:
        raise ValueError("capacity is for detection. These metrics have a state of a fixed size")
    dtype = dtype or ("int64" if all(hasattr(metric, "of_transcripts") for metric in metrics) else "float32")
    reals = {"preds": dtype, "target": target_dtype or dtype}
    target_dtypes = (port.dtype for port in ports if port.name == "target")
    target_dtype = target_dtype or ("int32" if profile else min(target_dtypes, default="int64"))
    for name, each in (("dtype", dtype), ("target_dtype", target_dtype)):
        one_of(name, each if isinstance(each, str) else np.dtype(each).name, *(d.name for d in ELEMENT_TYPES))

    classes = next((metric.classes for metric in metrics if metric.classes), None)
    metadata = describe(measure.config()) | {"graphmetrics.classes": json.dumps(classes)}
    if profile:
        if weighted or np.dtype(target_dtype) != np.int32:
            raise ValueError(
                "the npu profile takes int32 labels and no weights. Leave out weighted and target_dtype"
            )
        return _npu_graph(members, shapes, np.dtype(dtype), metadata)

    built, sizes = Graph(), {name: _example(each) for name, each in shapes.items()}
    dtypes = {port.name: port.dtype for port in ports} | {"preds": dtype, "target": target_dtype}
    if records:
        dtypes |= {port.name: reals[port.name.partition(".")[0]] for port in ports if port.dtype == "float32"}
    given = {name: built.input(name, dtypes[name], each) for name, each in shapes.items()}
    if resizes and isinstance(reads[0], Reading):
        given |= _resized(built, given["preds"], shapes["preds"], reads[0], target_dtype, shapes["target"])
    first = next(iter(shapes))
    if weighted:
        given["weight"] = built.input("weight", np.float32, shapes[first][:1])
    layouts = layouts_of(statistics, sizes)
    if sizes[first].count(FREE_SIZE) > 1 and isinstance(reads[0], Reading):
        # The steps flatten their input, so a transposed target would pass.
        class_axis = layouts[0][1].preds_axis if len(sizes["target"]) < len(sizes["preds"]) else None
        axes = [axis for axis in range(len(sizes["preds"])) if axis != class_axis]
        given["target"] = built.shaped_as(given["target"], given["preds"], axes)
    bulk = prod(sizes[first][sizes[first][0] == FREE_SIZE :]) >= BULK.start
    update = UpdateGraph(built, layouts, Feed("sample" if weighted else None, bulk=bulk, masking=True), given)

    if records:
        return _with_tables(update, members, capacity, values=values, metadata=metadata)
    holders, after = first_holders(statistics), {}
    for index in dict.fromkeys(holders):
        state = update.add(f"{index}.", Held(statistics[index], weighted), working=False)
        after[index] = statistics[index].decided(built, state)
    if values:
        for (key, metric), index in zip(members.items(), holders, strict=True):
            if not key or key in (*given, "weight") or key.startswith(("state.", "next_state.")):
                raise ValueError(
                    f"a value cannot be named {key!r}, which the graph's contract uses. Rename it"
                )
            update.give(key, metric.summarize(built, after[index])["value"], _value_shape(metric))
    return update.serialize(metadata)


def _with_tables(
    update: UpdateGraph,
    members: Mapping[str, _Summarized],
    capacity: int | None,
    *,
    values: bool,
    metadata: dict[str, str],
) -> bytes:
    """For metrics that keep records. Their summaries are slow, so they run only when the host asks."""
    from graphmetrics.statistics.records import recorded
    from graphmetrics.statistics.tables import CAPACITY, FixedTables

    whole_number("capacity", capacity := CAPACITY if capacity is None else capacity, 1, 10**8)
    statistics = recorded([metric.statistic for metric in members.values()])
    holders = first_holders(statistics)
    tables = {n: FixedTables(update, f"{n}.", statistics[n], capacity) for n in dict.fromkeys(holders)}

    def figures(key: str, own: FixedTables, graph: Graph) -> State:
        value = members[key].summarize(graph, own.held(graph))["value"]
        return {
            f.name: graph.step("Row", value, np.int64(n)) for n, f in enumerate(members[key].figures(key))
        }

    for key, index in zip(members if values else (), holders, strict=False):
        found = update.graph.branch(
            tables[index].asked, partial(figures, key, tables[index]), np.float64("nan")
        )
        for name, value in found.items():
            update.give(name, value, ())
    columns = " ".join(name for each in tables.values() for name in each.columns)
    return update.serialize(metadata | {"graphmetrics.in_place": columns})


def _resized(
    graph: Graph, preds: Value, shape: Shape, reading: Reading, dtype: DTypeLike, target_shape: Shape
) -> dict[str, Value]:
    """`preds` at the size of `target`, and that input with its new sizes."""
    last = len(shape) == 4 and reading.class_axis in (3, -1)
    sizes = list(target_shape)
    height = 1 if len(sizes) == 3 or last else 2
    sizes[height : height + 2] = "target_height", "target_width"
    target = like = graph.input("target", dtype, sizes)
    if len(sizes) == 4 and height == 2:
        like = graph.transpose(target, 0, 2, 3, 1)
    maps = graph.transpose(preds, 0, 3, 1, 2) if last else preds
    if len(shape) == 3:
        maps = graph.unsqueeze(preds, 1)
    if reading.scores == "labels":
        maps = graph.step("NearestLike", maps, like)
    else:
        maps = graph.step("ResizeLike", graph.cast(maps, np.result_type(preds.dtype, np.float32)), like)
    if len(shape) == 3:
        maps = graph.step("ReshapeLike", maps, target)
    return {"preds": graph.transpose(maps, 0, 2, 3, 1) if last else maps, "target": target}


def _npu_graph(
    members: Mapping[str, _Summarized],
    shapes: Mapping[str, Shape],
    dtype: np.dtype[Any],
    metadata: dict[str, str],
) -> bytes:
    from graphmetrics.statistics import npu
    from graphmetrics.statistics.profile import PredictionCounts

    every = [metric.statistic for metric in members.values()]
    alone = every[0] if len(every) == 1 and "preds" in shapes else None
    reasons = [f"{key}: {why}" for key, m in members.items() if (why := npu.uncovered(m.statistic))]
    if reasons and not isinstance(alone, PredictionCounts):
        raise ValueError(f"{'; '.join(reasons)}. Leave these out, and export them without a profile")
    sizes = {name: _example(each) for name, each in shapes.items()}
    if FREE_SIZE in sizes["preds"]:
        raise ValueError(
            f"the npu profile needs every size fixed, but preds are {list(shapes['preds'])}. Set batch_size, "
            "and give any other sizes in shape"
        )
    if isinstance(alone, PredictionCounts):
        added = alone.most_added(sizes["preds"], npu.CAPACITY)
    elif any(abs(each.reading.ignore_index or 0) >= npu.CAPACITY for each in every):
        raise ValueError("the npu profile cannot compare with an ignore_index past 2^24. Use the label -1")
    else:
        added = max(npu.most_added(each, sizes["preds"], sizes["target"]) for each in every)
    if added > npu.CAPACITY:
        raise ValueError(f"the npu profile counts at most {npu.CAPACITY:,} labels a run. Lower batch_size")
    metadata |= {"graphmetrics.profile": "npu", "graphmetrics.drain_after": str(npu.CAPACITY // added)}
    statistics = {f"{index}.": every[index] for index in first_holders(every)}
    return npu.npu_graph(statistics, sizes, dtype, metadata=metadata)


def _shapes(
    reads: Sequence[Inputs], shape: Sequence[int | str | None] | None, batch_size: int | None
) -> dict[str, Shape]:
    """That of each port. The first inputs decide, and `shape` stands for that of "preds"."""
    readings = [inputs for inputs in reads if isinstance(inputs, Reading)]
    if isinstance(reads[0], Reading):
        preds = _preds_shape(readings, shape, batch_size)
        return {"preds": preds, "target": _target_shape(reads, readings[0], preds)}
    own = {port.name: port.shape for inputs in (*reads, reads[0]) for port in inputs.ports}
    if shape is not None and "preds" not in own:
        raise ValueError("this metric has its own shapes, and takes no shape. Set batch_size if need be")
    usual = getattr(reads[0], "sample_shape", next(iter(own.values())))
    first = _preds_shape(readings, shape or ["batch", *usual], batch_size)
    shape = shape or (first if "preds" in own else None)
    return {name: [first[0], *sizes] for name, sizes in own.items()} | ({"preds": first} if shape else {})


def _preds_shape(
    reads: Sequence[Reading], shape: Sequence[int | str | None] | None, batch_size: int | None
) -> Shape:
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
        scored = reading.task != "binary" and (reading.task, reading.scores) != _INDICES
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


def _target_shape(reads: Sequence[Inputs], first: Reading, preds: Shape) -> Shape:
    """That of `preds`, less the class axis unless a metric needs a label for each class."""
    if any(not isinstance(inputs, Reading) or inputs.task != "multiclass" for inputs in reads):
        return preds
    scored = first.scores != "labels" and -len(preds) < first.class_axis < len(preds)
    return [size for n, size in enumerate(preds) if not scored or n != first.class_axis % len(preds)]


def _example(shape: Shape) -> Dims:
    """Free sizes as a number that no class count equals."""
    return tuple(size if isinstance(size, int) else FREE_SIZE for size in shape)


def _value_shape(metric: _Summarized) -> Dims:
    graph = Graph()
    state = Held(metric.statistic).declare(graph, "", working=False)
    value = metric.summarize(graph, metric.statistic.decided(graph, state, Scale(False, False)))["value"]
    (result,) = open_session(graph.serialize({"value!": value}), CPU).run(None, empty_state(metric.statistic))
    return tuple(result.shape)
