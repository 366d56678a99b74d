"""One pass over the data with one or two sources of predictions."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from math import lcm, prod
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data import streams
from graphmetrics.data.columns import Array, Column, Files, Text, cells, digest
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.images import read_image
from graphmetrics.data.preprocessing import Frame, as_images
from graphmetrics.data.sources import is_array, is_path, open_dataset, split_reference
from graphmetrics.evaluation import latency
from graphmetrics.evaluation.batches import Span, ahead, read_inputs
from graphmetrics.evaluation.config import Settings
from graphmetrics.evaluation.contents import Contents, contents_of
from graphmetrics.evaluation.conventions import Example, require_preprocessing
from graphmetrics.evaluation.heads import Head
from graphmetrics.evaluation.ledger import Book, Ledger, Part, both, software_versions
from graphmetrics.evaluation.runner import Runner
from graphmetrics.evaluation.saved import Saved
from graphmetrics.evaluation.scoring import judge
from graphmetrics.evaluation.source import Source
from graphmetrics.evaluation.suites import asked_of, make_closeness, make_suite, where_counted
from graphmetrics.evaluation.tally import Samples, Tally
from graphmetrics.evaluation.targets import Labels
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.masks import Target

# Samples are read and counted a block at a time, which bounds memory and spreads the cost of each call.
_BLOCK_VALUES = 1 << 21
_BLOCK_ROWS = 1024
# To reach a row of a compressed array is to inflate all before it.
_TRIAL_VALUES = 1 << 26


@dataclass(frozen=True)
class Request:
    """All that is needed to open a job, here or on a cluster's worker."""

    models: tuple[Any, ...]
    data: Any
    settings: Settings
    devices: tuple[Device, ...]
    metrics_devices: tuple[Device, ...]
    shard: tuple[int, int] = (1, 1)
    keeps_state: bool = False


@dataclass(frozen=True)
class Batch:
    inputs: list[list[Array]]  # by source
    rows: slice  # those of the inputs that count; the others only fill a model's batch as in any other run
    frames: list[Frame | None]
    labels: list[Labels | None]  # by head
    samples: Samples
    contents: Contents | None


class Job:
    def __init__(self, request: Request) -> None:
        heads = tuple(replace(head, **asked_of(head)) for head in request.settings.heads)
        self.request, settings = request, replace(request.settings, heads=heads)
        self.interrupted_mid_count = False  # the ledger then holds part of a batch, and must not be saved
        self.sources, dataset, self._pieces = _open(request, settings)
        self.dataset = self._piece = dataset
        for source in self.sources:
            source.prepare(dataset)

        size = len(self.sources[0].columns(dataset)[0])
        if not size:
            raise ValueError(f"the data set {dataset.source} is empty")
        self.size = None if dataset.is_piece else size
        index, count = request.shard
        if count > 1 and self.size is None:
            raise ValueError("an iterable cannot be split into shards; give each device its own iterable")
        self.start, self.stop = size * (index - 1) // count, self.size and size * index // count
        if self.start == self.stop:
            raise ValueError(f"shard {index}/{count} is empty: {dataset.source} has only {size} samples")
        self.heads: list[Head] = []
        self._require_same_lengths(dataset)
        try:
            samples = read_inputs(self.sources, Span(dataset, self.start, self.start + 1))[0]
        except ValueError as error:
            raise ValueError(f"{dataset.where(self.start)}: {error}") from None
        self.heads = [Head(options, settings, self.sources, samples, dataset) for options in settings.heads]
        self._require_same_lengths(dataset)
        self.block = self._block_rows(samples)
        self._together = lcm(*(source.batch_size or 1 for source in self.sources if source.mixes_samples))

    def _columns(self, dataset: Dataset) -> list[Column]:
        inputs = chain.from_iterable(source.columns(dataset) for source in self.sources)
        labels = (column for head in self.heads if (column := head.labels(dataset)) is not None)
        return [*inputs, *labels, *self._slices(dataset).values()]

    def _slices(self, dataset: Dataset) -> dict[str, Column]:
        columns = {name: dataset.require(name, "to slice by") for name in self.request.settings.slices}
        if wide := next((column for column in columns.values() if column.row_size != 1), None):
            raise ValueError(f"cannot slice by {wide.source}: expected one value a sample")
        return {
            name: column.unified if isinstance(column, Text) else column for name, column in columns.items()
        }

    def _require_same_lengths(self, dataset: Dataset) -> None:
        first, *others = self._columns(dataset)
        for other in others:
            if len(other) != len(first):
                raise ValueError(
                    f"{first.source} has {len(first):,} samples and {other.source} has {len(other):,}"
                )

    @cached_property
    def _decodes(self) -> bool:
        return any(isinstance(column, Files) for column in self._columns(self.dataset))

    def _block_rows(self, samples: list[list[Array]]) -> int:
        """A whole number of every model's batches. It does not depend on timing, so reruns add up alike."""
        mixed_sizes = any(
            isinstance(column, Files) and feeder.size is None
            for source in self.sources
            for feeder, column in zip(source.feeders, source.columns(self.dataset), strict=False)
        )
        for source, sample in zip(self.sources, samples, strict=True):
            if isinstance(source, Runner):
                source.choose_batch_size(sample, mixed_sizes=mixed_sizes)
        if mixed_sizes:
            return 1
        sizes = [column.row_size for column in self._columns(self.dataset)] + [s.weight for s in self.sources]
        sizes += [values.size for values in chain.from_iterable(samples)]
        sizes += [max(prod(head.output.shape), 4 * len(head.plan.classes)) for head in self.heads]
        # A mask is held at its own size, which the model's says nothing of.
        most = 4 if self._decodes and any(head.plan.dense for head in self.heads) else _BLOCK_ROWS
        rows = 1 << max(1, min(most, _BLOCK_VALUES // max(1, *sizes))).bit_length() - 1
        batch = lcm(*(source.batch_size or 1 for source in self.sources))
        return max(1, rows // batch) * batch

    def fingerprint(self, start: int, stop: int) -> str:
        return digest(
            column.fingerprint(start, stop) for column in dict.fromkeys(self._columns(self.dataset))
        )

    def new_ledger(self) -> Ledger:
        devices = self.request.metrics_devices
        books = [
            Book(
                head.plan,
                {reading: Tally.empty(head.plan) for reading in head.plan.readings},
                [
                    make_suite(head.plan, kind, head.options.metrics, device)
                    for kind, device in zip(head.plan.scores, devices, strict=True)
                ],
                make_closeness(head.plan),
                np.zeros((len(self.sources), 6), np.int64),
                head.read_as() | self.dataset.read_as,
            )
            for head in self.heads
        ]
        setup = {
            "models": [source.identity() for source in self.sources],
            "metrics_providers": [device.name for device in devices],
            "slices": self.request.settings.slices,
            "metrics": [book.suites[0] and book.suites[0].config() for book in books],
        }
        models = [
            {"name": s.name, "sha256": s.sha256(), "metrics_provider": None, "batch_size": s.batch_size}
            for s in self.sources
        ]
        versions = software_versions()
        if self._decodes:
            import PIL

            versions["pillow"] = PIL.__version__
        times = np.zeros((len(self.sources), latency.BUCKETS), np.int64)
        contents = Contents() if self.request.keeps_state else None
        part = Part(
            uuid.uuid4().hex, self.dataset.source, self.start, self.stop, self.start, self.size, "", contents
        )
        notes = [*self.dataset.notes, *self.request.settings.notes]
        return Ledger(json.loads(json.dumps(setup)), models, versions, books, times, 0, [part], notes)

    def check_labels(self) -> None:
        """Finds a label that is no class now, and not hours into the run."""
        for head in self.heads:
            column = head.labels(self.dataset)
            if isinstance(column, Text) and not isinstance(column, Files) and head.plan.classes:
                rows = range(self.start, self.stop or 0)
                firsts = dict(zip(column.read(rows.start, rows.stop)[::-1], reversed(rows), strict=True))
                for row in sorted(firsts.values()):
                    try:
                        head.reader.read(column, Span(self.dataset, row, row + 1), [None])
                    except ValueError as error:
                        raise ValueError(f"{self.dataset.where(row)}: {error}") from None

    def check_preprocessing(self) -> None:
        head, runner = self.heads[0], next((each for each in self.sources if isinstance(each, Runner)), None)
        if runner is None or (labels := head.labels(self.dataset)) is None:
            return

        def read(row: int) -> Example:
            span = Span(self.dataset, row, row + 1)
            (inputs,), frames = read_inputs([runner], span)
            preds = runner.predict(inputs).values[0]
            (target,) = head.reader.targets(head.reader.read(labels, span, frames), frames, preds, "output")
            return Example(inputs, preds, target)

        rows = _TRIAL_VALUES // max(column.row_size for column in runner.columns(self.dataset))
        plan = replace(head.plan, scores=[head.plan.scores[self.sources.index(runner)]])
        require_preprocessing(runner, plan, min(len(labels), max(rows, 1)), read)

    def verify_files(self) -> None:
        """A damaged .npz shows only at its end, which a shard never reaches and a state is saved before."""
        for column in dict.fromkeys(self._columns(self.dataset)):
            column.verify()

    def contents(self, done: int) -> Contents:
        """Of this job's samples before `done`, read again."""
        total = Contents()
        for span in self._spans(self.start, done):
            total.add(self._contents(span))
        return total

    def _contents(self, span: Span) -> Contents:
        columns = dict.fromkeys(self._columns(span.dataset))
        inputs = dict.fromkeys(chain.from_iterable(source.columns(span.dataset) for source in self.sources))
        return contents_of(span, [*inputs], [column for column in columns if column not in inputs])

    def _spans(self, start: int, stop: int | None) -> Iterator[Span]:
        """An iterable goes on from the piece that the last call ended in."""
        for dataset in chain([self._piece], self._pieces):
            self._piece = dataset
            self._require_same_lengths(dataset)
            at, end = max(0, start - dataset.first), len(self._columns(dataset)[0])
            last = stop is not None and stop <= dataset.first + end
            end = stop - dataset.first if stop is not None and last else end
            while at < end:
                yield Span(dataset, at, at := min(end, (at // self.block + 1) * self.block))
            if last:
                return

    def _read(self, span: Span, *, alone: bool = False) -> Batch:
        dataset, together = span.dataset, 1 if alone else self._together
        contents = self._contents(span) if self.request.keeps_state else None
        before, after = span.start % together, -span.stop % together
        size = len(self._columns(dataset)[0])
        wider = Span(dataset, span.start - before, min(span.stop + after, size)) if before or after else span
        rows = slice(before, before + len(span))
        inputs, frames = read_inputs(self.sources, wider)
        labels = [
            None if (column := head.labels(dataset)) is None else head.reader.read(column, span, frames[rows])
            for head in self.heads
        ]
        who = Samples(
            dataset.first + span.start,
            lambda row: dataset.name(span.start + row),
            dataset.identities(span.start, span.stop),
            {name: np.array(cells(span.read(c)), object) for name, c in self._slices(dataset).items()},
        )
        return Batch(inputs, rows, frames[rows], labels, who, contents)

    def run(self, ledger: Ledger, start: int, stop: int | None, after_block: Callable[[], None]) -> None:
        """Counts samples in order. On bad input, the ledger holds all that came before the bad sample."""
        earlier = [model["metrics_provider"] for model in ledger.models]
        with closing(ahead(self._read, self._spans(start, stop), decodes=self._decodes)) as blocks:
            for span, reading in blocks:
                try:
                    self._count(ledger, reading.result())
                except ValueError as error:
                    if self.interrupted_mid_count:
                        raise ValueError(
                            f"{span.dataset.where(span.start)} or one soon after: {error}"
                        ) from None
                    self._count_up_to_the_fault(ledger, span, error)
                finally:
                    for side, model in enumerate(ledger.models):
                        now = where_counted([book.suites[side] for book in ledger.books])
                        model["metrics_provider"] = both(earlier[side], now)
                after_block()

    def _count_up_to_the_fault(self, ledger: Ledger, span: Span, error: ValueError) -> None:
        """Always raises. The samples before a bad one count, but for those that a model would mix with it."""
        for single in span.singly():
            try:
                self._judge(ledger, self._read(single, alone=True))
            except ValueError as cause:
                stop = single.start - single.start % self._together
                if stop > span.start:
                    with suppress(ValueError):
                        self._count(ledger, self._read(Span(span.dataset, span.start, stop)))
                raise ValueError(f"{span.dataset.where(single.start)}: {cause}") from None
        raise ValueError(
            f"{span.dataset.where(span.start)} and the {len(span) - 1} after it pass one by one, but not "
            f"together: {error}; if the model cannot take batches, pass --batch-size 1"
        )

    def _judge(self, ledger: Ledger, batch: Batch) -> list[Callable[[], None]]:
        """Runs the models and checks all that they give. The steps returned count it."""
        predictions = [
            source.predict(inputs) for source, inputs in zip(self.sources, batch.inputs, strict=True)
        ]
        names, commits = [source.name for source in self.sources], []
        for at, (head, book, labels) in enumerate(zip(self.heads, ledger.books, batch.labels, strict=True)):
            preds, reader = [each.values[at][batch.rows] for each in predictions], head.reader
            targets = [Target(slice(None), None)]
            if labels is not None:
                targets = reader.targets(labels, batch.frames, preds[0], head.options.score_at or "labels")
            if reader.labeller and len(reader.labeller.positives) == 1:
                book.add_positives(set(reader.labeller.positives))
            commits += [judge(book, batch.samples[each.rows], names, preds, each) for each in targets]
        for histogram, each in zip(ledger.latency, predictions, strict=True):
            commits.append(partial(latency.record, histogram, each.nanoseconds))
        return commits

    def _count(self, ledger: Ledger, batch: Batch) -> None:
        commits = self._judge(ledger, batch)
        self.interrupted_mid_count = True
        for commit in commits:
            commit()
        ledger.samples += len(batch.frames)
        if (total := ledger.parts[0].contents) and batch.contents:
            total.add(batch.contents)
        self.interrupted_mid_count = False

    def picture(self, index: int) -> Any:
        """A sample's image, read again for a report; None if it has none."""
        if self.size is None:
            return None
        columns = [
            column for source in self.sources if source.feeders for column in source.columns(self.dataset)
        ]
        column = max(columns, key=lambda c: len(c.shape)) if columns else self.dataset.images
        if isinstance(column, Files):
            return read_image(column.path(index)) if column.path(index).is_file() else None
        images = None if column is None or not columns else as_images(column.read(index, index + 1))
        return None if images is None else images[0]


def _open(request: Request, settings: Settings) -> tuple[list[Source], Dataset, Iterator[Dataset]]:
    """The sources, and the data set: or an iterable's first piece, and its others."""
    models, data = request.models, request.data
    if data is None:
        if not is_path(models[0]) or (file := split_reference(models[0])) is None:
            raise ValueError("no data set was given; only saved predictions that hold their labels need none")
        data = file[0]
    elif isinstance(data, list) and (is_array(models[0]) or isinstance(models[0], list)):
        data = np.asarray(data)  # the labels of predictions in memory
    dataset = open_dataset(
        data, labels=settings.labels, labelled=not settings.no_labels, split=settings.split
    )
    runs = [_is_model(model, dataset) for model in models]
    holds_labels = request.data is None and not settings.no_labels
    sources: list[Source] = [
        Runner(Path(model), device, settings)
        if is_model
        else Saved(model, settings, beside_model=any(runs), holds_labels=holds_labels)
        for model, device, is_model in zip(models, request.devices, runs, strict=True)
    ]
    alone = [isinstance(source, Saved) and source.stands_alone for source in sources]
    if dataset is not None:
        lone = next(iter(dataset.columns.values())) if len(dataset.columns) == 1 else None
        if all(alone) and request.data is not None and lone is not None and not isinstance(lone, Files):
            dataset.columns = {"y": lone}
        return sources, dataset, iter(())
    if any(alone):
        raise ValueError("saved predictions need their labels as an array or a file, not as an iterable")
    pieces = streams.pieces(data, sources[0].feeders)
    if (dataset := next(pieces, None)) is None:
        raise ValueError("the data set is empty: the iterable gave no samples")
    return sources, dataset, pieces


def _is_model(model: Any, dataset: Dataset | None) -> bool:
    if model is None or is_array(model) or isinstance(model, list):
        return False
    if not is_path(model):
        raise ValueError(f"expected the path of a model or of saved predictions, got {type(model).__name__}")
    is_column = dataset is not None and model in dataset.columns and not Path(model).exists()
    return not (is_column or split_reference(model))
