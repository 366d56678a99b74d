"""Binds a causal language model to token ids, which are its labels too."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array, Column
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.spans import Span
from graphmetrics.model import Model, format_shape
from graphmetrics.tasks import tokens
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.labels import label_columns
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.saved import Saved
from graphmetrics.tasks.source import Decoder, Frames, Output, Source

UNSCORED = -100  # Hugging Face's label for it
EVIDENCE = "the model takes tokens and scores its vocabulary"
_FOREIGN = "classes", "class_axis", "threshold", "dequantize", "label_map", "label_offset", "label_kind"
_USUAL_LENGTH = 512  # stands for that of an iterable's later sequences
_TRIAL_LENGTH = 8


def has_cache(model: Model) -> bool:
    return any(port.name.startswith(tokens.CACHE) for port in model.inputs)


def scores_tokens(model: Model, output: str | None) -> bool:
    """Whether it takes ids, and gives each position a score for each row of a table that it looks up."""
    given = [port for port in model.inputs if not tokens.is_made(port)]
    if len(given) != 1 or not given[0].type.startswith("int") or len(given[0].shape or "BT") != 2:
        return False
    tables = (model.sizes(node.inputs[0]) for node in model.nodes("Gather"))
    vocabulary, width = max((sizes for sizes in tables if len(sizes) == 2), default=[0, 0])
    return any(
        port.shape[2] == vocabulary != width or (port.name == "logits" and has_cache(model))
        for port in model.outputs
        if output in (None, port.name) and port.shape and len(port.shape) == 3
    )


class LanguageBinding(Binding):
    """Predictions are `[sequences, positions, vocabulary]`, with each sequence's tokens first."""

    real = False
    _is_causal = False  # a model has shown it

    @classmethod
    def is_shown_by(cls, models: Sequence[Source], dataset: Dataset | None, settings: Settings) -> bool:
        files, options = [each.model for each in models if each.model], settings.heads[0]
        if settings.several or not any(scores_tokens(each, options.output) for each in files):
            return False
        if any(map(has_cache, files)):
            return True
        if not (any(map(tokens.takes_ids, files)) or (dataset and dataset.find(tokens.IDS))):
            return False
        # A masked language model has labels that its inputs lack, and is scored as a classifier.
        ids = dataset.find(tokens.IDS, "x") if dataset else None
        labels = [c for c in label_columns(dataset) if c.shape == ids.shape] if dataset and ids else []
        if ids is None or not labels:
            return not (options.classes or options.class_axis or options.labels is not None)
        seen, wanted = ids.first_rows(), labels[0].first_rows()
        pairs = (seen, wanted), (seen[:, 1:], wanted[:, :-1])
        return any(((own == label) | (label < 0)).all() for own, label in pairs)

    @classmethod
    def open_saved(cls, reference: Any, settings: Settings, **known: bool) -> Source:
        return Saved(reference, settings, real=True, **known)

    def _ids(self, dataset: Dataset) -> Column:
        models = [each for each in self.sources if each.model]
        return models[0].columns(dataset)[0] if models else dataset.require(tokens.IDS, "for the tokens")

    def _candidates(self, dataset: Dataset) -> list[Column]:
        if self.options.labels is not None:
            return super()._candidates(dataset)
        ids = self._ids(dataset)
        return [each for each in label_columns(dataset) if each.shape == ids.shape] or [ids]

    def _choose(self, candidates: list[Column], dataset: Dataset) -> Column | None:
        if len(candidates) != 1:
            raise ValueError(f"several columns of {dataset.source} may hold the labels; choose with --labels")
        return candidates[0]

    def _open(
        self, source: Source, options: HeadOptions, inputs: list[Array], labels: Array | None
    ) -> Output:
        options.require_absent(_FOREIGN, "a language model")
        if isinstance(source, Saved):  # as a class axis, axis 1 stays in its place
            output = source.open_output(replace(options, class_axis=1), inputs, None)
            name, values = output.name, output.sample
        elif source.model is None:
            name, values = source.open_output(options, inputs, None).name, inputs[0]
        else:
            name, values = self._open_model(source, source.model, options, inputs)
        if values.ndim != 3 or values.dtype.kind != "f":
            raise ValueError(
                f"{source.name} gives {values.dtype} {format_shape(values.shape[1:])} a sequence; a language "
                "model gives float scores [positions, vocabulary]"
            )
        shares = values[0, 0].min() >= 0 and abs(values[0, 0].sum(dtype=float) - 1) < 0.01
        kind, why = ("probabilities", "they sum to 1") if shares else ("logits", "they are no probabilities")
        length = max(self._ids(self.dataset).row_size, _USUAL_LENGTH * self.dataset.is_piece)
        # The first logits are too large to keep, and only their shape is needed.
        sample = np.broadcast_to(np.float32(0), (1, length, values.shape[2]))
        read_as = {"class axis": ("2", "the vocabulary comes last"), "scores": (kind, why)}
        return Output(name, sample, values.shape[2], "language", kind, False, read_as)

    def _open_model(
        self, source: Source, model: Model, options: HeadOptions, inputs: list[Array]
    ) -> tuple[str, Array]:
        short = [each[:, :_TRIAL_LENGTH] for each in inputs[: len(source.feeders)]]
        for at, feeder in enumerate(source.feeders):
            short[at] = np.ones_like(short[at]) if feeder.port.name == tokens.MASK else short[at]
        raw = source.outputs_for([*short, *inputs[len(short) :]])
        names = [name for name in raw if np.ndim(raw[name]) == 3] or [*raw]
        name = options.output or ("logits" if "logits" in raw else names[0])
        if name not in raw or (len(names) > 1 and name not in (options.output, "logits")):
            raise ValueError(f"{source.name} has the outputs {', '.join(names)}; choose one with --output")
        values = raw[name]
        if values.ndim == 3 and values.shape[1] < short[0].shape[1]:
            raise ValueError(f"{source.name} does not score every position; export it with all its logits")
        ahead = _looks_ahead(source, model, name, short) if values.ndim == 3 and source.provider else None
        self._is_causal |= ahead is False or has_cache(model)
        if ahead:
            raise ValueError(
                f"what {source.name} gives for a position depends on later tokens, so it is no causal "
                "language model and has no perplexity; for a masked one, pass --task multiclass"
            )
        source.decoders.append(Decoder([name], lambda calls, _: tokens.joined(calls[0], 1)))
        # Another runtime's values may have passed a Softmax that the model lacks.
        return name, values if source.provider or values.ndim != 3 else source.predict(inputs).values[-1]

    def _settle(self) -> Json:
        if not (self._is_causal or self.settings.stated_task or self.sources[0].task):
            raise ValueError(
                f"{self.sources[0].name} cannot be tried for whether it looks at later tokens; pass --task "
                "language if it is causal, or --task multiclass for a masked model"
            )
        tokens.require_unpadded(self.dataset, ids := self._ids(self.dataset))
        if ids.row_size < 2 and not self.dataset.is_piece:
            raise ValueError(f"{ids.source} has one token a row, so none follows another; make longer rows")
        own = {"dense": False, "positions": "tokens", "vocabulary": self.output.count}
        return self._fields("language") | own

    def read_as(self) -> ReadAs:
        why = "given" if self.settings.stated_task else EVIDENCE
        found = super().read_as() | {"task": ("language", why)}
        if self.column is not None:
            found["labels"] = self.column.source, "each position predicts the next token"
        mask = self.dataset.find(tokens.MASK)
        return found | {"padding": (mask.source, "its name") if mask else ("none", "there is no mask")}

    def read(self, span: Span, frames: Frames) -> Target:
        ids = span.read(self._ids(span.dataset))
        if ids.dtype.kind not in "iuf":
            raise ValueError("it holds text, and the model takes token ids; tokenize it first")
        scored = mask = tokens.mask_of(span, ids.shape)
        if (strays := ids[mask & ((ids < 0) | (ids >= self.fields["vocabulary"]) | (ids % 1 != 0))]).size:
            raise ValueError(f"it holds {strays[0]}, and the vocabulary has {self.output.count:,} tokens")
        if self.saved and (mask[:, 1:] > mask[:, :-1]).any():
            raise ValueError("saved logits must be of sequences that are padded on the right")
        if (column := self.labels(span.dataset)) is not None:
            labels, void = span.read(column), self.options.ignore_index
            if labels.shape == ids.shape:
                scored = mask & (labels != (UNSCORED if void is None else void))
            if labels.shape != ids.shape or (labels != ids)[scored].any():
                raise ValueError(
                    f"{column.source} must repeat the tokens unshifted, with {UNSCORED} or --ignore-index "
                    f"for those not to score; to score them all, pass --labels {tokens.IDS}"
                )
        # Position t is scored by token t + 1, so the last has nothing to predict.
        following = np.full(ids.shape, UNSCORED)
        following[:, :-1] = tokens.packed(np.where(scored, ids.astype(np.int64), UNSCORED), mask)[:, 1:]
        places = np.roll(tokens.packed(np.indices(ids.shape)[1], mask), -1, 1)
        length = tokens.used(tokens.packed(mask, mask))
        return Target(slice(None), following[:, :length], samples=places)

    def targets(self, labels: Any, frames: Frames, preds: Array, score_at: str) -> list[Target]:
        return [labels]


def _looks_ahead(source: Source, model: Model, output: str, sample: list[Array]) -> bool | None:
    """Tries two sequences that differ in their second halves; None if the model does not allow that.

    In one call, they are quantized alike.
    """
    pair, length = [each.repeat(2, 0) for each in sample], sample[0].shape[1]
    half = length // 2
    pair[0][1, half:] = pair[0][0, half:] == 0
    with suppress(ValueError):  # the batch may be free in name only
        values = source.outputs_for(pair)[output]
        if len(values) == 1 and not any(each.startswith("DynamicQuantize") for each in model.operators):
            values = np.concatenate([values, source.outputs_for([each[1:] for each in pair])[output]])
        if len(values) > 1:
            with np.errstate(invalid="ignore"):
                moved = np.nan_to_num(abs(values[0, :length] - values[1, :length])).max(1)
            rounding = 0.01 if has_cache(model) or values.itemsize < 4 else 0.001
            return bool(moved[:half].max(initial=0) > rounding * (moved.max() + 0.1))
    return None
