"""Carries a job through its share of the data, keeping its state in a file on the way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


@contextmanager
def sole_writer(state: Path | None) -> Iterator[None]:
    """Saving replaces the state file, so the lock is on another beside it."""
    if state is None or not state.resolve().parent.is_dir():
        yield
        return
    from filelock import FileLock, Timeout

    path = state.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"another run is writing {state}; give each run its own --state") from None
    try:
        yield
    finally:
        lock.release()


class Run:
    def __init__(self, job: Job, state: Path | None, *, resume: bool, every: float | None) -> None:
        self._job, self._state, self._every = job, state, every
        self.ledger = job.new_ledger()
        self._due = 0.0
        if state is None:
            if resume:
                raise ValueError("--resume needs the state file to resume from; name it with --state")
        elif state.exists() and state.stat().st_size:
            saved = checkpoint.read(state, job.request.metrics_devices)
            if saved is None:
                raise ValueError(
                    f"{state} exists and is not a run's state, so it is not written over; name another file"
                )
            if resume:
                self._resume(state, saved)
            elif saved.samples:
                self._require_replaceable(state, saved.parts[0])

    @property
    def part(self) -> Part:
        return self.ledger.parts[0]

    def _require_replaceable(self, state: Path, old: Part) -> None:
        """A finished state gives way only to a run over the same samples."""
        if old.done != old.stop:
            raise ValueError(
                f"{state} holds {old.done - old.start:,} samples of an unfinished run; "
                "pass --resume to go on from there, or delete it to start again"
            )
        new = self.part
        shards = [(part.start, part.stop) if part.is_shard else None for part in (old, new)]
        if shards[0] != shards[1] or (old.source != new.source and old.data != self._whole_fingerprint):
            raise ValueError(
                f"{state} holds samples {old.start:,} to {old.done - 1:,} of {old.source}, which this run "
                "does not count again; give each shard and each data set its own --state, or delete it"
            )

    def _resume(self, state: Path, saved: Ledger) -> None:
        saved.require_same_setup(self.ledger, (state, "this run"))
        if not saved.samples:
            return
        job, part, new = self._job, saved.parts[0], self.part
        same = part.start == job.start and (part.size is None) == (job.size is None)
        if same := same and part.done <= (job.stop or part.done):
            contents = job.contents(part.done)
            if part.contents is not None:
                same = part.contents.whole == contents.whole
            elif same := part.seen == job.fingerprint(
                *((0, 1) if job.size is None else (job.start, part.done))
            ):
                part.contents = contents
                saved.notes.append(
                    f"{state} is from an earlier release, which kept hashes of only a few samples."
                )
        if not same:
            raise ValueError(
                f"{state} holds samples {part.start:,} to {part.done - 1:,} of {part.source}, which are not "
                "this run's, or have changed since; resume with the same data and --shard, "
                "or delete it to start again"
            )
        part.source, part.stop, part.size = new.source, new.stop, new.size
        for book, fresh in zip(saved.books, self.ledger.books, strict=True):
            book.task, book.read_as = fresh.task, fresh.read_as
        self.ledger = saved

    @cached_property
    def _whole_fingerprint(self) -> str:
        return self.part.run if self._job.size is None else self._job.fingerprint(0, self._job.size)

    def save(self) -> None:
        self.part.done = self.part.start + self.ledger.samples
        if self._state is None or self._job.interrupted_mid_count:
            return
        began = monotonic()
        self.part.data = self._whole_fingerprint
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
        if self._state is not None or scheduler is not None or job.request.shard != (1, 1):
            job.verify_files()
        if not self.ledger.samples:
            job.check_preprocessing()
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
