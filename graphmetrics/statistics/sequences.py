"""Pairs of sequences, as strings or as token ids, and the sums of how far they differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.arrangement import Feed
from graphmetrics.statistics.inputs import FREE_SIZE, SHARED, Dims, InputPort, Inputs, free_sizes
from graphmetrics.statistics.screening import Check, Screened
from graphmetrics.statistics.statistic import LinkedStatistic, Slot, State

MOST_TOKENS = 100_000  # in one sequence: a pair takes time by the product of its lengths
PADDING, _LAST_ID = -1, 2**31 - 1
_IDS = "token ids are whole numbers from 0 on, and -1 or ignore_index pads"
# A loop copies all that it has finished in each round, so long pairs go on in a second one.
_STAGES = 256, 2 * MOST_TOKENS
_IN_A_WORD = bytes(code > 127 or not chr(code).isspace() for code in range(256))
_FILL = np.array([-1 << 8 * size for size in range(8)] + [0])  # by a word's size


class PairBatch(Screened):
    """The `tokens` and `spans` of `graphmetrics.modules.sequences`."""

    def __init__(
        self, graph: Graph, inputs: "SequenceInputs", layout: None, feed: Feed, given: Mapping[str, Value]
    ):
        super().__init__(graph, feed)
        if "preds" in given:
            sides = (self._ids(name, given[name], inputs.ignore_index) for name in ("preds", "target"))
            self.tokens, self.spans = graph.steps("PackTokens", *chain(*sides)).values()
        else:
            self.tokens, self.spans = given[inputs.name + SHARED], given[inputs.name]
            good = graph.step("EveryInRow", graph.step("IsNumber", graph.cast(self.spans, float)))
            self.checks.append(Check(good, self.spans, ""))  # they were checked as they were read
        self.keep = self.checks[0].good
        self._weigh_samples(given)
        if feed.masking:
            self.keep_only(self.good)

    def _ids(self, name: str, given: Value, ignored: int | None) -> tuple[Value, Value]:
        graph, rows = self.graph, self.graph.cast(given, float)
        ids, good = graph.steps("ReadLabels", rows, np.int32(_LAST_ID)).values()
        kept = good
        for padding in map(np.float64, dict.fromkeys((PADDING, PADDING if ignored is None else ignored))):
            good = graph.steps("Ignore", rows, good, padding)["good"]
            kept = graph.steps("Ignore", rows, kept, padding)["keep"]
        culprits = graph.step("FirstBad", rows, good)
        self.checks.append(Check(graph.step("EveryInRow", good), culprits, f"{name} holds {{}}, but {_IDS}"))
        return ids, kept


@dataclass(frozen=True, kw_only=True)
class SequenceInputs(Inputs):
    """`preds` and `target` are rows of ids. Strings and lists are laid end to end, with no padding."""

    name: str
    ignore_index: int | None

    batch: ClassVar[Any] = PairBatch

    def layout(self, shapes: Mapping[str, Dims]) -> None:
        free_sizes(self.ports, shapes)
        widths = [shapes[port.name][1] for port in self.ports if port.name in shapes]
        _require_short(max((width for width in widths if width != FREE_SIZE), default=0))


def pairs(unit: str, ignore_index: int | None, *, strip: bool = False) -> SequenceInputs:
    """`unit` is what a string is cut into, "characters" or "words"."""
    name = f"{unit}.{strip}.{ignore_index}"
    read = partial(_laid_out, name, unit == "words", strip, ignore_index)
    hint = "Give strings, or a row of token ids for each sample"
    ports = (
        InputPort(side, "int64", (f"{side}_tokens",), hint=hint, read=read) for side in ("preds", "target")
    )
    return SequenceInputs(ports=tuple(ports), name=name, ignore_index=ignore_index)


def _laid_out(name: str, words: bool, strip: bool, ignored: int | None, preds: Any, target: Any) -> Arrays:
    """Nothing for two arrays of numbers, which the graph reads as they are."""
    if all(map(_are_numbers, (preds, target))):
        return {}
    first, second = _listed("preds", preds), _listed("target", target)
    if len(first) != len(second):
        raise ValueError(f"preds and target differ in shape: {len(first):,} and {len(second):,} sequences")
    both: list[Any] = first + second
    if not both:
        return {}
    if not all(issubclass(kind, str) for kind in set(map(type, both))):
        _ids(next(each for each in both if not isinstance(each, str)), ignored)  # names a NaN among strings
        both = [_ids(each, ignored) for each in both]
        tokens, lengths = np.concatenate([*both, [0]], dtype=np.int32, casting="unsafe"), _lengths(both)
    elif words:
        tokens, lengths = _words(both)
    else:
        both = list(map(str.strip, both)) if strip else both
        codes = "".join([*both, " "]).encode("utf-32-le", "surrogatepass")
        tokens, lengths = np.frombuffer(codes, "<i4"), _lengths(both)
    _require_short(lengths.max())
    spans = np.stack([lengths.cumsum() - lengths, lengths], 1)
    return {name: np.concatenate(np.split(spans, 2), 1), name + SHARED: tokens}


def _lengths(sequences: Sequence[Any]) -> Any:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def _words(texts: list[str]) -> tuple[Any, Any]:
    """A number for each word of `str.split` and for one more, and each text's count of words.

    To make a string of every word would take longer than all the rest. So a word of up to 8 bytes is its own
    number, filled up with 0xFF, which UTF-8 never holds. Longer ones are counted off, and start with that.
    """
    encoded = [
        each.encode() if each.isascii() else " ".join(each.split()).encode("utf-8", "surrogatepass")
        for each in texts
    ]
    joined = b" ".join([b"", *encoded, b".", b" " * 8])
    inside = np.frombuffer(joined.translate(_IN_A_WORD), bool)
    starts, ends = (np.flatnonzero(inside[1:] != inside[:-1]) + 1).reshape(-1, 2).T
    sizes, numbers = ends - starts, defaultdict[bytes, int](count(0xFF, 0x100).__next__)
    tokens = np.ndarray(len(joined) - 7, "<i8", joined, strides=1)[starts] | _FILL.take(sizes, mode="clip")
    long = np.flatnonzero(sizes > 8)
    tokens[long] = [
        numbers[joined[a:b]] for a, b in zip(starts[long].tolist(), ends[long].tolist(), strict=True)
    ]
    return tokens, np.diff(np.searchsorted(starts, (_lengths(encoded) + 1).cumsum()), prepend=0)


def _are_numbers(given: Any) -> bool:
    shape = getattr(given, "shape", None)
    is_text = getattr(getattr(given, "dtype", None), "kind", "f") in "OUST"
    return shape is not None and not is_text and (callable(shape) or 0 not in shape[1:])


def _listed(side: str, given: Any) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, bytes) or not isinstance(given, Sequence):
        raise ValueError(f"{side} must be strings or rows of token ids, not {type(given).__name__}")
    return [given] if isinstance(given, str) else list(given)


def _ids(row: Any, ignored: int | None) -> Any:
    ids = np.asarray(row.tolist() if hasattr(row, "detach") else row)
    if ids.ndim != 1 or ids.dtype.kind not in "iuf":
        raise ValueError(
            f"preds and target must all be strings, or all rows of token ids as real numbers; got {row!r:.60}"
        )
    ids = ids[(ids != PADDING) & (ids != ignored)].astype(float)
    for bad in ids[~((ids >= 0) & (ids <= _LAST_ID) & (ids == ids.round()))][:1]:
        raise ValueError(f"a sequence holds {bad:g}, but {_IDS}".replace("nan", "NaN"))
    return ids


def _require_short(longest: int) -> None:
    if longest > MOST_TOKENS:
        raise ValueError(
            f"a sequence has {longest:,} tokens, past the limit of {MOST_TOKENS:,}; score it in parts"
        )


@dataclass(frozen=True)
class SummedEdits(LinkedStatistic):
    """The `total` of the edit distances, and the targets' lengths as their `weight`."""

    @property
    def row_widths(self) -> dict[str, int]:
        return {"total": 1, "weight": 1}

    def scale_slots(self) -> dict[str, Slot]:
        return {name: Slot((width,), "reals") for name, width in self.row_widths.items()}

    def scale_update(self, batch: PairBatch, state: State, *, logits: bool) -> State:
        graph, weight = batch.graph, batch.graph.reshape(batch.weight(float), -1, 1)
        return {
            name: graph.step("Add", state[name], graph.step("SumRows", graph.step("Multiply", rows, weight)))
            for name, rows in self.scale_rows(batch, logits=logits).items()
        }

    def scale_rows(self, batch: Any, *, logits: bool) -> State:
        graph = batch.graph
        rises, nothing, pair, counts, *fixed = graph.steps("LayOutBlocks", batch.tokens, batch.spans).values()
        carried, finished = [np.int32(0), rises, nothing, nothing, nothing], list[Value]()
        for until in _STAGES:
            start = [*carried, np.zeros(0, np.int32)]
            *carried, own = graph.loop("EditRound", start, np.int32(until), batch.tokens, *fixed).values()
            finished.insert(0, own)
        edits: State = graph.steps("EditDistances", batch.spans, pair, counts, graph.concatenate(*finished))
        return edits


@dataclass(frozen=True)
class NearMisses(SummedEdits):
    """The `total` of pairs that differ at 0, 1 and 2 places, and the `weight` of all pairs."""

    @property
    def row_widths(self) -> dict[str, int]:
        return {"total": 3, "weight": 1}

    def scale_rows(self, batch: Any, *, logits: bool) -> State:
        graph = batch.graph
        ones = graph.reshape(graph.cast(batch.keep, float), -1, 1)
        return {"total": graph.step("WrongPlaces", batch.tokens, batch.spans), "weight": ones}
