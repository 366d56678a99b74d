"""Binds transcription to a model's scores for each frame, and to the texts that the samples hold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, cells, digest, is_text
from graphmetrics.data.dataset import TEXT_KEYS, Dataset, ReadAs
from graphmetrics.data.manifests import open_manifest, recordings_in
from graphmetrics.data.sources import SecondFile, is_path, split_reference
from graphmetrics.data.spans import Span
from graphmetrics.data.tables import JSON_LINES, SUFFIXES
from graphmetrics.model import Model
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.rows import Json
from graphmetrics.tasks.source import Frames, Output, Source

_FOREIGN = "scores", "threshold", "ignore_index", "label_map", "label_offset", "label_kind", "score_at"


def _read_alphabet(given: Any) -> list[str]:
    from graphmetrics.data.alphabet import read_alphabet

    return read_alphabet(given)


def _takes_inputs(model: Any) -> bool:
    if is_path(model):
        return Path(model).is_file() and not split_reference(model)
    return callable(model) or hasattr(model, "get_inputs")


class TranscriptBinding(Binding):
    """Predictions and labels are arrays of strings."""

    real, needs_model = False, True
    read_classes = staticmethod(_read_alphabet)

    def __init__(self, *given: Any) -> None:
        self._spelled: list[str] | None = None
        self._blanks: list[int] = []
        super().__init__(*given)

    @classmethod
    def own_data(cls, data: Any, models: Sequence[Any], settings: Settings) -> Dataset | None:
        if settings.heads[0].task is None:
            return None
        from graphmetrics.data.clips import listed_clips
        from graphmetrics.data.recordings import open_recordings, with_clips
        from graphmetrics.data.transcripts import open_lines, open_list
        from graphmetrics.tasks.ctc.audio import stated_rates

        if is_path(data) and (folder := Path(data, settings.split or "")).is_dir():
            own, table = None, open_recordings(folder)
            if table and table.is_folder and settings.labels:
                raise ValueError(f"list the recordings of {folder} with their transcripts in one manifest")
        elif settings.split is not None:
            return None
        elif not is_path(data) or Path(data).suffix.lower() not in SUFFIXES or not Path(data).is_file():
            return listed_clips(data)
        elif (lines := open_lines(data)) is not None:
            return Dataset(str(data), {"column 1": lines})
        else:
            own = open_list(Path(data)) if Path(data).suffix.lower() not in JSON_LINES else None
            table = own or open_manifest(Path(data))
        if table is None or not (
            any(map(_takes_inputs, models)) or any(side.like for side in settings.sides)
        ):
            return own or (table if Path(data).is_dir() else None)
        return with_clips(table, stated_rates([*models, settings.like], settings)) or own

    @classmethod
    def is_shown_by(cls, models: Sequence[Source], dataset: Dataset | None, settings: Settings) -> bool:
        inputs = (feeder.port.name for each in models for feeder in each.feeders)
        if models and dataset and recordings_in(dataset) and not dataset.find("x", *inputs):
            raise ValueError(f"{dataset.source} lists audio files, which only --task ctc reads")
        return False

    @classmethod
    def stated_preprocessing(cls, model: Model) -> dict[str, Any]:
        from graphmetrics.tasks.ctc.audio import stated_beside

        return stated_beside(model.path)

    @classmethod
    def arrange(cls, sources: Sequence[Source], dataset: Dataset, options: HeadOptions) -> Any:
        from graphmetrics.tasks.ctc.audio import Padding, require_scale

        require_scale(sources, dataset, getattr(options.classes, "path", None))
        return Padding(sources, dataset, options.lengths)

    @classmethod
    def open_saved(cls, reference: Any, settings: Settings, **where: bool) -> Source:
        from graphmetrics.tasks.ctc.decoding import SavedTranscripts

        return SavedTranscripts(reference, settings, **where)

    def _open(
        self, source: Source, options: HeadOptions, inputs: list[Array], labels: Array | None
    ) -> Output:
        from graphmetrics.tasks.ctc.decoding import SavedTranscripts, open_transcripts

        options.require_absent(_FOREIGN, "transcripts")
        archives = [each.archive.heads[0] for each in self.sources if each.archive and each.archive.heads]
        if options.classes is None and archives and archives[0].classes:
            options = replace(options, classes=_read_alphabet(archives[0].classes))
        stated = (each.model.metadata.get("character") for each in self.sources if each.model)
        if options.classes is None and (keys := next(filter(None, stated), None)):
            # As PaddleOCR's models hold it, with the blank and the space left out.
            options = replace(options, classes=_read_alphabet(["", *keys.strip("\n").split("\n"), " "]))
        if self.settings.training and source.model and len(source.model.outputs) == 1:
            options = replace(options, output=None)  # tools that convert a luxonis-train export rename it
        output, greedy = open_transcripts(source, options, inputs)
        if greedy and isinstance(source, SavedTranscripts) and not any(each.model for each in self.sources):
            source.cut(self.dataset, options.lengths, greedy)
        if greedy:
            self._spelled, self._blanks = greedy.spelled.tolist(), [*self._blanks, greedy.blank]
        return output

    def _candidates(self, dataset: Dataset) -> list[Column]:
        from graphmetrics.data.transcripts import open_lines

        if (lines := open_lines(self.options.labels)) is not None:
            file = SecondFile(Dataset(lines.source, {"y": lines}), dataset, self.settings.pair_by)
            return [file.column("y", lambda _: None, "labels")]
        found = super()._candidates(dataset)
        return found if self.options.labels is not None else [*found, *dataset.find_all(*TEXT_KEYS)]

    def _sample(self, column: Column) -> None:
        return None

    def _choose(self, candidates: list[Column], dataset: Dataset) -> Column | None:
        texts = [
            each
            for each in candidates
            if is_text(each) and each.row_size == 1 and not isinstance(each, Files)
        ]
        if candidates and not texts:
            raise ValueError(f"{candidates[0].source} must hold each sample's transcript as one string")
        if len(texts) > 1:
            raise ValueError(
                f"the transcripts may be {texts[0].source} or {texts[1].source}; choose with --labels"
            )
        return next(iter(texts), None)

    def _settle(self) -> Json:
        from graphmetrics.data.alphabet import Alphabet, Speller

        options, fields = self.options, self._fields("ctc")
        spelled = self._spelled or Alphabet(self.names or ()).spelled()
        self._speller = Speller(spelled, options.unknown, options.fold_case)
        self._padding = self.arrange(self.sources, self.dataset, options)
        own = {"case": self._speller.case, "unknown": options.unknown, "lengths": options.lengths}
        return fields | {"labelling": own | {"alphabet": digest([spelled]), "blanks": self._blanks}}

    def read_as(self) -> ReadAs:
        found: ReadAs = super().read_as() | self._padding.read_as
        speller, own = self._speller, "the preprocessor_config.json beside the model"
        found = {
            what: (value.replace("the model's metadata", own), why) for what, (value, why) in found.items()
        }
        if self.column is not None and speller.case:
            found["letter case"] = f"transcripts in {speller.case} case", "the alphabet has no other"
        if self.column is not None and self.options.unknown:
            found["characters that the alphabet lacks"] = self.options.unknown, "given"
        return found

    def check_labels(self, rows: range) -> None:
        texts = cells(self.column.read(rows.start, rows.stop)) if self.column is not None and rows else []
        for row, text in zip(rows, texts, strict=False):
            try:
                self._speller.spell(text.strip())
            except ValueError as error:
                raise ValueError(f"{self.dataset.where(row)}: {error}") from None

    def read(self, span: Span, frames: Frames) -> Any:
        self._padding.check(span.dataset)
        if (column := self.labels(span.dataset)) is None:
            return None
        return np.array([self._speller.spell(text.strip()) for text in cells(span.read(column))], object)

    def targets(self, labels: Any, frames: Frames, preds: Array, score_at: str) -> list[Target]:
        return [Target(slice(None), labels)]
