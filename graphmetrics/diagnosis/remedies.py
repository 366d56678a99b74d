"""Why a quantizer does harm, and the lattices that might do less."""

from collections.abc import Callable, Iterable

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.quantizers import OPEN, Lattice, Quantizer
from graphmetrics.diagnosis.simulation import FLOAT, HALF_LIMIT, Change, Distortion, errors_of

OVERFLOWS, _PLAIN = "it overflows float16", "plain rounding"
_USUAL_PEAK = 32  # times the mean magnitude


def cause(each: Quantizer, errors: Distortion) -> str:
    lattice, span, peak = each.lattice, errors.below + errors.above, max(errors.below, errors.above)
    if lattice is None and each.exits[0].op_type == "Cast":
        return OVERFLOWS if peak > HALF_LIMIT else _PLAIN
    if lattice is not None:
        (low, high), step = lattice.bounds, float(lattice.scale.max())
        coarse = errors.noise > errors.entries * step**2 / 2  # rounding alone gives a twelfth
        if coarse and errors.outside:
            return "the range clips"
        if lattice.is_plain and high - low > 8 * span > 0:
            return f"outliers widen the range, to {(high - low) / span:.0f} times what these values need"
        if coarse:
            unfolded = "the range lets through what a folded Relu or Clip took out"
            return "the scale does not fit the stored codes" if each.fold == OPEN else unfolded
        if not lattice.is_plain:
            return _PLAIN
        if each.exact is not None and each.axis is not None:
            finer = _for_weights(each, lattice.zero.dtype, each.axis)
            if errors_of(each.exact, finer.decode(finer.encode(each.exact))).noise < errors.noise / 3:
                return "channels need their own scales"
        peak = max(-low, high)
    if errors.faint > 0.4:
        return "unlike values share one scale"
    return (
        "outliers widen the range" if peak > _USUAL_PEAK * errors.magnitude / errors.entries > 0 else _PLAIN
    )


def _for_weights(each: Quantizer, dtype: np.dtype[np.generic], axis: int | None, most: int = 127) -> Lattice:
    assert each.exact is not None
    sizes, zero = np.abs(each.exact), np.zeros((), dtype)
    axis = None if axis is None else axis % sizes.ndim
    peaks = sizes.max(tuple(at for at in range(sizes.ndim) if at != axis))
    # The bias of a nearly dead channel must still fit 32 bits.
    scale = np.asarray(np.maximum(peaks, sizes.max() / 256 or 1) / most, np.float32)
    return Lattice(scale, np.full(scale.shape, 128 * (zero.dtype == np.uint8), dtype), axis or 0)


def _between(ends: Array, like: Array, *, symmetric: bool) -> Lattice:
    (low, high), (least, most) = ends, Lattice(like, like).limits or (0, 0)
    scale = (max(-low, high) / most if symmetric else (high - low) / (most - least)) or 1
    zero = 0 if symmetric else round(least - low / scale)
    return Lattice(np.array(scale, np.float32), np.array(zero, like.dtype))


def keeps_to_seven_bits(quantizers: Iterable[Quantizer]) -> bool:
    """As the weights of a model for processors without VNNI do."""
    weights = [
        (e.lattice, e.rounded)
        for e in quantizers
        if e.lattice and e.rounded is not None and e.axis is not None
    ]
    return all(np.abs(lattice.encode(values).astype(int)).max() <= 64 for lattice, values in weights)


def attempt(
    remedy: str, each: Quantizer, errors: Distortion, damage: Callable[[Change], float], *, narrow: bool
) -> tuple[float, Change] | None:
    """The remedy's best form for this quantizer, with the damage left; None if it has none."""

    def tried(lattice: Lattice) -> tuple[float, Change]:
        return damage(change := Change(remedy, lattice)), change

    lattice = each.lattice
    if remedy == "float":
        return 0, FLOAT
    if lattice is None or lattice.limits is None or (remedy == "int16" and lattice.zero.itemsize > 1):
        return None
    if each.kind == "weight":
        if remedy == "int16":
            return tried(_for_weights(each, np.dtype(np.int16), each.axis, 32767))
        fits = lattice.zero.dtype.name in ("int8", "uint8")
        return (
            tried(_for_weights(each, lattice.zero.dtype, each.axis, 64 if narrow else 127)) if fits else None
        )
    if not lattice.is_plain or not np.isfinite(errors.below + errors.above):
        return None
    symmetric = lattice.limits[0] < 0 and not lattice.zero.any()
    seen = np.array([-errors.below, errors.above])
    if remedy == "int16":  # with room for samples that reach further
        room = np.clip(np.abs(lattice.bounds), 2 * np.abs(seen), 16 * np.abs(seen)) * (-1, 1)
        wide = np.zeros((), np.int16 if lattice.limits[0] else np.uint16)
        return tried(_between(room.clip(*each.fold), wide, symmetric=symmetric))

    def within(ends: Array) -> tuple[float, Change]:
        return tried(_between(ends.clip(*each.fold), lattice.zero, symmetric=symmetric))

    usual, ends = _USUAL_PEAK * errors.magnitude / errors.entries, 1.1 * seen
    best = within(ends)
    if np.abs(seen).max() > 2 * usual and (found := within(seen.clip(-usual, usual)))[0] < best[0]:
        best, ends = found, seen.clip(-usual, usual)
    for factors in [(0.5, 0.5)] if symmetric else [(0.4, 1), (1, 0.6)]:
        while (
            np.ptp(ends * factors) < 0.9 * np.ptp(ends)
            and (found := within(ends * factors))[0] < 0.9 * best[0]
        ):
            best, ends = found, ends * factors
    return best
