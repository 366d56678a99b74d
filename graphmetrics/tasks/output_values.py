"""What lies behind a model's output: its tensor of numbers, or the scores that an index was chosen from."""

from graphmetrics.model.file import Model, Port, Shape
from graphmetrics.model.origin import Origin, class_labels
from graphmetrics.model.probe import probe

_ULTRALYTICS_DETECTORS = ("detect", "segment", "pose", "obb")


def values_behind(model: Model, port: Port, origin: Origin, seen: tuple[int, ...] | None) -> Port:
    """The tensor of numbers behind an output, with as much of its shape as scoring needs."""
    task = model.metadata.get("task")
    if task in _ULTRALYTICS_DETECTORS and "names" in model.metadata:
        raise ValueError(
            f"this is an Ultralytics {task!r} model, which gives boxes, not one class per sample"
        )
    zipmap = next((node for node in origin.passed if node.op == "ZipMap"), None)
    if zipmap is not None and (labelled := class_labels(model, origin)):
        return Port(zipmap.inputs[0], "float32", (None, len(labelled[0])))
    if port.dtype is None and port.type != "untyped":
        raise ValueError(
            f"expected a tensor of scores or class indices, got {port.type}; choose another output"
        )
    settled = _is_settled(port.shape) or (origin.is_index and port.shape)
    # skl2onnx declares two columns where it picks one.
    if port.dtype is not None and settled and all(n.op != "ArrayFeatureExtractor" for n in origin.passed):
        # People free the batch of a model's inputs by hand, and leave the 1 on its outputs.
        free = all(given.shape and not isinstance(given.shape[0], int) for given in model.inputs)
        stale = free and port.shape is not None and port.shape[:1] == (1,)
        return Port(port.name, port.type, (None, *port.shape[1:])) if stale and port.shape else port
    if seen is not None and port.dtype is not None:
        return Port(port.name, port.type, (None, *seen[1:]))
    try:
        found = probe(model, port.name)
    except ValueError as error:
        raise ValueError(f"its shape is not declared, and {error}; export it with declared shapes") from None
    if found.dtype is None:
        raise ValueError("expected a tensor of scores or class indices; choose another output")
    return found


def _is_settled(shape: Shape | None) -> bool:
    """Whether the declared sizes are enough to find the classes, so that the model need not be run."""
    if shape is None:
        return False
    fixed = [isinstance(size, int) for size in shape[1:]]
    # Classes at one end and free spatial axes: [B, 21, h, w], [B, h, w, 21], [B, tokens, 9].
    return all(fixed) or (len(fixed) > 1 and sum(fixed) == 1 and (fixed[0] or fixed[-1]))


def lacks_batch(model: Model, shape: Shape) -> bool:
    """A scalar, or a vector of scores from a model that takes one sample."""
    batches = [port.shape[0] for port in model.inputs if port.shape]
    return not shape or (len(shape) == 1 and isinstance(shape[0], int) and shape[0] not in (1, *batches))


def require_indices(model: Model, origin: Origin, shape: Shape) -> None:
    if origin.op == "TopK" and origin.node is not None and len(shape) > 1:
        k = shape[origin.node.integer("axis", -1)] if not origin.passed else shape[-1]
        if k != 1 and not origin.selects:
            raise ValueError("it ranks several classes per sample; export the scores, or only the best class")
    table, labelled = model.constant(origin.tensor), class_labels(model, origin)
    labels = labelled[0] if labelled else [] if table is None else table.ravel().tolist()
    if labels != list(range(len(labels))):
        raise ValueError("it holds the classifier's own labels, not class indices; choose its probabilities")


def count_behind(model: Model, origin: Origin) -> int | None:
    """The number of scores that an index was chosen from."""
    if (table := model.constant(origin.tensor)) is not None:
        return table.size
    if origin.node is None or origin.op not in ("ArgMax", "ArgMin", "TopK"):
        return None
    source, axis = origin.node.inputs[0], origin.node.integer("axis", -1 if origin.op == "TopK" else 0)
    port = model.declared(source)
    if port is None or not port.shape or not isinstance(port.shape[axis], int):
        try:
            port = probe(model, source)
        except ValueError:
            return None
    count = port.shape[axis] if port.shape else None
    if count == 1:
        raise ValueError(f"{origin.op} over one channel is always 0; end the model with a Sigmoid instead")
    return count if isinstance(count, int) else None
