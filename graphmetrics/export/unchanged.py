"""The proof that attaching left a model's outputs alone: both files run on sample inputs, bit against bit."""

from itertools import islice
from typing import Any

import numpy as np

from graphmetrics.model import Model
from graphmetrics.model.origin import trace
from graphmetrics.model.probe import Feed, open_model, sample_runs
from graphmetrics.tasks import Head

_RUNS = 3


class ChangedError(ValueError):
    """The attached model does not give what the original does."""


class UncheckedError(ValueError):
    """The original model does not run here, so there is nothing to compare with."""


def require_same_bits(original: Model, attached: Model, head: Head | None, *, converted: bool) -> None:
    """`head` is the output that `target` is shaped by, if there is one."""
    outputs = [port.name for port in original.outputs]
    _compare(original, attached, head, outputs, [])
    # An index or a mask seldom shows a change in the scores behind it, until real data comes close to a tie.
    origins = [trace(original, name) for name in outputs]
    hidden = [o.node.inputs[0] for o in origins if o.node is not None and (o.is_index or o.decides)]
    hidden += [name for node in original.nodes("NonMaxSuppression") for name in node.inputs[:2]]
    hidden = [name for name in dict.fromkeys(hidden) if original.source(name) and name not in outputs]
    if converted and hidden:
        _compare(original, attached, head, outputs, hidden)


def _compare(
    original: Model, attached: Model, head: Head | None, outputs: list[str], hidden: list[str]
) -> None:
    names = outputs + hidden
    # The attached model's declarations, as a batch size may have been fixed there.
    ports = [port for port in attached.inputs if any(port.name == own.name for own in original.inputs)]
    try:
        runs = list(islice(sample_runs(ports, open_model(original, hidden), names), _RUNS))
    except ValueError as error:
        raise UncheckedError(str(error)) from None
    if not runs:
        raise UncheckedError("it did not run on sample inputs")
    feeds = [
        _blank_inputs(attached, head, feed | dict(zip(names, got, strict=True))) | feed for feed, got in runs
    ]
    try:
        session = open_model(attached, hidden)
        results = [session.run(names, feed) for feed in feeds]
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ChangedError(f"the joined model does not run: {error}") from None
    for (_, expected), got in zip(runs, results, strict=True):
        for name, before, after in zip(names, expected, got, strict=True):
            if _bits(before) != _bits(after):
                raise ChangedError(f"the model's {name!r} would change" + " on conversion" * bool(hidden))


def _blank_inputs(attached: Model, head: Head | None, seen: Feed) -> Feed:
    """Zeros for the target, the weight and the state. `seen` has the model's inputs, and then its outputs."""
    with_classes = head.preds(seen[head.output]).shape if head else next(iter(seen.values())).shape[:1]
    without = tuple(size for axis, size in enumerate(with_classes) if not head or axis != head.class_axis)
    feed = {}
    for port in attached.inputs:
        if port.shape is not None and port.dtype is not None:
            like = with_classes if len(port.shape) == len(with_classes) else without
            sizes = zip(port.shape, (*like, *[1] * len(port.shape)), strict=False)
            feed[port.name] = np.zeros([own if isinstance(own, int) else n for own, n in sizes], port.dtype)
    return feed


def _bits(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tolist() if value.dtype == object else value.tobytes()
    # Sequences and maps. The repr of a float tells every two apart.
    return [_bits(item) for item in value] if isinstance(value, list) else repr(value)
