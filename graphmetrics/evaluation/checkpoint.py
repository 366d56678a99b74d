"""A ledger as one safetensors file. It holds counts and the names of some samples, never their content."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.book import Book
from graphmetrics.evaluation.contents import Contents
from graphmetrics.evaluation.ledger import Ledger, Part
from graphmetrics.evaluation.suites import device_options
from graphmetrics.evaluation.sums import Groups, Sums
from graphmetrics.runtime.session import Device
from graphmetrics.runtime.stored import require_intact, seal
from graphmetrics.tasks.registry import task_named
from graphmetrics.tasks.rows import Json

FORMAT = 2
_KEY = "graphmetrics.run"


def dump(ledger: Ledger) -> bytes:
    """A JSON tree, in the tensor "tree", refers to the other tensors by name."""
    tensors: dict[str, Array] = {}

    def tensor(value: Array | bytes) -> str:
        tensors[name := str(len(tensors))] = (
            np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        )
        return name

    def groups(each: Groups) -> list[Any]:
        members = [tensor(np.concatenate(each.members))] if each.members else []
        return [{name: tensor(block) for name, block in each.blocks.items()}, each.samples, *members]

    def sums(reading: tuple[str, ...], each: Sums) -> Json:
        return {
            "reading": reading,
            "whole": groups(each.whole),
            "slices": {column: {v: groups(parts[v]) for v in parts} for column, parts in each.slices.items()},
            "totals": {name: tensor(total) for name, total in each.totals.items()},
            "examples": each.examples,
        }

    tree = {
        **{key: getattr(ledger, key) for key in ("setup", "models", "versions", "samples", "notes")},
        "parts": [asdict(part) for part in ledger.parts],
        "latency": tensor(ledger.latency),
        "books": [
            {
                "task": asdict(book.task),
                "readings": [sums(*entry) for entry in book.readings.items()],
                "suites": [suite and tensor(suite.to_bytes()) for suite in book.suites],
                "closeness": book.closeness and tensor(book.closeness.to_bytes()),
                "read_as": book.read_as,
                "marks": sorted(book.marks),
            }
            for book in ledger.books
        ],
    }
    tensors["tree"] = np.frombuffer(json.dumps(tree).encode(), np.uint8)
    return seal(tensors, {_KEY: str(FORMAT)})


def parse(data: bytes, devices: Sequence[Device] = ()) -> Ledger:
    """`devices` are where each model's metrics go on counting."""
    from graphmetrics.metrics.loading import from_bytes

    require_intact(data)
    tensors = safetensors.numpy.load(data)
    tree = json.loads(tensors["tree"].tobytes())

    if "plan" in tree["books"][0]:
        from graphmetrics.tasks.format_1 import migrate

        migrate(tree, tensors)

    def groups(blocks: dict[str, str], samples: int, *members: str) -> Groups:
        writable = {name: np.require(tensors[at], requirements=["C", "W"]) for name, at in blocks.items()}
        return Groups(writable, samples, [tensors[at] for at in members])

    def sums(saved: Json) -> Sums:
        return Sums(
            groups(*saved["whole"]),
            {column: {v: groups(*parts[v]) for v in parts} for column, parts in saved["slices"].items()},
            {name: tensors[at] for name, at in saved["totals"].items()},
            {key: list(map(tuple, examples)) for key, examples in saved["examples"].items()},
        )

    def book(saved: Json) -> Book:
        *suites, closeness = (
            name and from_bytes(tensors[name].tobytes(), **device_options(device))
            for name, device in zip(
                (*saved["suites"], saved["closeness"]), chain(devices, repeat(Device())), strict=False
            )
        )
        return Book(
            task_named(saved["task"]["name"])(**saved["task"]),
            suites,
            closeness,
            {what: (value, evidence) for what, (value, evidence) in saved["read_as"].items()},
            frozenset(saved["marks"]),
            {tuple(each["reading"]): sums(each) for each in saved["readings"]},
        )

    def part(contents: dict[str, Any] | None = None, **fields: Any) -> Part:
        return Part(**fields, contents=Contents(**contents) if contents else None)

    return Ledger(
        **tree
        | {
            "books": [book(saved) for saved in tree["books"]],
            "latency": tensors[tree["latency"]].copy(),
            "parts": [part(**saved) for saved in tree["parts"]],
        }
    )


def read(path: Path, devices: Sequence[Device] = ()) -> Ledger | None:
    """None for a whole safetensors file of another kind, such as a single metric's state."""
    if not path.is_file():
        raise ValueError(f"the state file {path} does not exist")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get(_KEY)
        if version in ("1", str(FORMAT)):
            return parse(path.read_bytes(), devices)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a state file, or is cut short or damaged ({error})") from None
    if version is not None:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT}; upgrade graphmetrics"
        )
    return None
