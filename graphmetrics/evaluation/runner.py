"""Runs a model file, untouched, on onnxruntime."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np

from graphmetrics.data.archive import is_archive, read_archive
from graphmetrics.data.columns import Array, Column, file_sha256
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.preprocessing import Feeder, Preprocessing
from graphmetrics.evaluation.config import HeadOptions, Settings, preprocessing_for
from graphmetrics.evaluation.source import Output, Predictions, Source
from graphmetrics.model import Head, Port, read_head, read_model
from graphmetrics.model.names import listed_names
from graphmetrics.options import suggestion
from graphmetrics.runtime.session import Device, describe_where, open_session, where_ran

# Batches only repay small inputs. Larger ones run singly, as on a device, so that latency is a sample's.
_BATCH_VALUES = 1 << 15
_LARGEST_BATCH = 64
# Handing work this small to other threads takes longer than doing it.
_TINY_KIB, _TINY_VALUES = 256, 1024
# These scale by the whole batch's range, so a sample's result would depend on its neighbours.
_BATCH_DEPENDENT = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


class Runner(Source):
    def __init__(self, path: Path, device: Device, settings: Settings) -> None:
        self.name, self.archive = str(path), settings.archive
        if is_archive(path):
            self._unpacked = tempfile.TemporaryDirectory(prefix="graphmetrics-")
            self.archive = read_archive(path, unpack_to=Path(self._unpacked.name))
            path = Path(self._unpacked.name, self.archive.model)
            if path.suffix != ".onnx" or not path.is_file():
                raise ValueError(f"{self.name} holds no ONNX model: its config.json names {path.name!r}")
        self._model = read_model(path)
        if self._model.has_metrics:
            raise ValueError(
                f"{self.name} has metrics attached, or is a metric; evaluate the model it was made from"
            )
        self._ports = self._model.inputs
        self._fixed = next((p.shape[0] for p in self._ports if p.shape and isinstance(p.shape[0], int)), None)
        if self._fixed and settings.batch_size not in (None, self._fixed):
            raise ValueError(f"{self.name} has its batch size fixed at {self._fixed}; leave --batch-size out")
        # Accelerators take only static shapes, or build their kernels again for each new one.
        free = [
            p.shape[0] for p in self._ports if p.shape and isinstance(p.shape[0], str) and not device.is_cpu
        ]
        self._fixed = self._fixed or ((settings.batch_size or 1) if free else None)
        self.weight = sum(file.stat().st_size for file in (path, *self._model.external_files)) >> 10
        if device.threads is None and self.weight < _TINY_KIB and all(map(_is_tiny, self._ports)):
            device = replace(device, threads=1)
        self._session = open_session(path, device, sizes=dict.fromkeys(free, self._fixed or 1))
        self.provider = describe_where(where_ran(self._session))
        self.batch_size = self._fixed or settings.batch_size
        # Preprocessing is for the picture, not for a token mask or a sensor reading beside it.
        main = max(self._ports, key=_likeness_to_images)
        steps = preprocessing_for(settings, self.archive)
        self.feeders = [Feeder(port, steps if port is main else Preprocessing()) for port in self._ports]
        self._heads: list[Head] = []
        self._sha256: str | None = None

    def columns(self, dataset: Dataset) -> list[Column]:
        return dataset.inputs([port.name for port in self._ports])

    def open_output(self, options: HeadOptions, sample: list[Array]) -> Output:
        names = [port.name for port in self._model.outputs]
        if self.batch_size is None:
            rows = max(1, min(_LARGEST_BATCH, _BATCH_VALUES // max(1, sum(values.size for values in sample))))
            alone = rows == 1 or self._model.operators & _BATCH_DEPENDENT
            self.batch_size = 1 if alone else 1 << rows.bit_length() - 1
        raw = dict(zip(names, self._call(names, sample, 0, []), strict=True))
        seen = {name: value.shape for name, value in raw.items() if isinstance(value, np.ndarray)}
        head = read_head(
            self._model, self._find(options.output, names), class_axis=options.class_axis, seen=seen
        )
        self._heads.append(head)
        shape = self._arranged(head, [raw[head.output]]).shape[1:]
        classes = head.names if head.labels is None else [str(label) for label in head.labels]
        if classes is None and len(names) == 1:
            # Names for all but a background output are passed on, so that the shift is asked for, not missed.
            listed = (each for each, _ in listed_names(self._model.metadata))
            classes = next((each for each in listed if len(each) + 1 == head.count), None)
        return Output(
            head.output, shape, head.count, head.task, head.scores, head.class_axis is not None, classes
        )

    def _find(self, wanted: str | None, names: list[str]) -> str | None:
        if wanted is None or wanted in names:
            return wanted
        # luxonis-train exports a node's output under a path that holds the node's name.
        if len(found := [name for name in names if wanted in name.split("/")]) == 1:
            return found[0]
        raise ValueError(f"{self.name} has no output {wanted!r}. {suggestion(wanted, names)}")

    def predict(self, inputs: list[Array]) -> Predictions:
        count, times = len(inputs[0]), list[int]()
        names = list(dict.fromkeys(head.output for head in self._heads))
        calls = [self._call(names, inputs, start, times) for start in range(0, count, self.batch_size or 1)]
        values = [
            self._arranged(head, [call[names.index(head.output)] for call in calls]) for head in self._heads
        ]
        for head, value in zip(self._heads, values, strict=True):
            if len(value) != (len(calls) * self._fixed if self._fixed else count):
                raise ValueError(
                    f"output {head.output!r} of {self.name} does not have one row for each sample"
                )
        return Predictions([value[:count] for value in values], times)

    def run_singly(self) -> None:
        self.batch_size = self._fixed or 1

    def _call(self, outputs: list[str], inputs: list[Array], start: int, times: list[int]) -> list[Any]:
        stop = start + (self.batch_size or 1)
        feed = {port.name: values[start:stop] for port, values in zip(self._ports, inputs, strict=True)}
        if self._fixed and stop > len(inputs[0]):  # the last sample fills the batch
            feed = {name: rows.take(range(self._fixed), 0, mode="clip") for name, rows in feed.items()}
        began = perf_counter_ns()
        try:
            results: list[Any] = self._session.run(outputs, feed)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ValueError(f"{self.name} failed to run: {error}") from None
        times.append(perf_counter_ns() - began)
        return results

    @staticmethod
    def _arranged(head: Head, raw: list[Any]) -> Array:
        if head.unbatched or not isinstance(raw[0], np.ndarray):
            preds = np.concatenate([head.preds(value) for value in raw])
        else:
            preds = head.preds(raw[0] if len(raw) == 1 else np.concatenate(raw))
        return (
            preds
            if head.class_axis in (None, 1)
            else np.ascontiguousarray(np.moveaxis(preds, head.class_axis or 1, 1))
        )

    def sha256(self) -> str:
        """Of the model file, followed by its external weights where it has any."""
        self._sha256 = self._sha256 or file_sha256(self._model.path, *self._model.external_files)
        return self._sha256

    def identity(self) -> dict[str, Any]:
        return {"sha256": self.sha256()} | super().identity()


def _is_tiny(port: Port) -> bool:
    sizes = (None,) if port.shape is None else port.shape[1:]
    return math.prod(size if isinstance(size, int) else math.inf for size in sizes) <= _TINY_VALUES


def _likeness_to_images(port: Port) -> tuple[bool, bool]:
    return len(port.shape or ()) == 4, port.dtype is not None and port.dtype.kind == "f"
