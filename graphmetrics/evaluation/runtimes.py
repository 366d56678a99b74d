"""Predictions of other runtimes: a folder of outputs, a function, or the user's own session.

Where an ONNX model is at hand that they stand for, they are read by its head, and with its preprocessing.
"""

import copy
import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphmetrics.data.arrays import as_array
from graphmetrics.data.columns import Array, Column, Files
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.outputs import OutputFolder, OutputRows, OutputValues, read_file
from graphmetrics.data.sources import is_path
from graphmetrics.evaluation import storage
from graphmetrics.evaluation.replay import MANIFEST, ONE_AT_A_TIME, Replayed
from graphmetrics.evaluation.runner import Runner
from graphmetrics.graphs.link import Graph
from graphmetrics.model import Port, format_shape
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.registry import task_named
from graphmetrics.tasks.saved import Saved
from graphmetrics.tasks.scores import CODES_REMEDY
from graphmetrics.tasks.source import Output, Source
from graphmetrics.tasks.tokens import IDS


def open_other(
    reference: Any, model: Path | None, data: Any, dataset: Dataset | None, side: Settings, task: str | None
) -> tuple[Source, Any]:
    """The source, and the data, whose first item may have been looked at. `model` is the other side's."""
    like = model if side.like is None else Path(side.like)
    if hasattr(reference, "get_inputs"):
        return OwnSession(reference, side), data
    if not is_path(reference) and like is not None:
        return FunctionLike(reference, like, side), data
    if not is_path(reference):
        if dataset is not None:
            column = dataset.inputs([IDS if dataset.find(IDS) else "x"], side.labels)[0]
            shape = (3, None, None) if isinstance(column, Files) else column.shape[1:]
            return OwnFunction(reference, column.dtype, shape, side), data
        items = iter(data)
        if not isinstance(first := next(items, None), tuple | list) or len(first) != 2:
            raise ValueError("a function needs (inputs, target) pairs, or like=MODEL to say what it takes")
        values, is_batch = as_array(first[0]), as_array(first[1]).shape[:1] == as_array(first[0]).shape[:1]
        return OwnFunction(reference, values.dtype, values.shape[is_batch:], side), chain([first], items)
    folder = OutputFolder(Path(reference), dataset, side.pair_by)
    if (folder.folder / MANIFEST).is_file():
        return Replayed(folder, side), data
    if like is not None and not folder.holds_masks and side.heads[0].scores != "labels":
        return FilesLike(folder, like, side), data
    if (binding := task_named(task).binding).needs_model:
        raise ValueError(
            f"the files in {reference} do not say how they are decoded, or what the model was given; "
            "name the ONNX model that they stand for with --like, and give its preprocessing"
        )
    return SavedFiles(folder, side, real=binding.real), data


def _dtype(settings: Settings) -> np.dtype[Any] | None:
    return None if settings.dtype is None else np.dtype(settings.dtype)


def _shape(settings: Settings) -> tuple[int, ...] | None:
    shape: Any = settings.shape
    if shape is not None and not all(isinstance(size, int) for size in shape):
        raise ValueError(f"--shape is that of one sample's file, such as 1000 or 64,64,21; got {shape}")
    return None if shape is None else tuple(shape)


def _named(function: Any) -> str:
    return f"the function {getattr(function, '__name__', type(function).__name__)}"


class OwnSession(Runner):
    """The session keeps its providers and its options. Its graph is evidence, as any model's is."""

    def __init__(self, session: Any, settings: Settings) -> None:
        self._own, self._folder = session, tempfile.TemporaryDirectory(prefix="graphmetrics-")
        path = Path(session._model_path or Path(self._folder.name, "session.onnx"))
        if not session._model_path:
            path.write_bytes(session._model_bytes)
        super().__init__(path, Device(), settings)
        self.name = self.name if session._model_path else "the session"

    def _open(self, path: Path, device: Device, sizes: dict[str, int]) -> tuple[Any, str | None]:
        return self._own, self._own.get_providers()[0]


class OwnFunction(Runner):
    """Takes batches as the data holds them, or in float32 once they are decoded or preprocessed."""

    def __init__(
        self, function: Callable[..., Any], dtype: np.dtype[Any], shape: Sequence[Any], settings: Settings
    ) -> None:
        steps, self._function = settings.preprocessing.keys(), function
        if settings.preprocess or steps & {"resize", "crop"}:
            shape = (3, None, None) if len(shape) == 3 and 3 in shape else (1, None, None)
        graph, kept = Graph(), dtype.kind in "biuf" and not (steps or settings.preprocess)
        inputs = graph.input("x", dtype if kept else np.float32, [None, *shape])
        with tempfile.TemporaryDirectory(prefix="graphmetrics-") as folder:
            (path := Path(folder, "function.onnx")).write_bytes(graph.serialize({"graphmetrics/x": inputs}))
            super().__init__(path, Device(), settings)
        self.name, self.model.path = _named(function), Path(_named(function))

    def _open(self, path: Path, device: Device, sizes: dict[str, int]) -> tuple[Any, str | None]:
        def run(names: list[str], feed: dict[str, Array]) -> list[Array]:
            self._last = _call(self._function, [*feed.values()], [])
            return [self._last[name] for name in names]

        return SimpleNamespace(run=run), None

    def outputs_for(self, sample: list[Array]) -> dict[str, Any]:
        self._calls([], sample, [])
        self.model.outputs = tuple(Port(n, v.dtype.name, (None, *v.shape[1:])) for n, v in self._last.items())
        return self._last

    def sha256(self) -> Any:
        return None

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"function": self.name}


def _call(function: Callable[..., Any], inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
    """What a function gives: an array, a tuple or list of them in the order of `names`, or a dict.

    Both ways go copies: it may scale its input in place, and runtimes fill one buffer again and again.
    """
    if (result := function(*(each.copy() for each in inputs))) is None:
        raise ValueError("it returned None; return its outputs")
    if not isinstance(result, Mapping):
        several = isinstance(result, tuple | list) and all(hasattr(each, "shape") for each in result)
        values = result if several else [result]
        names = names if len(names) == len(values) else [f"output{at}" for at in range(len(values))]
        result = dict(zip(names, values, strict=True))
    return {name: as_array(value).copy() for name, value in result.items()}


class StandIn(Runner):
    """Gives another runtime's values in the place of a model's, which runs once to show its own."""

    dequantizes = True

    def __init__(self, name: str, like: Path, settings: Settings) -> None:
        super().__init__(like, Device(), settings)
        self._real = copy.copy(self)
        self.name, self.provider = name, None
        self.read_as["outputs"] = f"as those of {like}", "given" if settings.like else "the other model"
        self._shown: dict[str, Any] = {}
        self._coded: set[str] = set()

    def outputs_for(self, sample: list[Array]) -> dict[str, Any]:
        real, names = self._real, [port.name for port in self.model.outputs]
        real._ports, real._feeding = self._ports, self._feeding
        (values,) = Runner._calls(real, names, [each[:1] for each in sample[: len(self._ports)]], [])
        self._shown = dict(zip(names, values, strict=True))
        return self._shown

    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        output = super().open_output(options, sample, labels)
        # A converter may add a Softmax or drop one, so only the values tell their kind.
        kind = "labels" if output.scores == "labels" else "auto"
        first = self.predict(sample).values[-1]
        return replace(output, sample=first, scores=kind, dequantized=output.dequantized or bool(self._coded))

    def _as_the_model_gives(self, name: str, values: Array, source: object) -> Array:
        own, scale = self._shown[name].dtype, self._settings.heads[0].dequantize
        if own.kind != "f":
            if ((cast := values.astype(own)) != values).any():
                raise ValueError(
                    f"{source} holds {values.dtype}, and the output {name!r} of {self.model.path} is {own}; "
                    "name the model with float outputs with --like"
                )
            return cast
        if values.dtype.kind == "f":
            return values.astype(own, copy=False)
        if scale is None:
            raise ValueError(f"{source} holds {values.dtype} codes, not real numbers; {CODES_REMEDY}")
        self._coded.add(name)
        if len(self._coded) > 1 and scale != (1, 0):
            raise ValueError(
                f"the outputs {sorted(self._coded)} each have a scale of their own, and --dequantize gives "
                "one; have the runtime give them as floats"
            )
        self.read_as["codes"] = "(code - {1:g}) * {0:g}".format(*scale), "given"
        return np.asarray((values.astype(np.float32) - np.float32(scale[1])) * np.float32(scale[0]), own)

    def sha256(self) -> Any:
        return None

    def identity(self) -> dict[str, Any]:
        scale = self._settings.heads[0].dequantize
        return super().identity() | {"like": self.model.sha256, "dequantize": scale}


class FunctionLike(StandIn):
    def __init__(self, function: Callable[..., Any], like: Path, settings: Settings) -> None:
        super().__init__(_named(function), like, settings)
        order, most = [port.name for port in self.model.inputs], None
        with suppress(ValueError):  # a compiled function may have no signature
            taken = inspect.signature(function).parameters
            most = None if any(each.kind is each.VAR_POSITIONAL for each in taken.values()) else len(taken)
            named = [*taken][: len(order)]
            order = named if set(named) <= set(order) and (most or len(named) == len(order)) else order

        def run(names: list[str], feed: dict[str, Array]) -> list[Array]:
            given = order[:most] if self._feeding.is_target else order  # all else follows from the tokens
            found = _call(function, [feed[name] for name in given], [*self._shown])
            found = {names[0]: next(iter(found.values()))} if len(found) == len(names) == 1 else found
            for name in (name for name in names if name not in found):
                raise ValueError(f"it gives {[*found]}, and not the output {name!r} of {like}")
            for name in names:
                if self._fixed == 1 and (1, *found[name].shape) == np.shape(self._shown[name]):
                    found[name] = found[name][None]
            return [self._as_the_model_gives(name, found[name], "its result") for name in names]

        self._session = SimpleNamespace(run=run)


class FilesLike(StandIn):
    def __init__(self, folder: OutputFolder, like: Path, settings: Settings) -> None:
        super().__init__(str(folder.folder), like, settings)
        self._folder, self._rows = folder, OutputRows(self.name, folder.samples)
        self._files: dict[str, list[Path]] = {}
        self._fixed = self.batch_size = None
        self._layouts: dict[str, str] = {}

    def outputs_for(self, sample: list[Array]) -> dict[str, Any]:
        self._shown_for = int(sample[-1][0]), [each.shape[1:] for each in sample]
        return super().outputs_for(sample)

    def columns(self, dataset: Dataset) -> list[Column]:
        return [*super().columns(dataset), self._rows]

    def prepare(self, dataset: Dataset) -> None:
        super().prepare(dataset)
        self.unstated = None  # no other preprocessing can be tried on files

    def wanted_batch_size(self, sample: list[Array], most: int, **_: bool) -> tuple[int, str, bool]:
        return ONE_AT_A_TIME, "", True

    def take_batch_size(self, size: int, reason: str, sample: list[Array]) -> None:
        pass

    def _calls(self, outputs: list[str], inputs: list[Array], times: list[int]) -> list[list[Any]]:
        if self._shown_for[1] != [each.shape[1:] for each in inputs]:  # the outputs' sizes may follow
            self.outputs_for(inputs)
        for name in (name for name in outputs if name not in self._files):
            self._files[name] = self._folder.files(name, alone=len(outputs) == 1)
        return [[self._read(name, self._files[name][row]) for name in outputs] for row in inputs[-1]]

    def _values(self, name: str, path: Path) -> Array:
        values = read_file(path, _dtype(self._settings) or self._shown[name].dtype)
        given = _shape(self._settings)
        fits = given and np.squeeze(values).ndim < 2 and values.size == np.prod(given)
        return values.reshape(given) if given and fits else values

    def _layout(self, name: str, shape: tuple[int, ...], fitting: list[str]) -> str:
        """One of those that a file fits. The sample that the model ran on settles it for all."""
        if self._layouts.get(name) not in fitting:
            path, own = self._files[name][self._shown_for[0]], self._shown[name]
            own = own if own.shape == shape else own[:1]
            values, layout = self._values(name, path), fitting[0]
            if values.size == own.size and "NonMaxSuppression" not in self.model.operators:
                if path.suffix.lower() != ".npy":
                    storage.require_dtype(path, values, own, fitting)
                if len(fitting) > 1 and values.shape != _shape(self._settings):
                    layout = storage.settle(path, values, own, fitting)
                    self.read_as[f"layout of {name}"] = layout, "nearest to the model's own output"
            self._layouts[name] = layout
        return self._layouts[name]

    def _read(self, name: str, path: Path) -> Array:
        own, port = self._shown[name], next(port for port in self.model.outputs if port.name == name)
        if not isinstance(own, np.ndarray):
            raise ValueError(f"no file can stand for the output {port}; choose another with --output")
        shape = (1, *own.shape[1:]) if own.shape[:1] == (self._real._fixed,) else own.shape
        values = self._values(name, path)
        free = [at for at, size in enumerate(port.shape or shape) if not isinstance(size, int)]
        free = free[free[:1] == [0] and len(free) > 1 :]
        if fitting := storage.fitting(values, shape):
            values = storage.arranged(values, shape, self._layout(name, shape, fitting))
        elif "NonMaxSuppression" in self.model.operators and len(free) == 1 and values.ndim == 1:
            values = values.reshape([-1 if at in free else size for at, size in enumerate(shape)])
        elif values.ndim != len(shape) or any(
            n != shape[a] for a, n in enumerate(values.shape) if a not in free
        ):
            raise ValueError(
                f"{path} holds {values.dtype} {format_shape(values.shape)}, and the output {name!r} is "
                f"{format_shape(shape)}; the file is cut short, or needs another --dtype, such as uint8"
                + "; for class indices, pass --scores labels for that side"
                * (values.dtype.kind in "iu")
            )
        return self._as_the_model_gives(name, values, path)


class SavedFiles(Saved):
    def __init__(self, folder: OutputFolder, settings: Settings, *, real: bool) -> None:
        super().__init__(None, settings, real=real, beside_model=True, holds_labels=False)
        self.name, self.stands_alone, self._masks = str(folder.folder), True, folder.holds_masks
        files = folder.files(settings.heads[0].output)
        self._column = OutputValues(self.name, files, _dtype(settings), _shape(settings))
        self.weight = ONE_AT_A_TIME * self._column.varies

    def prepare(self, dataset: Dataset) -> None:
        pass

    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        if self._masks and not (options.dequantize or self._is_real):
            options = replace(options, scores="labels")
        output = super().open_output(options, sample, labels)
        if output.scores != "labels" and output.sample.dtype.kind != "f" and options.scores != "labels":
            raise ValueError(
                f"{self.name} holds {output.sample.dtype}, which may be a quantized model's codes or the "
                f"values themselves; {CODES_REMEDY}, or 1,0 to take them as they are"
            )
        return output
