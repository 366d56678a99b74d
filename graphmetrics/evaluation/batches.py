"""Reads, decodes and preprocesses samples on other threads, ahead of the model."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array, Column, Files
from graphmetrics.data.images import read_image
from graphmetrics.data.preprocessing import Frame
from graphmetrics.data.spans import Span
from graphmetrics.tasks.source import Frames, Source

_MOST_DECODERS = 8


def read_inputs(
    sources: Sequence[Source], span: Span, *, aligned: bool = False
) -> tuple[list[list[Array]], list[Frames]]:
    """Each source's inputs, and what it sees of each sample. Two models share one decoding.

    With `aligned`, both must see the same part of each image.
    """
    inputs: list[list[Array]] = [[] for _ in sources]
    frames: list[Frames] = [each.frames[span.start : span.stop] or [None] * len(span) for each in sources]
    uses: dict[Column, list[tuple[int, int]]] = {}
    for side, source in enumerate(sources):
        for at, column in enumerate(source.columns(span.dataset)):
            uses.setdefault(column, []).append((side, at))
            inputs[side].append(np.empty(0))
    for column, users in uses.items():
        feeders = [(*sources[side].feeders, None)[at] for side, at in users]
        made: dict[Any, tuple[Array, Frames]] = {}
        if isinstance(column, Files):
            pixels: dict[Any, list[tuple[Array, Frame]]] = {feeder: [] for feeder in feeders if feeder}
            if not pixels:
                raise ValueError(f"{column.source} holds images, not predictions; give a model")
            for row in span.rows:
                image = read_image(column.path(row))
                for feeder, each in pixels.items():
                    each.append(feeder.pixels(image))
            for feeder, each in pixels.items():
                made[feeder] = (
                    feeder.from_pixels(np.stack([one for one, _ in each])),
                    [frame for _, frame in each],
                )
        else:
            rows = span.read(column)
            for feeder in dict.fromkeys(feeders):
                values, frame = feeder.from_arrays(rows) if feeder else (rows, None)
                made[feeder] = values, [frame] * len(span)
        for (side, at), feeder in zip(users, feeders, strict=True):
            inputs[side][at] = made[feeder][0]
            frames[side] = frames[side] if frames[side][0] else made[feeder][1]
    if aligned and len({tuple(frame.window for frame in each if frame) for each in frames if each[0]}) > 1:
        raise ValueError(
            "the two models see different parts of it, so their maps do not line up; "
            "give both the same --crop, --resize and --letterbox, or evaluate each on its own"
        )
    return inputs, frames


def ahead(
    read: Callable[[Span], Any], spans: Iterable[Span], *, decodes: bool
) -> Generator[tuple[Span, Future[Any]], None, None]:
    """Each span in order, with the reading of it under way and that of the next few begun."""
    threads = min(_MOST_DECODERS, os.cpu_count() or 1) if decodes else 1
    waiting: deque[tuple[Span, Future[Any]]] = deque()
    pool = ThreadPoolExecutor(threads, "graphmetrics-read")
    try:
        try:
            for span in spans:
                waiting.append((span, pool.submit(read, span)))
                if len(waiting) > threads:
                    yield waiting.popleft()
        except Exception:
            yield from waiting  # what an iterable gave before it failed still counts
            raise
        yield from waiting
    finally:
        pool.shutdown(cancel_futures=True)
