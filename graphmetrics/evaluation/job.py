"""One pass over the data with one or two sources of predictions."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import lcm, prod
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array, Column, Files, Text, cells, digest
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.images import read_image
from graphmetrics.data.preprocessing import as_images
from graphmetrics.data.spans import Span
from graphmetrics.evaluation import latency
from graphmetrics.evaluation.batches import ahead, read_inputs
from graphmetrics.evaluation.book import Book, Entry
from graphmetrics.evaluation.contents import Contents, contents_of
from graphmetrics.evaluation.conventions import Example, require_preprocessing
from graphmetrics.evaluation.ledger import Ledger, Part, both, software_versions
from graphmetrics.evaluation.request import Request, open_inputs
from graphmetrics.evaluation.runner import Runner, choose_batch_sizes
from graphmetrics.evaluation.suites import make_closeness, make_suite, where_counted
from graphmetrics.evaluation.sums import Samples
from graphmetrics.tasks.binding import Binding
from graphmetrics.tasks.registry import task_named
from graphmetrics.tasks.source import Frames, Predictions
from graphmetrics.tasks.task import Task

# Samples are read and counted a block at a time, which bounds memory and spreads the cost of each call.
_BLOCK_VALUES = 1 << 21
_BLOCK_ROWS, _SAVED_BLOCK_ROWS = 1024, 8192
# To reach a row of a compressed array is to inflate all before it.
_TRIAL_VALUES = 1 << 26
_TRIAL_SAMPLES = 16


@dataclass(frozen=True)
class Block:
    inputs: list[list[Array]]  # by source
    rows: slice  # those of the inputs that count; the others only fill a model's batch as in any other run
    frames: list[Frames]  # by source
    seen: Frames  # those of the first model, for the rows that count
    labels: list[Any]  # by head
    samples: Samples
    contents: Contents | None


class Job:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.interrupted_mid_count = False  # the ledger then holds part of a batch, and must not be saved
        self.on_predictions: Callable[[Samples, Array, Frames], None] | None = None  # the first model's
        settings, self.sources, dataset, self._pieces = open_inputs(request)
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
        self.heads: list[Binding] = []
        self._require_same_lengths(dataset)
        try:
            samples, _ = read_inputs(self.sources, Span(dataset, self.start, self.start + 1))
        except ValueError as error:
            raise ValueError(f"{dataset.where(self.start)}: {error}") from None
        kinds = [task_named(options.task) for options in settings.heads]
        self.heads = [
            kind.binding(at, settings, self.sources, samples, dataset) for at, kind in enumerate(kinds)
        ]
        self.tasks: list[Task] = [kind(**head.fields) for kind, head in zip(kinds, self.heads, strict=True)]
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

    @property
    def _dense(self) -> bool:
        return any(task.dense for task in self.tasks)

    def _block_rows(self, samples: list[list[Array]]) -> int:
        """A whole number of every model's batches. It does not depend on timing, so reruns add up alike."""
        mixed_sizes = any(
            column.is_ragged or (isinstance(column, Files) and feeder.size is None)
            for source in self.sources
            for feeder, column in zip(source.feeders, source.columns(self.dataset), strict=False)
        )
        outputs = [
            max(prod(h.output.shape), 4 * len(t.classes)) for h, t in zip(self.heads, self.tasks, strict=True)
        ]
        runners = [
            (each, sample)
            for each, sample in zip(self.sources, samples, strict=True)
            if isinstance(each, Runner)
        ]
        choose_batch_sizes(runners, _BLOCK_VALUES // max(outputs), mixed_sizes=mixed_sizes)
        if mixed_sizes:
            return 1
        sizes = [column.row_size for column in self._columns(self.dataset)] + [s.weight for s in self.sources]
        sizes += [values.size for values in chain.from_iterable(samples)]
        sizes += outputs
        most = _BLOCK_ROWS if runners or self.size is None else _SAVED_BLOCK_ROWS
        if self._decodes and self._dense:
            most = 4  # a mask is held at its own size, which the model's says nothing of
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
                task,
                [make_suite(task, side, head.options.metrics, device) for side, device in enumerate(devices)],
                make_closeness(task),
                head.read_as() | self.dataset.read_as,
            )
            for head, task in zip(self.heads, self.tasks, strict=True)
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
        for head in self.heads:
            head.check_labels(range(self.start, self.stop or 0))

    def check_preprocessing(self) -> None:
        for source in self.sources:
            if isinstance(source, Runner) and self.heads[0].column is not None:
                self._try_preprocessing(source, self.heads[0], len(self.heads[0].column))

    def _try_preprocessing(self, runner: Runner, head: Binding, size: int) -> None:
        def read(row: int) -> Example:
            span = Span(self.dataset, row, row + 1)
            (inputs,), (frames,) = read_inputs([runner], span)
            preds = runner.predict(inputs, frames).values[0]
            (target,) = head.targets(head.read(span, frames), frames, preds, "output")
            return Example(inputs, frames, preds, target)

        rows = _TRIAL_VALUES // max(column.row_size for column in runner.columns(self.dataset))
        task = replace(self.tasks[0], scores=[head.scores[self.sources.index(runner)]])
        require_preprocessing(runner, task, size := min(size, max(rows, 1)), read)

        def examples() -> Iterator[Example]:
            for row in np.random.default_rng(0).permutation(size)[:_TRIAL_SAMPLES].tolist():
                with suppress(ValueError):  # the run names a bad sample when it comes to it
                    yield read(row)

        head.check_reading(runner, examples(), task.loss)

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

    def _read(self, span: Span, *, alone: bool = False) -> Block:
        dataset, together = span.dataset, 1 if alone else self._together
        contents = self._contents(span) if self.request.keeps_state else None
        before, after = span.start % together, -span.stop % together
        size = len(self._columns(dataset)[0])
        wider = Span(dataset, span.start - before, min(span.stop + after, size)) if before or after else span
        rows = slice(before, before + len(span))
        inputs, frames = read_inputs(self.sources, wider, aligned=self._dense)
        seen = next((each for each in frames if each[0]), frames[0])[rows]
        labels = [head.read(span, seen) for head in self.heads]
        who = Samples(
            dataset.first + span.start,
            lambda row: dataset.name(span.start + row),
            dataset.identities(span.start, span.stop),
            {name: np.array(cells(span.read(c)), object) for name, c in self._slices(dataset).items()},
        )
        return Block(inputs, rows, frames, seen, labels, who, contents)

    def run(self, ledger: Ledger, start: int, stop: int | None, after_block: Callable[[], None]) -> None:
        """Counts samples in order. On bad input, a state that is kept holds all before the bad sample."""
        earlier = [model["metrics_provider"] for model in ledger.models]
        with closing(ahead(self._read, self._spans(start, stop), decodes=self._decodes)) as blocks:
            for span, reading in blocks:
                try:
                    self._count(ledger, reading.result())
                except ValueError as error:
                    self._count_up_to_the_fault(ledger, span, error)
                finally:
                    for side, model in enumerate(ledger.models):
                        now = where_counted([book.suites[side] for book in ledger.books])
                        model["metrics_provider"] = both(earlier[side], now)
                after_block()

    def uncounted(self) -> Iterator[tuple[int, list[Array]]]:
        """The first model's outputs, block by block, each with the samples done."""
        with closing(ahead(self._read, self._spans(self.start, self.stop), decodes=self._decodes)) as blocks:
            for span, reading in blocks:
                try:
                    block = reading.result()
                    values = self._predictions(block)[0].values
                except ValueError as error:
                    raise ValueError(f"{span.dataset.where(span.start)} or one soon after: {error}") from None
                yield span.dataset.first + span.stop, [each[block.rows] for each in values]

    def _count_up_to_the_fault(self, ledger: Ledger, span: Span, error: ValueError) -> None:
        """Always raises. The samples before a bad one count, but for those that a model would mix with it."""
        for single in span.singly():
            try:
                self._check(self._predict(ledger, self._read(single, alone=True))[0])
            except ValueError as cause:
                stop = single.start - single.start % self._together
                if stop > span.start and not self.interrupted_mid_count:
                    with suppress(ValueError):
                        self._count(ledger, self._read(Span(span.dataset, span.start, stop)))
                raise ValueError(f"{span.dataset.where(single.start)}: {cause}") from None
        if self.interrupted_mid_count:
            raise ValueError(f"{span.dataset.where(span.start)} or one soon after: {error}")
        raise ValueError(
            f"{span.dataset.where(span.start)} and the {len(span) - 1} after it pass one by one, but not "
            f"together: {error}; if the model cannot take batches, pass --batch-size 1"
        )

    def _predictions(self, block: Block) -> list[Predictions]:
        given = zip(self.sources, block.inputs, block.frames, strict=True)
        return [source.predict(inputs, frames) for source, inputs, frames in given]

    def _predict(self, ledger: Ledger, block: Block) -> tuple[list[tuple[Book, Entry]], list[list[int]]]:
        """Runs the models. Gives what to enter in each book, and the times of each model's calls."""
        predictions = self._predictions(block)
        names, entries = [source.name for source in self.sources], []
        for at, (head, book, labels) in enumerate(zip(self.heads, ledger.books, block.labels, strict=True)):
            preds = [each.values[at][block.rows] for each in predictions]
            targets = head.targets(labels, block.seen, preds[0], head.options.score_at or "labels")
            entries += [(book, Entry(block.samples[each.rows], names, preds, each)) for each in targets]
        return entries, [each.nanoseconds for each in predictions]

    @staticmethod
    def _check(entries: list[tuple[Book, Entry]]) -> None:
        for book, entry in entries:
            book.check(entry)

    def _count(self, ledger: Ledger, block: Block) -> None:
        entries, times = self._predict(ledger, block)
        if self.request.keeps_state:  # it must not come to hold part of a block
            self._check(entries)
        if self.on_predictions:
            self.on_predictions(block.samples, entries[0][1].preds[0], block.seen)
        self.interrupted_mid_count = True
        for book, entry in entries:
            book.add(entry)
        for histogram, each in zip(ledger.latency, times, strict=True):
            latency.record(histogram, each)
        ledger.samples += len(block.seen)
        if (total := ledger.parts[0].contents) and block.contents:
            total.add(block.contents)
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


def try_preprocessing(request: Request) -> None:
    """For a run that needs no labels: where the data has some, they show a forgotten scale all the same."""
    settings, job = request.settings, None
    labelled = replace(
        settings, no_labels=False, sides=tuple(replace(s, no_labels=False) for s in settings.sides)
    )
    with suppress(ValueError):
        job = Job(replace(request, settings=labelled))
    if job is not None:
        job.check_preprocessing()
