"""What a detector is fed: the inputs beside its images, and made-up images for when there is no data."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.preprocessing import Feeder, Preprocessing, Size
from graphmetrics.model import Model, Port

# With these values a model leaves its boxes in the pixels of its input: DETR's, RT-DETR's and
# PaddleDetection's names.
MASK, _ONES, _SIZES = "pixel_mask", "scale_factor", ("orig_target_sizes", "im_shape")


def image_port(model: Model) -> Port:
    return max(model.inputs, key=lambda port: len(port.shape or ()))


def image_axes(port: Port) -> tuple[int, int]:
    """Those of the height and the width."""
    if (axis := (Feeder(port, Preprocessing()).layout or "").find("H")) < 0:
        raise ValueError(f"a detector takes images, and the model takes {port}")
    return axis, axis + 1


def side_inputs(model: Model) -> dict[str, Callable[[Array], Array]]:
    """How each input beside the images follows from them. Refuses one of another name."""
    images = image_port(model)
    others = [port for port in model.inputs if port != images]
    for port in (port for port in others if port.name not in (MASK, _ONES, *_SIZES)):
        raise ValueError(
            f"the detector {model.path} takes {port} beside its images, and nothing says what to feed it; "
            "export the model with that input fixed, or score its saved COCO results"
        )
    return {port.name: partial(_fill, port, image_axes(images)) for port in others}


def _fill(port: Port, axes: tuple[int, int], images: Array) -> Array:
    size = [images.shape[axis] for axis in axes]
    if port.name == MASK:
        declared = zip((port.shape or ())[-2:] or size, size, strict=True)
        return np.ones([len(images), *(n if isinstance(n, int) else own for n, own in declared)], port.dtype)
    if port.name == _SIZES[0] and size[0] != size[1]:
        raise ValueError(
            f"its input {port.name!r} may take the width first, as RT-DETR's does, or the height, as DETR's "
            "does; give it square images with --resize NxN"
        )
    return np.tile(np.array([1, 1] if port.name == _ONES else size, port.dtype), (len(images), 1))


def made_up_images(size: Size, channels: int) -> Iterator[Array]:
    """[1, H, W, C] from 0 to 255: rectangles of all sizes, on noise."""
    random = np.random.default_rng(0)
    for count in 3, 3, 3, 12, 60:
        image = random.uniform(0, 30, (1, *size, channels))
        for at in range(count):
            top, left = (random.uniform(0, 0.9, 2) * size).astype(int)
            height, width = (random.uniform(0.1, 0.4, 2) * size).astype(int)
            colour = random.uniform(0, 60, channels) + 190 * (np.arange(channels) == at % channels)
            image[0, top : top + height, left : left + width] = colour
        yield image.round()
