"""One pass over the data with one or two sources of predictions."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import lcm, prod
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data import streams
from graphmetrics.data.columns import Array, Column, Files, Text, digest
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.images import read_image
from graphmetrics.data.labels import cells
from graphmetrics.data.preprocessing import Frame, as_images
from graphmetrics.data.sources import is_array, is_path, open_dataset, require_same_labels, split_reference
from graphmetrics.evaluation import latency
from graphmetrics.evaluation.batches import Span, ahead, read_inputs
from graphmetrics.evaluation.config import Settings
from graphmetrics.evaluation.heads import Head, Labels
from graphmetrics.evaluation.ledger import Book, Ledger, both, software_versions
from graphmetrics.evaluation.runner import Runner
from graphmetrics.evaluation.saved import Saved
from graphmetrics.evaluation.scoring import judge
from graphmetrics.evaluation.source import Source
from graphmetrics.evaluation.suites import make_closeness, make_suite, where_counted
from graphmetrics.evaluation.tally import Samples, Tally
from graphmetrics.runtime.session import Device

# Samples are read and counted a block at a time, which bounds memory and spreads the cost of each call.
_BLOCK_VALUES = 1 << 21
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Request:
    """All that is needed to open a job, here or on a cluster's worker."""

    models: tuple[Any, ...]
    data: Any
    settings: Settings
    devices: tuple[Device, ...]
    metrics_devices: tuple[Device, ...]
    shard: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Batch:
    inputs: list[list[Array]]  # by source
    frames: list[Frame | None]
    labels: list[Labels | None]  # by head
    samples: Samples


class Job:
    def __init__(self, request: Request) -> None:
        self.request, settings = request, request.settings
        self.interrupted_mid_count = False  # the ledger then holds part of a batch, and must not be saved
        data = request.data
        if data is None:
            if not is_path(request.models[0]) or (file := split_reference(request.models[0])) is None:
                raise ValueError(
                    "no data set was given; only saved predictions that hold their labels need none"
                )
            data = file[0]
        elif isinstance(data, list) and (is_array(request.models[0]) or isinstance(request.models[0], list)):
            data = np.asarray(data)  # the labels of predictions in memory
        by_class = not settings.no_labels and all(head.labels is None for head in settings.heads)
        dataset = open_dataset(data, by_class=by_class)
        if request.data is None and dataset is not None and not settings.no_labels:
            for second in (split_reference(model) for model in request.models[1:] if is_path(model)):
                if second is not None and second[0] != data:
                    require_same_labels(dataset, second[0])
        self.sources = [
            _open(*pair, settings, dataset) for pair in zip(request.models, request.devices, strict=True)
        ]
        standalone = [isinstance(source, Saved) and source.column is not None for source in self.sources]
        self._pieces: Iterator[Dataset] | None = None
        if dataset is None:
            if any(standalone):
                raise ValueError(
                    "saved predictions need their labels as an array or a file, not as an iterable"
                )
            self._pieces = streams.pieces(data, self.sources[0].feeders)
            if (dataset := next(self._pieces, None)) is None:
                raise ValueError("the data set is empty: the iterable gave no samples")
        elif all(standalone) and request.data is not None and list(dataset.columns) == ["x"]:
            dataset = Dataset(dataset.source, {"y": dataset.columns["x"]})
        self.dataset = dataset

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
        first = Span(dataset, self.start, self.start + 1)
        try:
            samples = read_inputs(self.sources, first)[0]
        except ValueError as error:
            raise ValueError(f"{dataset.where(first.start)}: {error}") from None
        self.heads = [Head(options, settings, self.sources, samples, dataset) for options in settings.heads]
        self._require_same_lengths(dataset)
        self.block = self._block_rows(samples)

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
        for source in self.sources:
            for feeder, column in zip(source.feeders, source.columns(self.dataset), strict=False):
                if isinstance(column, Files) and feeder.size is None:  # images of mixed sizes do not stack
                    for each in self.sources:
                        each.run_singly()
                    return 1
        sizes = [values.size for values in chain.from_iterable(samples)] + [s.weight for s in self.sources]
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
        return Ledger(
            json.loads(json.dumps(setup)), models, versions, books, times, notes=list(self.dataset.notes)
        )

    def check_labels(self) -> None:
        """Finds a label that is no class now, and not hours into the run."""
        for head in self.heads:
            column = head.labels(self.dataset)
            if column is not None and column.dtype == object and not isinstance(column, Files):
                rows = range(self.start, self.stop or 0)
                firsts = dict(zip(column.read(rows.start, rows.stop)[::-1], reversed(rows), strict=True))
                for row in sorted(firsts.values()):
                    try:
                        head.read(column, row, row + 1)
                    except ValueError as error:
                        raise ValueError(f"{self.dataset.where(row)}: {error}") from None

    def _spans(self, start: int, stop: int | None) -> Iterator[Span]:
        for dataset in chain([self.dataset], self._pieces or ()):
            self._require_same_lengths(dataset)
            at = max(0, start - dataset.first)
            end = len(self._columns(dataset)[0]) if stop is None else stop
            while at < end:
                yield Span(dataset, at, at := min(end, (at // self.block + 1) * self.block))

    def _read(self, span: Span) -> Batch:
        dataset, start, stop = span.dataset, span.start, span.stop
        inputs, frames = read_inputs(self.sources, span)
        labels = [
            None if (c := head.labels(dataset)) is None else head.read(c, start, stop) for head in self.heads
        ]
        slices = {
            name: np.array(cells(c.read(start, stop)), object) for name, c in self._slices(dataset).items()
        }
        who = Samples(
            dataset.first + start,
            lambda row: dataset.name(start + row),
            dataset.identities(start, stop),
            slices,
        )
        return Batch(inputs, frames, labels, who)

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
                    self._count_singly(ledger, span)
                finally:
                    for side, model in enumerate(ledger.models):
                        now = where_counted([book.suites[side] for book in ledger.books])
                        model["metrics_provider"] = both(earlier[side], now)
                after_block()

    def _count_singly(self, ledger: Ledger, span: Span) -> None:
        for single in span.singly():
            try:
                self._count(ledger, self._read(single))
            except ValueError as error:
                raise ValueError(f"{span.dataset.where(single.start)}: {error}") from None
        # No sample is at fault, so a model declares a free batch size that it cannot take.
        for source, model in zip(self.sources, ledger.models, strict=True):
            source.run_singly()
            model["batch_size"] = source.batch_size

    def _count(self, ledger: Ledger, batch: Batch) -> None:
        predictions = [
            source.predict(inputs) for source, inputs in zip(self.sources, batch.inputs, strict=True)
        ]
        names, commits = [source.name for source in self.sources], []
        for at, (head, book, labels) in enumerate(zip(self.heads, ledger.books, batch.labels, strict=True)):
            preds = [each.values[at] for each in predictions]
            target = None if labels is None else head.target(labels, batch.frames, preds[0])
            commits.append(judge(book, batch.samples, names, preds, target))
        self.interrupted_mid_count = True
        for commit in commits:
            commit()
        for histogram, each in zip(ledger.latency, predictions, strict=True):
            latency.record(histogram, each.nanoseconds)
        ledger.samples += len(batch.frames)
        self.interrupted_mid_count = False

    def picture(self, index: int) -> Any:
        """A sample's image, read again for a report; None if it has none."""
        if self.size is None:
            return None
        columns = [
            column for source in self.sources if source.feeders for column in source.columns(self.dataset)
        ]
        column = (
            self.dataset.find("path", "image", "x")
            if not columns
            else max(columns, key=lambda c: len(c.shape))
        )
        if isinstance(column, Files):
            return read_image(column.path(index)) if column.path(index).is_file() else None
        images = None if column is None or not columns else as_images(column.read(index, index + 1))
        return None if images is None else images[0]


def _open(model: Any, device: Device, settings: Settings, dataset: Dataset | None) -> Source:
    if model is None or is_array(model) or isinstance(model, list):
        return Saved(model, settings, dataset)
    if not is_path(model):
        raise ValueError(f"expected the path of a model or of saved predictions, got {type(model).__name__}")
    is_column = dataset is not None and model in dataset.columns and not Path(model).exists()
    return (
        Saved(model, settings, dataset)
        if is_column or split_reference(model)
        else Runner(Path(model), device, settings)
    )
