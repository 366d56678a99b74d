"""Runs a model on made-up inputs, to learn the shapes that its file does not declare."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.model.file import Model, Port, Shape
from graphmetrics.runtime.session import CPU, open_session

Feed = dict[str, NDArray[Any]]

# (batch, every other free size). Two that differ in both tell which sizes of an output are free. Multiples
# of 32 pass through strided networks; the later ones suit models that only declare their sizes free.
_SIZES = ((2, 64), (3, 96), (1, 224), (1, 256), (1, 1))


def open_model(model: Model, exposed: Sequence[str] = ()) -> Any:
    """A session on the CPU that gives the `exposed` tensors as outputs, beside the model's own."""
    source: Path | bytes = model.path
    folder = None
    if inner := [name for name in exposed if all(port.name != name for port in model.outputs)]:
        whole = model.with_weights()
        for name in inner:
            whole.graph.output.add(name=name)
        source, folder = whole.SerializeToString(), model.path.absolute().parent
        del whole  # before onnxruntime makes its own copy of the weights
    try:
        return open_session(source, CPU, folder=folder)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ValueError(f"onnxruntime cannot load it: {error}") from None


def sample_runs(inputs: Sequence[Port], session: Any, outputs: list[str]) -> Iterator[tuple[Feed, list[Any]]]:
    """Seeded inputs of several sizes with their outputs. Sizes that the model refuses are passed over."""
    random = np.random.default_rng(0)
    for batch, size in _SIZES:
        feed = {port.name: _sample(port, batch, size, random) for port in inputs}
        try:
            results = session.run(outputs, feed)
        except Exception:  # the next size may suit it
            continue
        yield feed, results


def probe(model: Model, tensor: str) -> Port:
    """The type and shape of any tensor of the graph. A size is free if it follows the inputs' sizes."""
    runs = sample_runs(model.inputs, open_model(model, [tensor]), [tensor])
    seen = [np.asarray(value) for _, (value,) in islice(runs, 2)]
    if not seen:
        raise ValueError("the model did not run on sample inputs")
    first, last = seen[0].shape, seen[-1].shape
    if len(first) != len(last):
        first = last
    shape: Shape = tuple(a if a == b else None for a, b in zip(first, last, strict=True))
    if len(seen) == 1 and shape and not all(isinstance(p.shape[0], int) for p in model.inputs if p.shape):
        shape = (None, *shape[1:])
    return Port(tensor, seen[-1].dtype.name, shape)


def _sample(port: Port, batch: int, size: int, random: np.random.Generator) -> NDArray[Any]:
    declared = (None, None) if port.shape is None else port.shape
    free = [batch] + [size] * len(declared)
    if len(declared) == 4 and declared[3] not in (1, 3, 4):
        free[1] = 3
    shape = [given if isinstance(given, int) else free[axis] for axis, given in enumerate(declared)]
    if port.dtype is None:
        return np.full(shape, "a", object)
    if port.dtype.kind == "f":
        return np.asarray(random.random(shape), port.dtype)
    # Bytes are pixels. Wider integers are token ids, masks or segment ids: 0 and 1 suit them all.
    return np.asarray(random.integers(0, 128 if port.dtype.name.endswith("int8") else 2, shape), port.dtype)
