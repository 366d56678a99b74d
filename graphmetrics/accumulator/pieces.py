"""Cut a large batch into pieces whose intermediate tensors stay in the CPU's cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphmetrics.accumulator.arrays import Array
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.inputs import SHARED, Dims
from graphmetrics.statistics.programs import Form
from graphmetrics.statistics.reading import Layout
from graphmetrics.statistics.statistic import LinkedStatistic


def passes(
    form: Form, statistics: Sequence[LinkedStatistic], *, strips: bool
) -> Iterator[tuple[Form, Layout | None]]:
    """A form for each way to cut the batch: into `strips` of a layout, or else into whole samples.

    So a statistic that needs whole images does not make the others take them whole.
    """
    layouts, ways = dict(form.layouts), dict[Layout | None, list[LinkedStatistic]]()
    for each in statistics:
        layout = layouts[each.inputs]
        ways.setdefault(
            layout if strips and each.pointwise and layout and layout.spatial else None, []
        ).append(each)
    for layout, alike in ways.items():
        own = tuple({each.inputs: layouts[each.inputs] for each in alike}.items())
        yield replace(form, layouts=own, only=frozenset(alike)) if len(ways) > 1 else form, layout


def cut(batch: Arrays, form: Form, size: int, layout: Layout | None) -> Iterator[Arrays]:
    """Views with about `size` predictions each: runs of samples, or with a `layout` strips of one."""
    first = next(iter(batch.values()))
    if layout is None:
        for rows in _slices(len(first), first.size // size):
            yield {name: array if name.endswith(SHARED) else array[rows] for name, array in batch.items()}
        return
    class_axes = {"preds": layout.preds_axis, "target": layout.target_axis}
    if form.feed.weight == "full":
        # Weights have the shape of the labels, which is without the class axis of one-hot rows.
        class_axes["weight"] = layout.target_axis if batch["weight"].ndim == batch["target"].ndim else None
    if all(axis in (None, 1, batch[name].ndim - 1) for name, axis in class_axes.items()):
        batch = batch | {name: _in_one_line(batch[name], axis) for name, axis in class_axes.items()}
    axes, first = {n: _strip_axis(batch[n].shape, axis) for n, axis in class_axes.items()}, batch["preds"]
    for sample in _slices(len(first), len(first)):
        for strip in _slices(first.shape[axes["preds"]], first[0].size // size, odd=True):
            yield {n: _along(a[sample], axes[n], strip) if n in axes else a[sample] for n, a in batch.items()}


def _in_one_line(array: Array, class_axis: int | None) -> Array:
    """With the same rank, and each sample's positions along one axis."""
    shape = [size if axis in (0, class_axis) else 1 for axis, size in enumerate(array.shape)]
    shape[_strip_axis(array.shape, class_axis)] = -1
    return array.reshape(shape)


def _slices(length: int, parts: int, *, odd: bool = False) -> list[slice]:
    step = -(-length // max(parts, 1))
    if odd and step > 1024:
        # Planes that lie a multiple of 4 KiB apart evict each other from the cache.
        step += (16 - step) % 32
    return [slice(start, start + step) for start in range(0, length, step)]


def _strip_axis(shape: Dims, class_axis: int | None) -> int:
    return next(axis for axis in range(1, len(shape)) if axis != class_axis and shape[axis] > 1)


def _along(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)]
