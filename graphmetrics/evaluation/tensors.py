"""Writes a file for each sample: a model's inputs, for another runtime, or the predictions of a run."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.outputs import file_name
from graphmetrics.data.sources import split_reference
from graphmetrics.data.spans import Span
from graphmetrics.evaluation.api import takes_options_of
from graphmetrics.evaluation.batches import ahead, read_inputs
from graphmetrics.evaluation.config import gather, make_settings
from graphmetrics.evaluation.job import Job, try_preprocessing
from graphmetrics.evaluation.options import File
from graphmetrics.evaluation.request import Request, open_inputs
from graphmetrics.evaluation.runner import Runner
from graphmetrics.runtime.session import Device

LIST = "input_list.txt"


@takes_options_of("inputs")
def inputs(model: File, data: Any, folder: File, **options: Any) -> Path:
    """Writes each sample's preprocessed input into a new folder, and returns the path of their list.

    A raw file is little-endian and in C order. A model with several inputs gets a folder for each.
    """
    given = gather("inputs", options)
    request = Request((model,), data, make_settings(given), (Device(),), (Device(),))
    _, (runner,), dataset, _ = open_inputs(request)
    if not isinstance(runner, Runner) or Path(model).is_dir():
        raise ValueError(f"{model} is no model; give the .onnx file whose inputs to write")
    if dataset.is_piece:
        raise ValueError("outputs cannot be paired with an iterable again; give the data as arrays or files")
    runner.prepare(dataset)
    ports = [port.name for port in runner.model.inputs]
    places = {
        name: f"{at}_{re.sub(r'[^A-Za-z0-9]', '_', name)}/" * (len(ports) > 1)
        for at, name in enumerate(ports)
    }
    spans = (Span(dataset, row, row + 1) for row in range(len(runner.columns(dataset)[0])))
    lines = []
    with (
        new_folder(Path(folder)) as staged,
        closing(ahead(lambda s: read_inputs([runner], s), spans, decodes=False)) as read,
    ):
        try_preprocessing(request)
        for place in places.values():
            (staged / place).mkdir(exist_ok=True)
        for span, reading in read:
            try:
                feed = runner.feed(reading.result()[0][0])
            except ValueError as error:
                raise ValueError(f"{dataset.where(span.start)}: {error}") from None
            name = f"{file_name(span.start, dataset.name(span.start))}.{given['format']}"
            planar = [each.port.name for each in runner.feeders if each.layout == "NCHW"]
            for port, values in feed.items():
                turned = given["channels_last"] and port in planar
                _write(staged / places[port] / name, np.moveaxis(values, 1, 3) if turned else values)
            lines.append(" ".join(f"{port}:=" * (len(ports) > 1) + places[port] + name for port in ports))
        (staged / LIST).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return Path(folder) / LIST


def _write(path: Path, values: Array) -> None:
    if values.dtype.hasobject:
        raise ValueError("only tensors of numbers are written, and this one holds text")
    if path.suffix == ".npy":
        np.save(path, np.ascontiguousarray(values))
    else:
        path.write_bytes(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A place to write to, whose files go to `path` once all of them are there."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} is not empty, and is not written over; name a new folder, or delete it")
    if split_reference(path):
        raise ValueError(f"a folder is written, with a file for each sample; leave the suffix off {path}")
    (parent := path.resolve().parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".graphmetrics-", dir=path if path.exists() else parent
    ) as staged:
        yield Path(staged)
        path.mkdir(exist_ok=True)
        for each in [*Path(staged).iterdir()]:
            each.rename(path / each.name)


@contextmanager
def saving_predictions(job: Job, folder: File, given: dict[str, Any]) -> Iterator[None]:
    """Of the run inside. The manifest has what the run settled about them, so that nothing is asked again."""
    from graphmetrics.evaluation.runtimes import MANIFEST

    for name in (name for name in ("shard", "resume", "scheduler") if given.get(name)):
        raise ValueError(f"--save-predictions needs one whole run on this machine; leave out --{name}")
    if len(job.heads) > 1:
        raise ValueError("--save-predictions saves one output; choose it with --output")
    (head,), (task,), (source,), frames = job.heads, job.tasks, job.sources, list[Any]()
    with new_folder(Path(folder)) as staged:

        def save(samples: Any, preds: Array, seen: Any) -> None:
            for row in range(len(preds)):
                _write(
                    staged / f"{file_name(samples.first + row, samples.name(row))}.npy", preds[row : row + 1]
                )
            frames.extend(seen if task.dense or preds.dtype.names else ())

        job.on_predictions = save
        yield
        output = {key: getattr(head.output, key) for key in ("name", "has_class_axis", "raw_axis")}
        names = head.names or (None if head.output.count else task.classes)
        output |= {"task": task.name, "scores": task.scores[0], "names": names and list(names)}
        output["count"] = head.output.count or len(task.classes) or None
        about = {"output": output, "reduces_labels": source.reduces_labels, "frames": frames}
        (staged / MANIFEST).write_bytes(json.dumps(about).encode())
