"""Decodes images and masks with Pillow, which is imported on the first one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphmetrics.data.columns import Array

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
# Suffixes of formats that are not read are here too, so that such a file is an error and is not passed over.
_SUFFIX = re.compile(r"(?i)\.(jpe?g|jpe|jfif|png|bmp|tiff?|webp|gif|p[pgbn]m|hei[cf]|avif|jp2|jxl|dcm)")


def is_image_name(name: str) -> bool:
    return bool(_SUFFIX.fullmatch(name[name.rfind(".") :]))


@contextmanager
def _decoding(path: Path) -> Iterator["Image"]:
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = f"it has over {MAX_PIXELS:,} pixels, the limit; scale it down or cut it into tiles"
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"cannot read {path}: {too_large}") from None
    except UnidentifiedImageError:
        raise ValueError(
            f"cannot read {path}: it is none of {', '.join(_FORMATS)}; replace or remove it"
        ) from None
    except (OSError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {path}: {cause}; replace or remove it") from None
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def read_image(path: Path) -> "Image":
    """The image, turned upright by its EXIF tag."""
    with _decoding(path) as image:
        return image


def read_mask(path: Path) -> Array:
    """The ids [H, W] of a grey or palette image. A palette's colours play no part."""
    with _decoding(path) as image:
        if image.format == "JPEG":
            raise ValueError("it is a JPEG, whose compression alters ids; save masks as PNG")
        ids = np.asarray(image)
        if ids.ndim == 3:
            colours = ids[..., : 3 if ids.shape[2] > 2 else 1]
            if (colours != colours[..., :1]).any():
                raise ValueError("it holds colours, not class ids; save masks as grey or palette PNG")
            ids = ids[..., 0]
        return ids.astype(np.uint8) if ids.dtype == bool else ids
