"""Spreads a job over a `dask.distributed` cluster whose workers see the same files."""

import asyncio
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from time import monotonic
from typing import Any

from graphmetrics.data.recipes import CONVENTIONS
from graphmetrics.data.sources import is_path, split_reference
from graphmetrics.evaluation import checkpoint
from graphmetrics.evaluation.job import Job
from graphmetrics.evaluation.ledger import Ledger
from graphmetrics.evaluation.request import Request
from graphmetrics.tasks.options import Settings

_PIECES_A_THREAD = 8
_SECONDS_WITHOUT_WORKERS = 120

_worker = threading.local()


def _count_piece(
    token: str, request: Request, fingerprint: str, start: int, stop: int
) -> tuple[bytes | None, str | None]:
    """A piece's ledger, and the complaint that cut it short. A worker's thread opens each job once."""
    if getattr(_worker, "token", None) != token:
        job = Job(request)
        if job.fingerprint(0, job.size or 0) != fingerprint:
            raise ValueError(f"a worker's copy of {job.dataset.source} differs from this machine's")
        _worker.token, _worker.job = token, job
    job = _worker.job
    ledger, complaint = job.new_ledger(), None
    try:
        job.run(ledger, start, stop, lambda: None)
    except ValueError as error:
        _worker.token, complaint = None, str(error)
    return None if job.interrupted_mid_count else checkpoint.dump(ledger), complaint


def _anchored(reference: Any) -> Any:
    """A path that a worker finds from any working directory. The name of a column stays as it is."""
    is_file = is_path(reference) and (os.path.exists(reference) or split_reference(reference))  # noqa: PTH110
    return os.path.abspath(reference) if is_file else reference  # noqa: PTH100


def _with_anchored_files(settings: Settings) -> Settings:
    heads = tuple(replace(head, labels=_anchored(head.labels)) for head in settings.heads)
    sides = tuple(map(_with_anchored_files, settings.sides))
    recipe = settings.preprocess if settings.preprocess in CONVENTIONS else _anchored(settings.preprocess)
    return replace(settings, heads=heads, sides=sides, preprocess=recipe, images=_anchored(settings.images))


def run_on_cluster(
    job: Job, address: str, ledger: Ledger, start: int, after_piece: Callable[[], None]
) -> None:
    """Pieces are merged once each and in order, however often a lost worker's are counted again."""
    try:
        import distributed
    except ImportError:
        raise ValueError(
            "--scheduler needs dask.distributed; install graphmetrics with its extra `dask`"
        ) from None
    request, stop = job.request, job.stop or 0
    request = replace(
        request,
        models=tuple(map(_anchored, request.models)),
        data=_anchored(request.data),
        settings=_with_anchored_files(request.settings),
    )
    shared = uuid.uuid4().hex, request, job.fingerprint(0, job.size or 0)
    client: Any = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    with client:
        threads = max(1, sum(client.nthreads().values()))
        step = max(1, (stop - start) // (_PIECES_A_THREAD * threads * job.block)) * job.block
        edges = [start, *range(start // step * step + step, stop, step), stop]
        pieces, running = deque(pairwise(edges)), deque[Any]()
        while pieces or running:
            while pieces and len(running) < 2 * threads:
                running.append(client.submit(_count_piece, *shared, *pieces.popleft(), pure=False))
            counted, complaint = _result(client, running.popleft(), address)
            if counted is not None:
                piece = checkpoint.parse(counted)
                ledger.require_same_setup(piece, ("this machine's run", "a worker's"))
                job.interrupted_mid_count = True
                own, theirs = ledger.parts[0].contents, piece.parts.pop().contents
                ledger.merge(piece)
                if own and theirs:
                    own.add(theirs)
                job.interrupted_mid_count = False
            if complaint is not None:
                raise ValueError(complaint)
            after_piece()


def _result(client: Any, future: Any, address: str) -> Any:
    last_worker = monotonic()
    while monotonic() - last_worker < _SECONDS_WITHOUT_WORKERS:
        try:
            return future.result(timeout=5)
        except (TimeoutError, asyncio.TimeoutError):  # one and the same from Python 3.11 on
            last_worker = monotonic() if client.nthreads() else last_worker
    raise ValueError(
        f"the cluster at {address} has had no workers for {_SECONDS_WITHOUT_WORKERS} s; start some"
    )
