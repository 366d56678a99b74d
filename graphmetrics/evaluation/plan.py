"""How one output is scored, once the model, the data and the user have had their say."""

from dataclasses import dataclass
from itertools import product
from typing import Any


@dataclass(frozen=True)
class Plan:
    """Stored in state files, so every field is plain JSON."""

    output: str
    task: str  # "binary", "multiclass", "multilabel" or "regression"
    classes: list[str]  # two for a binary task: negative, then positive
    scores: list[str]  # for each model
    dense: bool  # a sample has many positions, as a mask has
    labelled: bool
    threshold: float
    ignored: int  # the label of positions that do not count
    curves: bool
    labelling: dict[str, Any]  # the options that turned the data's labels into classes

    @property
    def compares(self) -> bool:
        return len(self.scores) == 2

    def of_side(self, what: str, side: int) -> str:
        return f"{what}, {('baseline', 'candidate')[side]}" if self.compares else what

    @property
    def left_out(self) -> int | None:
        """The class that is ignored as a whole."""
        return self.ignored if self.task == "multiclass" and 0 <= self.ignored < len(self.classes) else None

    @property
    def readings(self) -> list[tuple[str, ...]]:
        """The ways to read the models' scores that are open at the start. The first that lasts is right.

        A threshold's place depends on whether scores are logits, which any later sample may yet show.
        """
        undecided = ("logits",) if self.task == "multiclass" else ("probabilities", "logits")
        ways = [undecided if kind == "auto" else (kind,) for kind in self.scores]
        return [] if self.task == "regression" else list(product(*ways))
