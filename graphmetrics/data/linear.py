"""OpenCV's INTER_LINEAR: each pixel from its four neighbours, however far the image shrinks."""

import numpy as np

from graphmetrics.data.columns import Array

_ONE = 1 << 11  # OpenCV weighs bytes in fixed point


def neighbours(centres: Array, length: int) -> tuple[Array, Array, Array]:
    """For points on an axis whose pixels end at 1, 2, ...: the pixel on each side, and the second's share."""
    position = np.clip(centres - 0.5, 0, length - 1)
    low = position.astype(np.int64)
    return low, np.minimum(low + 1, length - 1), (position - low).astype(np.float32)


def resize_linear(pixels: Array, height: int, width: int) -> Array:
    """[H, W] or [H, W, C], uint8 or float32."""
    (top, bottom, down), (left, right, across) = (
        neighbours((np.arange(size) + 0.5) * (length / size), length)
        for size, length in zip((height, width), pixels.shape, strict=False)
    )
    channels = pixels[0, 0].size
    left, right = ((each[:, None] * channels + np.arange(channels)).ravel() for each in (left, right))
    weights = [1 - down[:, None], down[:, None], *(w.repeat(channels) for w in (1 - across, across))]
    if pixels.dtype == np.uint8:
        weights = [np.rint(each * _ONE).astype(np.int32) for each in weights]
    rows = pixels.reshape(len(pixels), -1)
    upper, lower = (
        part.take(left, 1) * weights[2] + part.take(right, 1) * weights[3]
        for part in (rows[top], rows[bottom])
    )
    if pixels.dtype == np.uint8:
        mixed = ((weights[0] * (upper >> 4) >> 16) + (weights[1] * (lower >> 4) >> 16) + 2) >> 2
    else:
        mixed = weights[0] * upper + weights[1] * lower
    resized: Array = mixed.astype(pixels.dtype).reshape(height, width, *pixels.shape[2:])
    return resized
