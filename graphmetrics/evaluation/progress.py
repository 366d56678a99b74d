"""Carries a job through its share of the data, keeping its state in a file on the way."""

import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from time import monotonic

from graphmetrics.evaluation import checkpoint
from graphmetrics.evaluation.job import Job
from graphmetrics.evaluation.ledger import Ledger, Part
from graphmetrics.runtime.files import write_atomically

Watcher = Callable[[int, int | None], None]  # told the samples done, and how many there are

_SECONDS_BETWEEN_SAVES = 5.0
_MOST_TIME_SAVING = 0.02


class Progress:
    def __init__(self, job: Job, state: Path | None, *, resume: bool, every: float | None) -> None:
        self._job, self._state, self._every = job, state, every
        self.ledger = job.new_ledger()
        self.part = Part(uuid.uuid4().hex, job.dataset.source, job.start, job.stop, job.start, job.size)
        self.ledger.parts = [self.part]
        self._due = 0.0
        if state is None:
            if resume:
                raise ValueError("--resume needs the state file to resume from; name it with --state")
        elif state.exists() and state.stat().st_size:
            self._meet(state, checkpoint.read(state, job.request.metrics_devices), resume)

    def _meet(self, state: Path, saved: Ledger | None, resume: bool) -> None:
        if saved is None:
            raise ValueError(
                f"{state} exists and is not a run's state, so it is not written over; name another file"
            )
        part = saved.parts[0]
        if not resume:
            if saved.samples and part.done != part.stop:
                raise ValueError(
                    f"{state} holds {saved.samples:,} samples of an unfinished run; "
                    "pass --resume to go on from there, or delete it to start again"
                )
            return
        saved.require_same_setup(self.ledger, (state, "this run"))
        if not saved.samples:
            return
        job = self._job
        same_range = part.start == job.start and (part.size is None) == (job.size is None)
        if not same_range or part.done > (job.stop or part.done) or part.seen != self._fingerprint(part.done):
            raise ValueError(
                f"{state} holds samples {part.start:,} to {part.done - 1:,} of {part.source}, which are not "
                "this run's; resume with the same data and --shard, or delete it to start again"
            )
        self.part.run, self.part.done = part.run, part.done
        self.ledger, saved.parts = saved, [self.part]

    def _fingerprint(self, done: int) -> str:
        """Of the samples done alone, so that a bad file further on may be mended before resuming."""
        job = self._job
        return job.fingerprint(0, 1) if job.size is None else job.fingerprint(job.start, done)

    @cached_property
    def _whole_fingerprint(self) -> str:
        return self.part.run if self._job.size is None else self._job.fingerprint(0, self._job.size)

    def save(self) -> None:
        self.part.done = self.part.start + self.ledger.samples
        if self._state is None or self._job.interrupted_mid_count:
            return
        began = monotonic()
        self.part.data, self.part.seen = self._whole_fingerprint, self._fingerprint(self.part.done)
        write_atomically(self._state, checkpoint.dump(self.ledger))
        pause = max(_SECONDS_BETWEEN_SAVES, (monotonic() - began) / _MOST_TIME_SAVING)
        self._due = monotonic() + (pause if self._every is None else self._every)

    def finish(self, scheduler: str | None, watcher: Watcher | None) -> Ledger:
        job, part = self._job, self.part

        def after_block() -> None:
            if watcher is not None:
                watcher(self.ledger.samples, part.stop and part.stop - part.start)
            if self._state is not None and monotonic() >= self._due:
                self.save()

        if self._state is None:  # with a state file, the work up to a bad label is kept
            job.check_labels()
        self.save()
        try:
            if scheduler is None:
                job.run(self.ledger, part.done, part.stop, after_block)
            else:
                from graphmetrics.evaluation.cluster import run_on_cluster

                run_on_cluster(job, scheduler, self.ledger, part.done, after_block)
            if part.stop is None:
                part.stop = self.ledger.samples
        finally:
            self.save()
        return self.ledger
