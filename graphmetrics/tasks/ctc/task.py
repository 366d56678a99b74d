"""Transcripts against the texts that were spoken or written."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.metrics.catalogue import from_config
from graphmetrics.metrics.decisions import ExactMatch
from graphmetrics.metrics.figures import Figure
from graphmetrics.metrics.metric import Measure, Metric
from graphmetrics.metrics.rows import RowCounter
from graphmetrics.model import Model
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.ctc.binding import TranscriptBinding
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.rows import AGREEMENT, Arrays, Estimator, Estimators, Json, Ranking, Rows, Totals
from graphmetrics.tasks.source import Feeding
from graphmetrics.tasks.task import Suite, Task, blocks_of, figure_of

_RATES: Json = {"cer": {"name": "CharErrorRate", "params": {"strip": True}}, "wer": {"name": "WordErrorRate"}}
_CHANGES = "changed_characters", "changed_words"  # the same two, with the baseline's transcripts as labels
_EXACT = "exact_match"


class Transcription(Task):
    binding = TranscriptBinding
    LOSS = "{:.0f} errors in characters"
    DAMAGE = "the KL divergence from the baseline's output, for a frame"
    MINOR = _CHANGES

    @classmethod
    def feeding(cls, model: Model) -> Feeding:
        from graphmetrics.tasks.ctc.audio import side_inputs

        return Feeding.beside(model, side_inputs(model))

    @property
    def unit(self) -> str:
        return "characters" if self.compares else "transcripts"

    @property
    def headline(self) -> str:
        return _EXACT

    def default_metrics(self, side: int, device: Device) -> dict[str, Any]:
        return dict(_RATES)

    def closeness(self) -> dict[str, Any]:
        return dict(zip(_CHANGES, _RATES.values(), strict=True))

    def fit(self, metrics: Measure, side: int) -> None:
        for key, metric in metrics.members.items():
            if not hasattr(metric, "of_transcripts"):
                raise ValueError(f"the metric {key} does not score transcripts; remove it")
            if (own := getattr(metric, "blank_class", None)) is not None and {*self.labelling["blanks"]} - {
                own
            }:
                raise ValueError(f"the metric {key} has blank_class {own}; give the run --blank {own} too")

    def fed(self, key: str, metric: Metric) -> Metric:
        if key == _EXACT or (key in _RATES and metric.name != _RATES[key]["name"]):
            raise ValueError(f"a report keeps the key {key!r} for itself; give the metric another alias")
        return metric

    def ports(self, side: int, suite: Suite, preds: Array, target: Target) -> Iterator[tuple[Any, Any]]:
        if suite is not None:
            yield preds, target.labels

    def by_kind(self, side: int, strips: Sequence[Arrays]) -> dict[str, Arrays]:
        return {self.scores[side]: strips[0] if strips else {}}

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        rows, labels = Rows(blocks_of(found, self.blocks(suite))), target.labels
        errors = [each["cer"][:, 0] for each in found if each]
        rows.blocks |= {f"{side}.{_EXACT}": _wrong_and_right(each) for side, each in enumerate(errors)}

        def describe(row: int) -> Json:
            texts = [str(each[row]).strip() for each in preds]
            if labels is None:
                return {"changes": int(changes[row]), "difference": dict(zip(self.roles, texts, strict=True))}
            shown = [{"label": labels[row], "predicted": text} for text in texts]
            if not self.compares:
                return {"errors": int(errors[0][row]), "difference": shown[0]}
            return {"more_errors": int(errors[1][row] - errors[0][row])} | dict(
                zip(self.roles, shown, strict=True)
            )

        if self.compares:
            characters, words = _edits(preds[1], preds[0]).values()
            changes = characters[:, 0]
            rows.blocks[AGREEMENT] = np.hstack([_wrong_and_right(changes), characters, words])
            rows.lists |= {} if errors else {"changed": Ranking(changes, describe)}
        if self.compares and errors:
            rows.totals["changed"] = np.array([np.count_nonzero(changes)])
            rows.lists["broken"] = Ranking(errors[1] - errors[0], describe)
            rows.lists["fixed"] = Ranking(errors[0] - errors[1], describe)
        elif errors:
            rows.totals["wrong"] = np.array([np.count_nonzero(errors[0])])
            rows.lists["worst"] = Ranking(errors[0], describe)
        return rows

    @property
    def lists(self) -> tuple[str, ...]:
        return ("changed",) if not self.labelled else ("broken", "fixed") if self.compares else ("worst",)

    def alike(self, found: Sequence[Arrays], preds: Sequence[Array], target: Target) -> list[Any]:
        return list(preds)

    def loss(self, preds: Array, target: Target) -> float:
        return float(_edits(preds, np.asarray(target.labels))["cer"][:, 0].sum())

    def least_blind_loss(self, examples: Sequence[tuple[Array, Target]]) -> float:
        return sum(self.loss(np.array([""]), target) for _, target in examples)

    def damage(self, baseline: Array, candidate: Array) -> Array:
        """Of the frames' scores, since a transcript hides all that falls short of changing it."""
        from graphmetrics.tasks.damage import class_damage

        return class_damage(
            baseline.swapaxes(1, 2), candidate.swapaxes(1, 2), ("auto", "auto"), "multiclass", 0.5
        )

    def figures(self, suite: Suite) -> list[Figure]:
        return super().figures(suite) + [Figure(_EXACT, True, (0, 1))] * self.labelled

    def estimators(self, suite: Suite) -> Estimators:
        exact = Estimator(_EXACT, partial(figure_of, _EXACT, _share(), 0), shares=True)
        return [*super().estimators(suite), *[exact] * self.labelled]

    def agreement(self) -> Estimators | None:
        def figures(sums: Array) -> Arrays:
            own = zip(
                (AGREEMENT, *_CHANGES),
                (_share(), *_rates().members.values()),
                np.hsplit(sums, 3),
                strict=True,
            )
            return {key: figure_of(key, metric, 0, rows)[key] for key, metric, rows in own}

        return [Estimator(AGREEMENT, figures, shares=True)] if self.compares else None

    def counts(self, totals: Totals, side: int) -> Json:
        wrong, right = totals.sums.get(f"{side}.{_EXACT}", (0, 0))
        return super().counts(totals, side) | {"correct": int(right), "counted": int(wrong + right)}

    def suspicions(self, totals: Totals, sides: Sequence[Json]) -> list[list[str]]:
        text = (
            "Over half of the characters are wrong. Check the alphabet's order, --blank and the "
            "preprocessing, and for audio its sampling rate."
        )
        return [[text] * (side["metrics"].get("cer", 0) > 0.5) for side in sides]


@cache
def _rates() -> Any:
    """Only their rows and their formulas are used."""
    return from_config([{"alias": key, **entry} for key, entry in _RATES.items()], threads=1)


@cache
def _share() -> Metric:
    return ExactMatch(task="multilabel", num_labels=2)


def _edits(preds: Array, target: Array) -> Arrays:
    found = RowCounter(_rates(), None).update(preds, target)
    return {key: found[key] for key in _RATES}


def _wrong_and_right(errors: Array) -> Array:
    return np.stack([errors > 0, errors == 0], 1).astype(float)
