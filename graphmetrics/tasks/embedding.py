"""Vectors, one a sample or one a position: how close a candidate's lie to the baseline's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from math import inf, nan
from typing import Any, ClassVar

import numpy as np

from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.spans import Span
from graphmetrics.graphs.link import Graph
from graphmetrics.metrics.figures import Figure
from graphmetrics.model import Model
from graphmetrics.model.origin import trace
from graphmetrics.runtime.session import shared_session
from graphmetrics.runtime.steps import run_step
from graphmetrics.tasks import tokens
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.rows import AGREEMENT, Arrays, Estimator, Estimators, Json, Ranking, Rows, Totals
from graphmetrics.tasks.source import Decoder, Feeding, Frames, Output, Source
from graphmetrics.tasks.task import Suite, Task, significant

_NAMES = re.compile(r"(.*[_/.])?(embeds?|embeddings?|hidden_states?|pooler_output)", re.IGNORECASE)
_OF_CLASSES = "classes", "threshold", "scores", "metrics", "labels", "ignore_index", "label_map"
_AFTER_A_NORM = "Clip", "Max", "Add", "Expand", "Reciprocal", "Unsqueeze", "Cast", "Sqrt"
_LEAST = "cosine_similarity_min"


def _evidence(model: Model, output: str) -> str | None:
    """That an output is an embedding."""
    if _NAMES.fullmatch(output):
        return "the output's name"
    node, passed = trace(model, output).node, list[str]()
    while node and node.op in (_AFTER_A_NORM if passed else ("Div", "Mul")):
        passed.append(node.op)
        node = model.source(node.inputs[len(passed) == 1])
    norms = ["ReduceL2", *["ReduceSum", "ReduceSumSquare"] * ("Sqrt" in passed)] if passed else []
    unit = node and (node.op in norms or (node.op == "LpNormalization" and node.integer("p", 2) == 2))
    return "the model scales it to length 1" if unit else None


class EmbeddingBinding(Binding):
    """Predictions have their vectors on axis 1."""

    @classmethod
    def is_shown_by(cls, models: Sequence[Source], dataset: Dataset | None, settings: Settings) -> bool:
        if settings.several or any(getattr(settings.heads[0], name) is not None for name in _OF_CLASSES):
            return False
        return any(_shown(each.model, settings.heads[0].output) for each in models if each.model)

    def _candidates(self, dataset: Dataset) -> list[Column]:
        if len(self.sources) == 1:
            raise ValueError(
                f"{self.sources[0].name} gives embeddings ({self._why()}), which are only compared with "
                "another model's; run compare, or pass --task regression or --task multiclass"
            )
        return []

    def _why(self) -> str:
        shown = (_shown(each.model, self.options.output) for each in self.sources if each.model)
        return "given" if self.settings.stated_task else next(filter(None, shown), "as it was saved")

    def _choose(self, candidates: list[Column], dataset: Dataset) -> Column | None:
        return None

    def _open(
        self, source: Source, options: HeadOptions, inputs: list[Array], labels: Array | None
    ) -> Output:
        options.require_absent(_OF_CLASSES, "embeddings")
        of_tokens, axis = tokens.takes_ids(source.model), options.class_axis
        ports = [p for p in source.model.outputs if options.output in (None, p.name)] if source.model else []
        last = of_tokens or any(len(p.shape or ()) == 3 and _NAMES.fullmatch(p.name) for p in ports)
        # Vectors lie where a classifier's scores would, and the same evidence finds their axis.
        asked = replace(options, task="multiclass", class_axis=-1 if last and axis is None else axis)
        output = source.open_output(asked, inputs, None)
        if not output.has_class_axis:
            raise ValueError(f"the output {output.name!r} of {source.name} holds no vectors; check --output")
        value, why = ("last", "vectors come last") if last and not axis else output.read_as["class axis"]
        why = re.sub("the task is multiclass(; )?", "", why) or "no other axis has a fixed size"
        read_as = output.read_as | {"class axis": (value, why)}
        output = replace(output, scores="values", names=None, read_as=read_as)
        if not (of_tokens and output.positions):
            return output
        names, decode, _ = source.decoders.pop()
        source.decoders.append(
            Decoder(names, lambda calls, seen: tokens.joined([decode([[c]], seen) for c in calls[0]], 2))
        )
        shape = 1, output.shape[0], inputs[0].shape[1]  # a call's own length depends on its padding
        return replace(output, sample=np.broadcast_to(output.sample[..., :1], shape))

    def _settle(self) -> Json:
        if (ids := self._ids(self.dataset)) is not None:
            tokens.require_unpadded(self.dataset, ids)
        self._require_values("regression")
        return self._fields("embedding") | {"dense": False}

    def _ids(self, dataset: Dataset) -> Column | None:
        return next((each.columns(dataset)[0] for each in self.sources if tokens.takes_ids(each.model)), None)

    def read_as(self) -> ReadAs:
        found, mask = super().read_as() | {"task": ("embedding", self._why())}, self.dataset.find(tokens.MASK)
        return found | ({"padding": (mask.source, "its name")} if mask else {})

    def read(self, span: Span, frames: Frames) -> Array | None:
        like = self._ids(span.dataset) or span.dataset.find(tokens.MASK)
        if like is None or len(self.output.positions) != 1:
            return None
        return tokens.mask_of(span, (len(span), like.row_size))

    def targets(self, labels: Any, frames: Frames, preds: Array, score_at: str) -> list[Target]:
        return [Target(slice(None), None, samples=labels)]


def _shown(model: Model, output: str | None) -> str | None:
    """The evidence that the chosen output, or else every one, is an embedding."""
    found = [_evidence(model, port.name) for port in model.outputs if output in (None, port.name)]
    return found[0] if found and all(found) else None


class Embedding(Task):
    binding: ClassVar[type[Binding]] = EmbeddingBinding

    @classmethod
    def evidence(cls, model: Model, output: str | None) -> str | None:
        return _shown(model, output)

    @classmethod
    def feeding(cls, model: Model) -> Feeding | None:
        return tokens.token_feeding(model, packs=False) if tokens.takes_ids(model) else None

    def closeness(self) -> dict[str, Any]:
        return {"max_error": "MaxError"}

    def _vectors(self, preds: Sequence[Array], target: Target) -> tuple[list[Array], Array]:
        """Each model's, `[B, D, positions]`, and which of them count."""
        planes, mask = [each.reshape(*each.shape[:2], -1) for each in preds], target.samples
        lengths = {each.shape[2] for each in planes}
        if mask is None:
            mask = np.ones((len(planes[0]), min(lengths)), bool)
        mask = mask[:, : tokens.used(mask)]
        if min(lengths) < mask.shape[1]:
            raise ValueError(
                f"the output's {min(lengths)} positions are fewer than the input's, so nothing tells which "
                "are padding; choose a pooled output with --output"
            )
        return [each[..., : mask.shape[1]] for each in planes], mask

    def alike(self, found: Sequence[Arrays], preds: Sequence[Array], target: Target) -> list[Any]:
        planes, mask = self._vectors(preds, target)
        return [each.swapaxes(1, 2)[mask] for each in planes]

    def rows(self, found: Sequence[Arrays], suite: Suite, preds: Sequence[Array], target: Target) -> Rows:
        (baseline, candidate), mask = self._vectors(preds, target)
        mask = mask & (baseline.any(1) | candidate.any(1))  # two zero vectors have no angle
        feed = {"baseline": baseline, "candidate": candidate, "weight": mask[:, None]}
        sums, cosines = shared_session(_comparing()).run(None, {n: x.astype(float) for n, x in feed.items()})
        cosines = np.where(mask, cosines[:, 0], inf)

        def describe(row: int) -> Json:
            where = {"position": int(cosines[row].argmin())} if preds[0].ndim > 2 else {}
            return where | {"cosine_similarity": significant(cosines[row].min())}

        worst = Ranking(np.round(1 - cosines.min(1), 12), describe)
        return Rows({AGREEMENT: sums}, lists={"worst": worst})

    def damage(self, baseline: Array, candidate: Array) -> Array:
        planes, _ = self._vectors([baseline, candidate], Target(slice(None), None))
        return super().damage(*planes)

    def agreement(self) -> Estimators:
        return [Estimator(AGREEMENT, _means)]

    def agreement_figures(self) -> list[Figure]:
        cosines = (Figure(name, True, (-1, 1)) for name in ("cosine_similarity", _LEAST))
        return [*cosines, Figure("snr_db", True, (-inf, inf))]

    def extremes(self, totals: Totals, figures: Json, examples: Callable[[str], list[Json]]) -> Json:
        worst = examples("worst")[0] if examples("worst") else figures
        return {_LEAST: worst.get("cosine_similarity", nan)}

    @property
    def lists(self) -> tuple[str, ...]:
        return ("worst",)

    def read_as(self, totals: Totals, known: ReadAs) -> ReadAs:
        return {what.replace("class", "vector"): each for what, each in known.items()}


@cache
def _comparing() -> bytes:
    """Gives each sample's row: its vectors, and their summed cosines and decibels; and each cosine."""
    graph = Graph()
    *pair, weight = (graph.input(name, float, [None] * 3) for name in ("candidate", "baseline", "weight"))
    likeness = graph.steps("CompareRows", *pair)
    terms = weight, *(graph.step("Multiply", each, weight) for each in likeness.values())
    rows = graph.concatenate(*(graph.step("Total", each) for each in terms), axis=1)
    return graph.serialize({"rows": rows, "cosines": likeness["cosine"]})


def _means(sums: Array) -> Arrays:
    cosine, decibels = run_step("Mean", sums[:, 1:].copy(), sums[:, :1].copy())["result"].T
    return {"cosine_similarity": cosine, "snr_db": decibels}
