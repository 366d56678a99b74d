"""Which axis of an output holds the classes, judged by its shape."""

from graphmetrics.model.file import Model, Shape


def is_settled(shape: Shape | None) -> bool:
    """Whether the declared sizes are enough to find the classes, so that the model need not be run."""
    if shape is None:
        return False
    fixed = [isinstance(size, int) for size in shape[1:]]
    if all(fixed):
        return True
    # Classes at one end and free spatial axes: [B, 21, h, w], [B, h, w, 21], [B, tokens, 9].
    return len(fixed) > 1 and sum(fixed) == 1 and (fixed[0] or fixed[-1])


def find_class_axis(model: Model, shape: Shape, names: int | None) -> tuple[int | None, str]:
    """The axis, or None for one score per position, and the reason. `names` counts the known class names."""
    last = len(shape) - 1
    if last < 1:
        return None, "one score per sample"
    if last == 1:
        if isinstance(shape[1], int):
            return 1, "the only axis beside the batch"
        return None, "axis 1 follows the input's size, so there is one score per position"
    first_size, last_size = shape[1], shape[last]
    grids = _grids(model)
    if last == 2 and 1 not in shape[1:] and (shape[1:] in grids or _scaled(shape[1:], grids)):
        return None, "it has the input's height and width, or their proportions, and no other axis"
    if not isinstance(first_size, int):
        if isinstance(last_size, int):
            return last, "channels-last: axis 1 is free and the last is fixed"
        return None, "its axes follow the input's size, so there is one score per position"
    if not isinstance(last_size, int):
        return 1, "channels-first: axis 1 is fixed and the last is free"

    middle = [size for size in shape[2:last] if isinstance(size, int)]
    # Each test gives (favours axis 1, favours the last axis); the first that tells them apart decides.
    tests = [
        (first_size == names, last_size == names, "its size is the number of class names"),
        (shape[2:] in grids, shape[1:last] in grids, "the other axes are the input's"),
        (set(shape[2:]) == {1}, set(shape[1:last]) == {1}, "the other axes have size 1"),
        (first_size == 1, last_size == 1, "it has one channel"),
        (_scaled(shape[2:], grids), _scaled(shape[1:last], grids), "the other axes are the input's, scaled"),
        (middle[-1:] == [last_size], middle[:1] == [first_size], "the other axes are square"),
        (False, last_size < min([first_size, *middle]), "it is the shortest axis"),
    ]
    for for_first, for_last, reason in tests:
        if for_first != for_last:
            return (1, f"channels-first: {reason}") if for_first else (last, f"channels-last: {reason}")
    return 1, "channels-first is the default"


def _grids(model: Model) -> list[Shape]:
    """The inputs' spatial sizes: [H, W] of an image, [T] of a sequence."""
    grids: list[Shape] = []
    for shape in (port.shape for port in model.inputs if port.shape and len(port.shape) > 1):
        first, last = shape[1], shape[-1]
        if len(shape) == 2:
            grids.append(shape[1:])
        elif isinstance(last, int) and (not isinstance(first, int) or last < first):
            grids.append(shape[1:-1])
        else:
            grids.append(shape[2:])
    return grids


def _scaled(sizes: Shape, grids: list[Shape]) -> bool:
    """Whether `sizes` is one of the grids with all its axes scaled alike."""
    for grid in grids:
        if len(grid) == len(sizes) > 1:
            pairs = zip(grid, sizes, strict=True)
            ratios = {a / b if isinstance(a, int) and isinstance(b, int) else None for a, b in pairs}
            if len(ratios) == 1 and None not in ratios:
                return True
    return False
