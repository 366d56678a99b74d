"""Each position predicts the next token: perplexity, and between two models the KL divergence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import Any, ClassVar

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.dataset import ReadAs
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Measure
from graphmetrics.model import Model
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.language import positions
from graphmetrics.tasks.language.binding import EVIDENCE, UNSCORED, LanguageBinding, has_cache, scores_tokens
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import AGREEMENT, Arrays, Estimator, Estimators, Json, Ranking, Rows, Totals
from graphmetrics.tasks.source import Feeding
from graphmetrics.tasks.task import Suite, Task, blocks_of, needs_whole_samples, significant
from graphmetrics.tasks.tokens import token_feeding

_MOST = "kl_divergence_max"
_STRIP_VALUES = 1 << 20


@dataclass(frozen=True)
class Language(Task):
    vocabulary: int = 0

    binding: ClassVar[type[Binding]] = LanguageBinding
    DAMAGE: ClassVar[str] = "the KL divergence of the next token"
    MINOR: ClassVar[tuple[str, ...]] = (*positions.TAILS, "perplexity_ratio")
    LABELS_ITSELF: ClassVar[bool] = True

    @classmethod
    def evidence(cls, model: Model, output: str | None) -> str | None:
        return EVIDENCE if has_cache(model) and scores_tokens(model, output) else None

    @classmethod
    def feeding(cls, model: Model) -> Feeding:
        return token_feeding(model, packs=True)

    @property
    def unit(self) -> str:
        return self.positions

    def default_metrics(self, side: int, device: Device) -> dict[str, Any]:
        return {"perplexity": "Perplexity"}

    @classmethod
    def graph_metrics(cls, name: str | None, count: int | None) -> dict[str, Any]:
        return {"perplexity": "Perplexity"}

    def closeness(self) -> dict[str, Any]:
        return {}

    def metric_options(self) -> Json:
        return {"ignore_index": UNSCORED}

    def fit(self, metrics: Measure, side: int) -> None:
        metrics.adopt(count=self.vocabulary, class_axis=2, scores=self.scores[side], task="multiclass")

    def ports(self, side: int, suite: Suite, preds: Array, target: Target) -> Iterator[tuple[Any, Any]]:
        assert target.labels is not None
        length = target.labels.shape[1]
        step = length if needs_whole_samples(suite) else max(1, _STRIP_VALUES // preds[:, 0].size)
        for start in range(0, length, step):
            strip = slice(start, min(start + step, length))
            # A metric holds on to its last input, and a view would keep all the logits alive.
            yield preds[:, strip].copy(), target.labels[:, strip]

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        tokens, places = target.labels, target.samples
        assert tokens is not None
        assert places is not None
        measured, scored = positions.measure([*preds], tokens, tuple(self.scores)), tokens != UNSCORED
        sizes = measured["kl" if self.compares else "loss0"]

        def describe(row: int) -> Json:
            at = row, sizes[row].argmax()
            shown: Json = {"position": int(places[at]), "token": int(tokens[at])}
            shown |= {"kl_divergence": significant(sizes[at])} if self.compares else {}
            for side, role in enumerate(self.roles):
                loss = f"{role}_loss" if self.compares else "loss"
                shown[role] = int(measured[f"top{side}"][at])
                shown[loss] = significant(measured[f"loss{side}"][at])
            return shown

        rows = Rows(blocks_of(found, self.blocks(suite)), {"tokens": np.array([scored.sum()])})
        rows.blocks |= {AGREEMENT: positions.rows(measured, scored)} if self.compares else {}
        rows.lists["worst"] = Ranking(sizes.max(1), describe)
        return rows

    def damage(self, baseline: Array, candidate: Array) -> Array:
        tokens = np.zeros(min(baseline.shape[:2], candidate.shape[:2]), int)
        measured = positions.measure([baseline, candidate], tokens, tuple(self.scores))
        return np.array([measured["kl"].sum(), tokens.size])

    def agreement(self) -> Estimators | None:
        return [Estimator(AGREEMENT, positions.figures)] if self.compares else None

    def agreement_figures(self) -> list[Figure]:
        names = "kl_divergence", *positions.TAILS, _MOST, "perplexity_ratio"
        own = [*(Figure(name, False, (0, inf)) for name in names), Figure(AGREEMENT, True, (0, 1))]
        return own * self.compares

    def extremes(self, totals: Totals, figures: Json, examples: Callable[[str], list[Json]]) -> Json:
        worst, mean = examples("worst"), figures.get("kl_divergence", nan)
        most = worst[0]["kl_divergence"] if worst else mean
        # A tail is read within its bin, which may reach past the largest value.
        tails = {name: min(figures.get(name, nan), most) for name in positions.TAILS}
        # With under four tokens beyond it, even the largest is too often below the true percentile.
        unbounded = [
            name for name, share in positions.TAILS.items() if totals.count("tokens") * (1 - share) < 4
        ]
        ends = {name: each for name, each in figures["intervals"].items() if name not in unbounded}
        ends = ends | {name: np.minimum(ends[name], most).tolist() for name in tails if name in ends}
        return tails | {_MOST: most, "intervals": ends}

    @property
    def lists(self) -> tuple[str, ...]:
        return ("worst",)

    def kind(self, totals: Totals, side: int) -> str | None:
        return "distributions"

    def counts(self, totals: Totals, side: int) -> Json:
        return super().counts(totals, side) | {"tokens": totals.count("tokens")}

    def read_as(self, totals: Totals, known: ReadAs) -> ReadAs:
        return known | {"tokens scored": (f"{totals.count('tokens'):,}", "a sequence's first is only read")}
