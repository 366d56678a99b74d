"""Runs of the models over some of the data's samples, and the damage that they show."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast

import numpy as np

from graphmetrics.data.columns import Array, Files
from graphmetrics.data.preprocessing import Feeder, Preprocessing
from graphmetrics.data.recipes import CONVENTIONS
from graphmetrics.data.spans import Span
from graphmetrics.evaluation.gates import Gate
from graphmetrics.evaluation.job import Block, Job
from graphmetrics.evaluation.options import checked
from graphmetrics.evaluation.report import Report, report_on
from graphmetrics.evaluation.request import Request
from graphmetrics.evaluation.runner import Runner
from graphmetrics.tasks.source import Decoder, Predictions
from graphmetrics.tasks.task import Task

_HELD_VALUES = 1 << 18
_TRIAL_SAMPLES = 48


class DamageMeter:
    """Sums over outputs. It holds some samples back, since a few show no variance."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks, self._held = tasks, list[list[Array]]()
        self._sums = np.zeros((len(tasks), 2))

    def add(self, baseline: Sequence[Array], candidate: Sequence[Array]) -> None:
        new = [*baseline, *candidate]
        if self._held and (
            self._held[0][0].shape[1:] != new[0].shape[1:]
            or len(self._held) * sum(each.size for each in new) > _HELD_VALUES
        ):
            self.mean()
        self._held.append(new)

    def mean(self) -> float:
        if held := [np.concatenate(each) for each in zip(*self._held, strict=True)]:
            for at, task in enumerate(self._tasks):
                baseline, candidate = held[at :: len(self._tasks)]
                broken = candidate.dtype.kind == "f" and np.isnan(candidate).any()
                self._sums[at] += (np.inf, 1) if broken else task.damage(baseline, candidate)
        self._held, total = [], float((self._sums[:, 0] / (self._sums[:, 1] + 1e-30)).sum())
        return np.inf if np.isnan(total) else total


class Sampler(Job):
    """A job that counts the rows that it is told to."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if self.size is None:
            raise ValueError("diagnose reads the data several times; give files or arrays, not an iterable")
        if not all(type(each) is Runner for each in self.sources):
            raise ValueError(
                "diagnose looks inside the models, so it needs ONNX files, not saved predictions"
            )
        self.runners, self.rows = cast(list[Runner], self.sources), np.arange(self.size)
        self._chosen, self._meter = self.rows, DamageMeter(self.tasks)
        self.broken: Block | None = (
            None  # on which the candidate gave NaN or an infinity, and the baseline not
        )
        self.harmless = sum(task.harmless for task in self.tasks)
        for runner in self.runners:  # the last values that it gives are then those for `Task.damage`
            if any(each.smooth for each in runner.decoders):
                runner.decoders += [
                    Decoder(each.outputs, each.smooth or each.decode) for each in runner.decoders
                ]

    def spread(self, rows: Array, count: int) -> Array:
        """That many of them, in runs from all over, since data may be sorted. A run fills a call."""
        count = min(count, len(rows))
        length = max(1, min(self.runners[-1].batch_size or 1, count // 8))
        runs = np.array_split(np.arange(len(rows) // length), count // length)
        random = np.random.default_rng(0)
        return rows.take(np.concatenate([random.choice(each) * length + np.arange(length) for each in runs]))

    def _spans(self, start: int, stop: int | None) -> Iterator[Span]:
        for run in np.split(self._chosen, np.flatnonzero(np.diff(self._chosen) > 1) + 1):
            yield from super()._spans(int(run[0]), int(run[-1]) + 1)

    def _predictions(self, block: Block) -> list[Predictions]:
        found = super()._predictions(block)
        if len(found) == 2:
            both = [[x[block.rows] for x in each.values[-len(self.tasks) :]] for each in found]
            finite = [all(x.dtype.kind != "f" or np.isfinite(x).all() for x in each) for each in both]
            self.broken = block if finite == [True, False] else self.broken
            self._meter.add(*both)
        return found

    def report(
        self,
        rows: Array,
        gates: Sequence[Gate],
        watch: Callable[[], None] = lambda: None,
        **options: Any,
    ) -> Report:
        """That of `compare`, with the key `damage`."""
        self._chosen, self._meter, ledger = rows, DamageMeter(self.tasks), self.new_ledger()
        self.run(ledger, 0, None, watch)
        ledger.parts[0].done = ledger.samples
        stated = {"damage": self._meter.mean()} if len(self.sources) == 2 else {}
        return report_on(ledger, gates, picture=self.picture, **options).with_entries(stated)

    def load(self, rows: Array) -> list[Block]:
        """A block for each call of the candidate."""
        self._chosen, size = rows, self.runners[-1].batch_size or 1
        return [
            self._read(Span(span.dataset, at, min(at + size, span.stop)))
            for span in self._spans(0, None)
            for at in range(span.start, span.stop, size)
        ]

    def feed(self, block: Block, side: int) -> dict[str, Array]:
        runner = self.runners[side]
        rows = range(runner.batch_size or 1)
        return runner.feed([values.take(rows, 0, mode="wrap") for values in block.inputs[side]])

    def predictions(self, blocks: Sequence[Block], side: int, run: Any = None) -> list[list[Array]]:
        """With `run` in the place of that side's session. Small models gain more from a call on each core."""
        runner = self.runners[side].through(run, self.runners[side].decoders[-len(self.tasks) :])
        with ThreadPoolExecutor(self.request.devices[side].cores if run else 1) as pool:
            return list(pool.map(lambda b: runner.predict(b.inputs[side], b.frames[side]).values, blocks))

    def damage(self, reference: Sequence[list[Array]], blocks: Sequence[Block], run: Any = None) -> float:
        """Of the candidate's predictions, or of those that `run` leads to."""
        meter = DamageMeter(self.tasks)
        try:
            for both in zip(reference, self.predictions(blocks, 1, run), strict=True):
                meter.add(*both)
        except ValueError:  # such as NaN, which a decoder refuses
            return np.inf
        return meter.mean()


def better_preprocessing(job: Sampler, figure: str, value: float) -> list[str]:
    """A sentence, if the baseline, whose `figure` has that value, does far better under a usual recipe."""
    pairs = enumerate(zip(job.runners[0].feeders, job.runners[0].columns(job.dataset), strict=True))
    pictures = [
        (at, feeder)
        for at, (feeder, column) in pairs
        if feeder.layout and feeder.port.type.startswith("float")
        if isinstance(column, Files) or column.dtype == np.uint8
    ]
    if not pictures or not value < 0.8:
        return []
    (at, own), request = pictures[0], job.request
    settings = replace(request.settings, sides=request.settings.sides[:1])
    one = {key: getattr(request, key)[:1] for key in ("models", "devices", "metrics_devices")}
    alone = Sampler(replace(request, settings=settings, **one))
    rows, feeders = alone.spread(alone.rows, _TRIAL_SAMPLES), list(alone.runners[0].feeders)

    def score(steps: Preprocessing) -> list[float]:
        """With the ends of its interval."""
        alone.runners[0].feeders = [*feeders[:at], Feeder(own.port, steps), *feeders[at + 1 :]]
        try:
            report = alone.report(rows, [], seed=0, min_support=1)
        except ValueError:  # such as three means for one channel
            return [-np.inf] * 3
        return [report["metrics"][figure], *report["intervals"].get(figure, [report["metrics"][figure]] * 2)]

    plain = {key: getattr(Preprocessing(), key) for key in ("color", "scale", "mean", "std")}
    usual = [steps for name, steps in CONVENTIONS.items() if name != "clip"]
    usual += [CONVENTIONS[name] | {"color": "bgr"} for name in ("raw", "unit")] * (own.channels == 3)
    given, *rivals = map(score, [own.steps, *(replace(own.steps, **plain | checked(each)) for each in usual)])
    (best, low, _), steps = max(zip(rivals, usual, strict=True), key=lambda pair: pair[0][0])
    if not (best > given[0] + 0.1 and low > given[2]):
        return []
    flags = " ".join(f"--{key} {text}" for key, text in steps.items())
    return [
        f"Check the preprocessing first. On {len(rows)} samples the baseline's {figure} is {given[0]:.3f} "
        f"as it is given, and {best:.3f} with {flags} in its place."
    ]
