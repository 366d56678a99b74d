"""Metrics of transcripts, from speech or from OCR."""

from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.metric import Metric
from graphmetrics.options import whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.sequences import NearMisses, SequenceInputs, SummedEdits, pairs
from graphmetrics.statistics.statistic import LinkedStatistic, State


@dataclass(kw_only=True, eq=False, repr=False)
class TranscriptMetric(Metric):
    """`preds` and `target` are strings, or a row of token ids for each sample. -1 pads a row.

    Args:
        ignore_index: One more id to leave out, such as a tokenizer's padding or -100.
    """

    ignore_index: int | None = None

    of_transcripts: ClassVar[bool] = True

    def _pairs(self, unit: str, *, strip: bool = False) -> SequenceInputs:
        if self.ignore_index is not None:
            whole_number("ignore_index", self.ignore_index, -(2**31), 2**31 - 1)
        return pairs(unit, self.ignore_index, strip=strip)


class ErrorRate(TranscriptMetric):
    higher_is_better: ClassVar[bool | None] = False
    value_range = 0.0, inf

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        rate = graph.step("Seen", graph.step("Mean", state["total"], state["weight"]), state["weight"])
        return {"value": graph.step("Total", rate)}


@dataclass(kw_only=True, eq=False, repr=False)
class CharErrorRate(ErrorRate):
    """Substitutions, deletions and insertions of characters, over the characters of the targets.

    It is NaN while the targets hold none. An id is one character, and so is a string's code point.

    Args:
        strip: Leaves out the white space at both ends of a string, as jiwer does.
    """

    strip: bool = False

    def _configure(self) -> LinkedStatistic:
        return SummedEdits(self._pairs("characters", strip=self.strip))


class WordErrorRate(ErrorRate):
    """Substitutions, deletions and insertions of words, over the words of the targets.

    It is NaN while the targets hold none. An id is one word, and white space parts those of a string.
    """

    def _configure(self) -> LinkedStatistic:
        return SummedEdits(self._pairs("words"))


@dataclass(kw_only=True, eq=False, repr=False)
class OCRAccuracy(TranscriptMetric):
    """luxonis-train's: the share of exact transcripts, and the shares that differ at 0, 1 and 2 places.

    Args:
        blank_class: The blank of the model's output, for a run that decodes it.
    """

    blank_class: int | None = None

    value_range = 0.0, 1.0

    def _configure(self) -> LinkedStatistic:
        return NearMisses(self._pairs("characters"))

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        ranks = graph.step("Mean", state["total"], state["weight"])
        return {"value": graph.step("Total", graph.step("Multiply", ranks, np.eye(3)[0])), "ranks": ranks}

    def _present(self, results: Arrays) -> Any:
        return results["value"][()], {f"rank_{at}": each for at, each in enumerate(results["ranks"])}
