"""Folders with a tensor for each sample, such as the predictions of a run."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.outputs import file_name
from graphmetrics.data.sources import split_reference
from graphmetrics.evaluation.job import Job
from graphmetrics.evaluation.options import File
from graphmetrics.evaluation.replay import MANIFEST, mark


def write_tensor(path: Path, values: Array) -> None:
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
    for name in (name for name in ("shard", "resume", "scheduler") if given.get(name)):
        raise ValueError(f"--save-predictions needs one whole run on this machine; leave out --{name}")
    if len(job.heads) > 1:
        raise ValueError("--save-predictions saves one output; choose it with --output")
    (head,), (task,), (source,), frames = job.heads, job.tasks, job.sources, list[Any]()
    with new_folder(Path(folder)) as staged:

        def save(samples: Any, preds: Array, seen: Any) -> None:
            for row in range(len(preds)):
                write_tensor(
                    staged / f"{file_name(samples.first + row, samples.name(row))}.npy", preds[row : row + 1]
                )
            frames.extend(seen if task.dense or preds.dtype.names else ())

        job.on_predictions = save
        yield
        output = {key: getattr(head.output, key) for key in ("name", "has_class_axis", "raw_axis")}
        names = head.names or (None if head.output.count else task.classes)
        output |= {"task": task.name, "scores": task.scores[0], "names": names and list(names)}
        output["count"] = head.output.count or len(task.classes) or None
        about = {"format": 1, "output": output, "reduces_labels": source.reduces_labels, "frames": frames}
        taken = () if job.size is None or source.stands_alone else source.columns(job.dataset)
        about["inputs"] = {name: mark(each) for name, each in job.dataset.columns.items() if each in taken}
        (staged / MANIFEST).write_bytes(json.dumps(about).encode())
