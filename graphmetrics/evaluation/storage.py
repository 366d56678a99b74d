"""How another runtime laid out a tensor, told by the model's own values for the same sample."""

from pathlib import Path

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.model import format_shape

MODELS, LAST, FIRST = "the model's", "channels last", "channels first"
_SHIFTS = {MODELS: 0, LAST: 1, FIRST: -1}

_CLEARLY = 0.7  # the best reading's distance from the model's values, at most, as a share of the next one's
_FEWEST = 8  # values, below which a correlation shows nothing


def _sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(n for n in shape if n != 1)


def stored(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    """A file's sizes in that layout, less the ones."""
    sizes, shift = _sizes(shape), _SHIFTS[layout]
    return sizes[shift:] + sizes[:shift]


def fitting(values: Array, shape: tuple[int, ...]) -> list[str]:
    """The layouts of an output of that shape that a file may be in. A flat file shows none."""
    found, rank = _sizes(values.shape), len(_sizes(shape))
    layouts = [*_SHIFTS][: max(rank, 1)]
    if len(found) > 1:
        return [each for each in layouts if found == stored(shape, each)]
    is_plane = rank == 2 and len(shape) > 3  # a map of one channel
    return [] if values.size != np.prod(shape) else [MODELS] if is_plane else layouts


def arranged(values: Array, shape: tuple[int, ...], layout: str) -> Array:
    values = values.reshape(stored(shape, layout))
    return values.transpose(np.roll(np.arange(values.ndim), _SHIFTS[layout])).reshape(shape)


def _correlation(values: Array, own: Array) -> float:
    with np.errstate(all="ignore"):
        both = np.nan_to_num(np.array([values.ravel(), own.ravel()], float), posinf=0, neginf=0)
        return float(np.nan_to_num(np.corrcoef(both)[0, 1]))


def settle(path: Path, values: Array, own: Array, layouts: list[str]) -> str:
    """The layout in which the file is clearly nearest to `own`."""
    apart = {each: 1 - _correlation(arranged(values, own.shape, each), own) for each in layouts}
    best, second, *_ = sorted(layouts, key=apart.__getitem__)
    if apart[best] + 1e-9 < _CLEARLY * apart[second]:
        return best
    ways = " or ".join(f"--shape {','.join(map(str, stored(own.shape, each)))} ({each})" for each in layouts)
    raise ValueError(
        f"{path} does not show its layout, and in none is it clearly nearest to the model's own "
        f"{format_shape(own.shape)}; check the preprocessing, choose with {ways}, or save it as .npy"
    )


def require_dtype(path: Path, values: Array, own: Array, layouts: list[str]) -> None:
    """A raw file's size fits every type of one width."""
    if values.dtype.kind == "f" and 0 < abs(values).max(initial=0) < np.finfo(np.float32).tiny:
        raise ValueError(f"{path} seems to hold integers, not {values.dtype}; pass --dtype, such as int32")
    if values.dtype.kind in "iu" and values.size >= _FEWEST and layouts:
        other = values.view(f"{'u' if values.dtype.kind == 'i' else 'i'}{values.itemsize}")
        given, turned = (
            max(_correlation(arranged(each, own.shape, layout), own) for layout in layouts)
            for each in (values, other)
        )
        if given < 0.5 and turned > 0.95:
            raise ValueError(
                f"{path} follows the model's own output as {other.dtype}, and not as {values.dtype}; "
                f"pass --dtype {other.dtype}, or save it as .npy"
            )
