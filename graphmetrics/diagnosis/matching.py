"""Finds the candidate's tensors in the baseline. Tools rename them, so values decide and names break ties."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import NodeProto

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.network import OURS, Network, attributes
from graphmetrics.diagnosis.quantizers import OPEN, Bounds, Lattice, Quantizer
from graphmetrics.runtime.session import CPU_PROVIDER, ort

_PICKS = np.random.default_rng(0).random(1024)
_ALIKE = 0.05  # a relative squared error, above that of 4 bits
_DECORATIONS = re.compile(f"^{OURS}|(_quantized|_QuantizeLinear_Input|_Q4|_Q8|/exact|/wide)+$")
_CLIPS = ("Relu", "Clip")
SMALL = 16  # a constant with fewer entries says little about whose it is


def _picked(values: Array, batch: int = 1) -> Array:
    """Some entries of the first sample."""
    return np.asarray(values.flat[(_PICKS * (values.size // batch)).astype(np.intp)], np.float64)


def _distance(values: Array, others: Array) -> Array:
    with np.errstate(all="ignore"):
        distance = np.square(others - values).sum(-1) / (np.square(values).sum() + 1e-30)
    return np.asarray(np.nan_to_num(distance, nan=np.inf))


def _find(
    values: Array, name: str, lattice: Lattice | None, pool: Mapping[str, Array]
) -> tuple[float, str, Array]:
    """The constant that rounds most nearly to `values`, and how nearly."""
    seen, best = _picked(values), (np.inf, np.inf, "", values)
    scale, zero = map(_picked, lattice.spread(values.shape)) if lattice else (seen, seen)
    for key, stored in pool.items():
        for other in (stored, stored.T) if stored.ndim == 2 else (stored,):
            if other.size != values.size or other.squeeze().shape != values.squeeze().shape:
                continue
            own, named = _picked(other), key == _DECORATIONS.sub("", name)
            if lattice and lattice.limits:
                codes = np.clip(np.rint(own / scale) + zero, *lattice.limits)
                distance = _distance(seen, (codes - zero) * scale)
            else:
                distance = _distance(seen, own.clip(seen.min(), seen.max()))
            if own.any() and (named or values.size >= SMALL):  # its scale may have been changed alone
                distance = min(distance, _distance(seen, own * (own @ seen) / (own @ own)) + _ALIKE / 2)
            elif not seen.any() and _distance(own, seen) and not (lattice and values.ndim < 2):
                continue
            rank = float(distance), -1.0 if named else float(_distance(seen, own))
            best = (*rank, key, other) if rank < best[:2] else best
    return best[0], best[2], best[3].reshape(values.shape)


def _floats(network: Network) -> dict[str, Array]:
    return {name: each for name, each in network.constants.items() if each.dtype.kind == "f" and each.size}


def _fused(path: Path) -> dict[str, Array]:
    """The constants once batch norms and the like are folded in, as quantizers do first."""
    with tempfile.TemporaryDirectory(prefix="graphmetrics-") as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "fused.onnx")), 4
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "data")
        ort.InferenceSession(str(path), options, providers=[CPU_PROVIDER])
        return _floats(Network.read(Path(options.optimized_model_filepath)))


def match_weights(
    baseline: Network, path: Path, candidate: Network, quantizers: Sequence[Quantizer]
) -> float:
    """Gives weights their `exact` values and names. Returns the share of the candidate's that was found."""
    own, readers = _floats(baseline), baseline.readers()
    sought = [one for each in quantizers if each.kind == "weight" for one in (each, *each.biases)]
    taken = {name for each in sought for name in (each.codes, *(each.enter.input if each.enter else ()))}
    taken |= {name for node in candidate.nodes if "uantizeLinear" in node.op_type for name in node.input}
    plain = {name: x for name, x in _floats(candidate).items() if name not in taken and x.ndim > 1}
    sought += [Quantizer(name, None, [], None, x) for name, x in plain.items() if x.size >= SMALL]

    def search(pool: Mapping[str, Array]) -> list[tuple[float, str, Array]]:
        return [_find(e.rounded, e.codes, e.lattice, pool) for e in sought if e.rounded is not None]

    found = search(own)
    if any(distance > 1e-4 for distance, *_ in found):
        found = [
            min(both, key=lambda each: each[0]) for both in zip(found, search(_fused(path)), strict=True)
        ]
    for each, (distance, name, values) in zip(sought, found, strict=True):
        if distance < _ALIKE:
            each.exact = np.asarray(values, np.float32, order="C") if each.exact is None else each.exact
            # A fused constant's name holds that of the one it was made from.
            each.tensor = (
                name if name in readers else max((k for k in own if k in name), key=len, default=name)
            )
            each.nodes = readers[each.tensor][:]
    for bias in (bias for each in quantizers for bias in each.biases if bias.exact is None):
        bias.exact = bias.rounded
    large = [e for e in sought if e.rounded is not None and e.rounded.ndim > 1 and e.rounded.size >= SMALL]
    return sum(bool(each.tensor) for each in large) / len(large) if large else 1


def match_activations(
    baseline: Network,
    tensors: Mapping[str, Array],
    candidate: Network,
    activations: Sequence[Quantizer],
    run: Callable[[], Mapping[Quantizer, Array]],
    batches: Sequence[int],
) -> dict[Quantizer, int]:
    """Gives activations their names and folds, from one call's values in both models. Returns their ranks."""
    readers, producers = baseline.readers(), baseline.producers()
    after, before = candidate.readers(), candidate.producers()
    names: dict[int, list[str]] = defaultdict(list)
    for name in (name for name in tensors if tensors[name].size):  # an empty cache has no entries
        names[tensors[name].size // batches[0]].append(name)
    picks = {
        size: np.stack([_picked(tensors[name], batches[0]) for name in each]) for size, each in names.items()
    }

    def identify(each: Quantizer, values: Array) -> None:
        source, size = each.enter.input[0] if each.enter else "", values.size // batches[1]
        hint, maker = _DECORATIONS.sub("", source), before.get(source, NodeProto()).op_type
        distances = _distance(_picked(values, batches[1]), picks[size]) if size in picks else np.ones(1)
        close = [
            n
            for n, d in zip(names[size], distances, strict=False)
            if d <= min(2 * distances.min() + 1e-9, _ALIKE)
        ]
        close.sort(key=lambda name: (name != hint, producers.get(name, NodeProto()).op_type != maker))
        each.tensor = name = next(iter(close), hint if hint in tensors else "")
        if not name:
            return
        first, clip = producers.get(name), None
        if not _clips(node for end in each.exits for node in after[end.output[0]]):
            if len(readers[name]) == 1 and _clips(readers[name]) and name not in baseline.outputs:
                clip = readers[name][0]
            elif first and first.op_type in _CLIPS and maker not in _CLIPS:
                first, clip = producers.get(first.input[0]), first
        each.tensor, each.fold = (clip.output[0], _bounds(clip, baseline)) if clip else (name, OPEN)
        makers = [first, clip]
        if first and first.op_type not in (maker, *_CLIPS):  # as a batch norm that went into a convolution
            makers.insert(0, producers.get(first.input[0]) if first.input else None)
        each.nodes = [*filter(None, makers), *readers[each.tensor]]

    for each in activations:  # a first guess, which spares most of the rounds
        each.fold = (0, np.inf) if each.lattice and each.lattice.bounds[0] == 0 else OPEN
    for _ in range(len(activations) + 1):  # what follows a wrong fold has wrong values
        folds, found = [each.fold for each in activations], run()
        for each, values in found.items():
            identify(each, values)
        if folds == [each.fold for each in activations]:
            break
    return {each: values.ndim for each, values in found.items()}


def _clips(nodes: Iterable[NodeProto]) -> bool:
    return any(node.op_type in _CLIPS for node in nodes)


def _bounds(node: NodeProto, network: Network) -> Bounds:
    if node.op_type == "Relu":
        return 0, np.inf
    given = attributes(node) | {
        end: network.constants[name].item()
        for end, name in zip(("min", "max"), node.input[1:], strict=False)
        if name in network.constants
    }
    return given.get("min", -np.inf), given.get("max", np.inf)
