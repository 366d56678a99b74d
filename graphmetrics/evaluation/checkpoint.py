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
from graphmetrics.evaluation.contents import Contents
from graphmetrics.evaluation.ledger import Book, Ledger, Part
from graphmetrics.evaluation.plan import Plan
from graphmetrics.evaluation.suites import device_options
from graphmetrics.evaluation.tally import Groups, Tally
from graphmetrics.metrics.loading import from_bytes
from graphmetrics.runtime.session import Device
from graphmetrics.runtime.stored import require_intact, seal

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
        return [tensor(each.counts), each.samples]

    def tally(reading: tuple[str, ...], each: Tally) -> dict[str, Any]:
        return {
            "reading": reading,
            "whole": groups(each.whole),
            "holders": tensor(each.holders),
            "slices": {column: {v: groups(parts[v]) for v in parts} for column, parts in each.slices.items()},
            "totals": each.totals,
            "examples": each.examples,
        }

    tree = {
        **{key: getattr(ledger, key) for key in ("setup", "models", "versions", "samples", "notes")},
        "parts": [asdict(part) for part in ledger.parts],
        "latency": tensor(ledger.latency),
        "books": [
            {
                "plan": asdict(book.plan),
                "tallies": [tally(*entry) for entry in book.tallies.items()],
                "suites": [suite and tensor(suite.to_bytes()) for suite in book.suites],
                "closeness": book.closeness and tensor(book.closeness.to_bytes()),
                "ranges": tensor(book.ranges),
                "read_as": book.read_as,
                "scored_at": book.scored_at,
                "positives": sorted(book.positives),
            }
            for book in ledger.books
        ],
    }
    tensors["tree"] = np.frombuffer(json.dumps(tree).encode(), np.uint8)
    return seal(tensors, {_KEY: str(FORMAT)})


def parse(data: bytes, devices: Sequence[Device] = ()) -> Ledger:
    """`devices` are where each model's metrics go on counting."""
    require_intact(data)
    tensors = safetensors.numpy.load(data)
    tree = json.loads(tensors["tree"].tobytes())

    def groups(name: str, samples: int) -> Groups:
        return Groups(np.require(tensors[name], requirements="W"), samples)

    def book(saved: dict[str, Any]) -> Book:
        plan = Plan(**saved["plan"])
        tallies = {
            tuple(each["reading"]): Tally(
                plan,
                groups(*each["whole"]),
                tensors[each["holders"]].copy(),
                {column: {v: groups(*parts[v]) for v in parts} for column, parts in each["slices"].items()},
                each["totals"],
                {kind: list(map(tuple, examples)) for kind, examples in each["examples"].items()},
            )
            for each in saved["tallies"]
        }
        *suites, closeness = (
            name and from_bytes(tensors[name].tobytes(), **device_options(device))
            for name, device in zip(
                (*saved["suites"], saved["closeness"]), chain(devices, repeat(Device())), strict=False
            )
        )
        if "ranges" not in saved:  # format 1, which scored every mask at the output's size
            ranges = np.zeros((len(plan.scores), 6), np.int64)
            for side, suite in enumerate(suites):
                flags = (
                    array
                    for name, array in (suite.state() if suite else {}).items()
                    if name.endswith("saw_logits")
                )
                ranges[side, -1] = any(flag[0] for flag in flags)
            return Book(
                plan,
                tallies,
                suites,
                closeness,
                ranges,
                {},
                "output" if plan.dense and plan.labelled else None,
            )
        read_as = {what: (value, evidence) for what, (value, evidence) in saved["read_as"].items()}
        ranges = tensors[saved["ranges"]].copy()
        return Book(
            plan, tallies, suites, closeness, ranges, read_as, saved["scored_at"], {*saved["positives"]}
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
