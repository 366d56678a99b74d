"""Writes a model's preprocessed inputs, a file for each sample, for another runtime."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.outputs import file_name
from graphmetrics.data.spans import Span
from graphmetrics.evaluation.api import takes_options_of
from graphmetrics.evaluation.batches import ahead, read_inputs
from graphmetrics.evaluation.config import gather, make_settings
from graphmetrics.evaluation.job import try_preprocessing
from graphmetrics.evaluation.options import File
from graphmetrics.evaluation.request import Request, open_inputs
from graphmetrics.evaluation.runner import Runner
from graphmetrics.evaluation.tensors import new_folder, write_tensor
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.registry import task_named

LIST = "input_list.txt"


@takes_options_of("inputs")
def inputs(model: File, data: Any, folder: File, **options: Any) -> Path:
    """Writes each sample's preprocessed input into a new folder, and returns the path of their list.

    A raw file is little-endian and in C order. A model with several inputs gets a folder for each.
    """
    given = gather("inputs", options)
    request = Request((model,), data, make_settings(given), (Device(),), (Device(),))
    settings, (runner,), dataset, _ = open_inputs(request)
    if not isinstance(runner, Runner) or Path(model).is_dir():
        raise ValueError(f"{model} is no model; give the .onnx file whose inputs to write")
    if dataset.is_piece:
        raise ValueError("outputs cannot be paired with an iterable again; give the data as arrays or files")
    runner.prepare(dataset)
    task_named(settings.heads[0].task).binding.arrange([runner], dataset, settings.heads[0])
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
                write_tensor(staged / places[port] / name, np.moveaxis(values, 1, 3) if turned else values)
            lines.append(" ".join(f"{port}:=" * (len(ports) > 1) + places[port] + name for port in ports))
        (staged / LIST).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return Path(folder) / LIST
