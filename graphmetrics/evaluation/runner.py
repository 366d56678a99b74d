"""Runs a model file, untouched, on onnxruntime."""

import copy
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter_ns
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphmetrics.data.archive import is_archive, read_archive
from graphmetrics.data.columns import Array, Column, Files
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.preprocessing import Feeder, Preprocessing
from graphmetrics.data.recipes import luxonis_steps, read_recipe
from graphmetrics.evaluation.options import checked
from graphmetrics.model import Model, Port, read_model
from graphmetrics.model.names import listed_names
from graphmetrics.runtime.session import Device, describe_where, open_session, where_ran
from graphmetrics.tasks import Head, read_head, tokens
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.source import Decoder, Feeding, Frames, Output, Predictions, Source

# Batches only repay small inputs. Larger ones run singly, as on a device, so that latency is a sample's.
_BATCH_VALUES = 1 << 15
_LARGEST_BATCH = 64
# Handing work this small to other threads takes longer than doing it.
_TINY_KIB, _TINY_VALUES = 256, 1024
# These scale by the whole batch's range, so a sample's result would depend on its neighbours.
_BATCH_DEPENDENT = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_VALUES, _GEOMETRY = {"scale", "mean", "std", "standardize"}, {"resize", "crop", "letterbox"}


class Runner(Source):
    model: Model

    def __init__(self, path: Path, device: Device, settings: Settings) -> None:
        self.name, self.archive, self.read_as, self._settings = str(path), settings.archive, {}, settings
        if is_archive(path):
            self._unpacked = tempfile.TemporaryDirectory(prefix="graphmetrics-")
            self.archive = read_archive(path, unpack_to=Path(self._unpacked.name))
            path = Path(self._unpacked.name, self.archive.model)
            if path.suffix != ".onnx" or not path.is_file():
                raise ValueError(f"{self.name} holds no ONNX model: its config.json names {path.name!r}")
        self.model = read_model(path)
        if self.model.has_metrics:
            raise ValueError(
                f"{self.name} has metrics attached, or is a metric; evaluate the model it was made from"
            )
        self._ports = self.model.inputs
        self._fixed = next((p.shape[0] for p in self._ports if p.shape and isinstance(p.shape[0], int)), None)
        if self._fixed and settings.batch_size not in (None, self._fixed):
            raise ValueError(f"{self.name} has its batch size fixed at {self._fixed}; leave --batch-size out")
        # Accelerators take only static shapes, or build their kernels again for each new one.
        free = [
            p.shape[0] for p in self._ports if p.shape and isinstance(p.shape[0], str) and not device.is_cpu
        ]
        self._fixed = self._fixed or ((settings.batch_size or 1) if free else None)
        self.weight = sum(file.stat().st_size for file in (path, *self.model.external_files)) >> 10
        if device.threads is None and self.weight < _TINY_KIB and all(map(_is_tiny, self._ports)):
            device = replace(device, threads=1)
        self._session, self.provider = self._open(path, device, dict.fromkeys(free, self._fixed or 1))
        self.batch_size = self._fixed or settings.batch_size
        self.feeders = [Feeder(port, Preprocessing()) for port in self._ports]
        self.unstated: Feeder | None = None  # takes float images, and nothing states their scale
        self.stated_steps: dict[str, Any] = {}  # the preprocessing that the file itself states
        self.decoders = []
        self._feeding = Feeding(self._ports, dict)

    def _open(self, path: Path, device: Device, sizes: dict[str, int]) -> tuple[Any, str | None]:
        """The session, and where it runs."""
        session = open_session(path, device, sizes=sizes)
        return session, describe_where(where_ran(session))

    def feed(self, inputs: list[Array]) -> dict[str, Array]:
        """Every input of one call."""
        return self._feeding.make({port.name: rows for port, rows in zip(self._ports, inputs, strict=True)})

    def follow(self, feeding: Feeding | None) -> None:
        if feeding is not None:
            self._feeding, self._ports = feeding, feeding.needed
            self.feeders = [Feeder(port, Preprocessing()) for port in self._ports]

    def columns(self, dataset: Dataset) -> list[Column]:
        names, count = [port.name for port in self._ports], len(self._feeding.needed)
        further = (dataset.require(name, "as its first samples have") for name in names[count:])
        labels = () if self._feeding.is_target else self._settings.labels
        return [*dataset.inputs(names[:count], labels), *further]

    def prepare(self, dataset: Dataset) -> None:
        if any(port.name == tokens.IDS and port.type != "string" for port in self._ports):
            tokens.require_tokenized(dataset)
        further = [p for p in self._feeding.optional if p not in self._ports and dataset.find(p.name)]
        self._ports = *self._ports, *further
        self.feeders = [*self.feeders, *(Feeder(port, Preprocessing()) for port in further)]
        # Preprocessing is for the picture, not for a token mask or a sensor reading beside it.
        at = self._ports.index(max(self._ports, key=_likeness_to_images))
        plain, column = self.feeders[at], self.columns(dataset)[at]
        floats = plain.port.dtype is not None and plain.port.dtype.kind == "f"
        pictures = plain.layout is not None and (isinstance(column, Files) or column.dtype == np.uint8)
        steps, stated = self._steps(plain, pictures=pictures, floats=floats)
        self.reduces_labels = steps.pop("reduces_labels", False)
        feeder = Feeder(plain.port, Preprocessing(**steps))
        self.feeders = [feeder if each is plain else each for each in self.feeders]
        self.given_steps = steps
        if floats and not (self.archive or "scale" in steps or set(stated) - {"the options"}):
            self.unstated = (
                feeder
                if pictures or (plain.layout in ("NCHW", "NHWC") and plain.channels in (1, 3))
                else None
            )
        if stated or pictures:
            self.read_as["preprocessing"] = (
                ", then ".join(stated) or "raw pixels",
                "given" if stated else "nothing states any other",
            )

    def _steps(self, plain: Feeder, *, pictures: bool, floats: bool) -> tuple[dict[str, Any], list[str]]:
        """The steps of each that states some, the later over the earlier, and their names."""
        settings, layers = self._settings, {}
        # Float arrays may be preprocessed already, and a model that takes integers normalises inside.
        if settings.training and pictures:
            trained = luxonis_steps(settings.training, plain.size)
            layers["the training configuration's"] = {
                k: v for k, v in trained.items() if floats or k not in _VALUES
            }
        layers["the model's metadata"] = self.stated_steps if pictures or plain.layout is None else {}
        if self.archive:
            layers["the NN Archive's"] = self.archive.preprocessing
        if settings.preprocess is not None:
            classifies = all(sum(n != 1 for n in (port.shape or ())[1:]) < 2 for port in self.model.outputs)
            layers[str(settings.preprocess)] = read_recipe(
                settings.preprocess, plain.size, classifies=classifies
            )
        layers["the options"] = settings.preprocessing
        steps: dict[str, Any] = {}
        for name, layer in layers.items():
            # Scale, mean and std are one formula, unless options mend a recipe that the user has chosen.
            whole = name != "the options" or settings.preprocess is None
            dropped = {*_VALUES} if whole and layer.keys() & _VALUES else set()
            dropped |= {*_GEOMETRY} if layer.keys() & (_GEOMETRY if whole else {"letterbox"}) else set()
            steps = {key: steps[key] for key in steps.keys() - dropped} | checked(layer)
        if settings.preprocessing.keys() & {"pad", "pad_at"} and not steps.get("letterbox"):
            raise ValueError("--pad and --pad-at describe a letterbox; add --letterbox, or remove them")
        return steps, [name for name, layer in layers.items() if layer]

    def outputs_for(self, sample: list[Array]) -> dict[str, Any]:
        names, whole = [port.name for port in self.model.outputs], copy.copy(self)
        whole.batch_size = self._fixed or len(sample[0])
        return dict(zip(names, whole._calls(names, sample, [])[0], strict=True))

    def open_output(self, options: HeadOptions, sample: list[Array], labels: Array | None) -> Output:
        raw = self.outputs_for(sample)
        names = list(raw)
        head = read_head(
            self.model,
            None if self._is_the_only_node(names) else options.output,
            class_axis=options.class_axis,
            task=options.task,
            names=len(options.classes) if isinstance(options.classes, list) else None,
            dequantize=options.dequantize,
            labels=labels,
            seen={name: value for name, value in raw.items() if isinstance(value, np.ndarray)},
        )
        self.decoders.append(Decoder([head.output], lambda calls, _: _arranged(head, calls[0])))
        classes = head.names if head.labels is None else [str(label) for label in head.labels]
        if classes is None and len(names) == 1:
            # Names for all but a background output are passed on, so that the shift is asked for, not missed.
            listed = (each for each, _ in listed_names(self.model.metadata))
            classes = next((each for each in listed if len(each) + 1 == head.count), None)
        read_as = {
            "task": (head.task, head.reasons["task"]),
            "class axis": (
                str(head.raw_class_axis if head.class_axis else "none"),
                head.reasons["class_axis"],
            ),
            "scores": (head.scores, head.reasons["scores"]),
        }
        return Output(
            head.output,
            _arranged(head, [raw[head.output]]),
            head.count,
            head.task,
            head.scores,
            head.class_axis is not None,
            read_as,
            classes,
            head.raw_class_axis,
            dequantized=head.reasons.get("quantization") == "given",
        )

    def _is_the_only_node(self, outputs: list[str]) -> bool:
        """Tools that convert a luxonis-train export rename its output."""
        settings = self._settings
        return bool(settings.training) and len(outputs) == 1 and not (settings.several or settings.notes)

    def wanted_batch_size(
        self, sample: list[Array], most: int, *, mixed_sizes: bool
    ) -> tuple[int, str, bool]:
        """With the reason, and whether any other would do. `most` is what the output's size allows."""
        given, mixes = self._settings.batch_size, bool(self.model.operators & _BATCH_DEPENDENT)
        rows = max(1, min(_LARGEST_BATCH, _BATCH_VALUES // max(1, sum(values.size for values in sample))))
        if mixed_sizes and (given or self._fixed or 1) > 1:
            raise ValueError(
                f"{self.name} leaves the samples' size open, and different sizes cannot share a batch; "
                "give images one size with --resize HxW, or leave --batch-size out"
            )
        if given or self._fixed:
            return self.batch_size or 1, "given" if given else "the model or its provider fixes it", False
        if mixes or mixed_sizes:
            return 1, "it quantizes by the batch's range" if mixes else "each sample keeps its size", False
        reason = (
            "the output is large"
            if most < rows
            else "the input is small"
            if rows > 1
            else "the input is large"
        )
        return 1 << max(1, min(rows, most)).bit_length() - 1, reason, True

    def take_batch_size(self, size: int, reason: str, sample: list[Array]) -> None:
        """A free size is tried, since some models declare one in error."""
        self.batch_size, given = size, self._settings.batch_size
        if not self._fixed and size > 1:
            try:
                self.predict([values[:1].repeat(size, 0) for values in sample])
            except ValueError as error:
                if given:
                    raise ValueError(
                        f"at --batch-size {given}, {error}; it does run one sample a call"
                    ) from None
                self.batch_size, reason = 1, f"the model declares a free size, but fails at {size}"
        self.mixes_samples = bool(self.model.operators & _BATCH_DEPENDENT) and self.batch_size != 1
        self.read_as["batch size"] = str(self.batch_size), reason

    def predict(self, inputs: list[Array], frames: Frames = ()) -> Predictions:
        count, times = len(inputs[0]), list[int]()
        names = list(dict.fromkeys(name for decoder in self.decoders for name in decoder.outputs))
        raw = dict(zip(names, zip(*self._calls(names, inputs, times), strict=True), strict=True))
        frames = [*frames] or [None] * count
        frames += frames[-1:] * (-count % (self._fixed or 1))
        values = [each.decode([raw[name] for name in each.outputs], frames) for each in self.decoders]
        for decoder, value in zip(self.decoders, values, strict=True):
            if len(value) != (len(times) * self._fixed if self._fixed else count):
                raise ValueError(
                    f"output {decoder.outputs[0]!r} of {self.name} does not have one row for each sample"
                )
        return Predictions([value[:count] for value in values], times)

    def _calls(self, outputs: list[str], inputs: list[Array], times: list[int]) -> list[list[Any]]:
        size, count = self.batch_size or 1, len(inputs[0])
        if self._fixed and count % size:  # the last sample fills the batch
            inputs = [rows.take(range(count + -count % size), 0, mode="clip") for rows in inputs]
        # Cut ahead, since to do it call by call adds a tenth to a tiny model's time.
        batches = [
            [(port.name, rows[start : start + size]) for start in range(0, count, size)]
            for port, rows in zip(self._ports, inputs, strict=True)
        ]
        run, results = self._session.run, []
        try:
            for feed in map(self._feeding.make, map(dict, zip(*batches, strict=True))):
                began = perf_counter_ns()
                results.append(run(outputs, feed))
                times.append(perf_counter_ns() - began)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ValueError(f"{self.name} failed to run: {error}") from None
        return results

    def through(self, run: Callable[..., list[Any]] | None, decoders: list[Decoder]) -> "Runner":
        """One that batches as this does, with those decoders and a stand-in for the session's `run`."""
        other = copy.copy(self)
        other._session, other.decoders = SimpleNamespace(run=run or self._session.run), decoders
        return other

    def sha256(self) -> str:
        return self.model.sha256

    def identity(self) -> dict[str, Any]:
        batch = {"batch_size": self.batch_size} if self.mixes_samples and not self._fixed else {}
        return {"sha256": self.sha256()} | super().identity() | batch


def choose_batch_sizes(runners: list[tuple[Runner, list[Array]]], most: int, *, mixed_sizes: bool) -> None:
    """For models with their first inputs. Two share a size where they can, so that latencies compare."""
    wanted = [runner.wanted_batch_size(sample, most, mixed_sizes=mixed_sizes) for runner, sample in runners]
    shared = min(wanted, key=lambda each: (each[2], each[0]), default=(1,))[0]
    for (runner, sample), (size, reason, free) in zip(runners, wanted, strict=True):
        runner.take_batch_size(
            *((shared, "the other model's") if free and size != shared else (size, reason)), sample
        )


def _arranged(head: Head, calls: Sequence[Any]) -> Array:
    if head.unbatched or not isinstance(calls[0], np.ndarray):
        preds = np.concatenate([head.preds(value) for value in calls])
    else:
        preds = head.preds(calls[0] if len(calls) == 1 else np.concatenate(calls))
    return np.ascontiguousarray(np.moveaxis(preds, head.class_axis, 1)) if head.class_axis else preds


def _is_tiny(port: Port) -> bool:
    sizes = (None,) if port.shape is None else port.shape[1:]
    return math.prod(size if isinstance(size, int) else math.inf for size in sizes) <= _TINY_VALUES


def _likeness_to_images(port: Port) -> tuple[bool, bool]:
    return len(port.shape or ()) == 4, port.dtype is not None and port.dtype.kind == "f"
