"""Decodes images with Pillow, which is imported on the first one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
ORIENTATION = "graphmetrics.orientation"  # in an image's `info`: the EXIF tag that it was turned by

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
# Suffixes of formats that are not read are here too, so that such a file is an error and is not passed over.
IMAGE_SUFFIX = r"\.(jpe?g|jpe|jfif|png|bmp|tiff?|webp|gif|p[pgbn]m|hei[cf]|avif|jp2|jxl|dcm)"
_SUFFIX = re.compile(IMAGE_SUFFIX, re.IGNORECASE)
_EXIF_ORIENTATION, _TIFF_BITS, _TIFF_PAGE_KIND = 0x0112, 258, 254


def is_image_name(name: str) -> bool:
    return bool(_SUFFIX.fullmatch(name[name.rfind(".") :]))


class Decoded(NamedTuple):
    """Pillow stretches the values of some files to its own range, and turns some over."""

    image: "Image"
    largest: int | None  # that the file can store, where that is not the largest of the image's mode
    inverted: bool  # the file stores white as 0

    def stored(self) -> np.ndarray[Any, Any]:
        values = np.asarray(self.image)
        if self.largest is None:
            return values
        full = 255 if values.dtype == np.uint8 else 65535
        return np.asarray(np.rint(values * (self.largest / full)), values.dtype)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """A ValueError in the block gains the file's name."""
    from PIL import Image, UnidentifiedImageError

    too_large = f"it has over {MAX_PIXELS:,} pixels, the limit; scale it down or cut it into tiles"
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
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


@contextmanager
def decoding(path: Path) -> Iterator[Decoded]:
    """The image, turned upright by its EXIF tag. A ValueError in the block gains the file's name."""
    from PIL import ImageOps

    with _opened(path) as image:
        _require_one_page(image)
        depth = _depth(image)
        orientation = image.getexif().get(_EXIF_ORIENTATION)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        image.info[ORIENTATION] = orientation if orientation in range(2, 9) else 1
        yield Decoded(image, *depth)


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width that `decoding` gives, from the file's header where that tells."""
    with _opened(path) as image:
        # To look for a PNG's tag past its header would decode it.
        if (image.format == "PNG" and "exif" not in image.info) or (
            image.getexif().get(_EXIF_ORIENTATION) not in range(5, 9)
        ):
            return image.height, image.width
        if image.format != "TIFF":  # whose size some versions of Pillow turn
            return image.width, image.height
    return read_image(path).size[::-1]


def _require_one_page(image: Any) -> None:
    """Further pages that are marked as smaller copies of the first do no harm."""
    if image.format == "TIFF" and image.is_animated:
        for page in range(1, image.n_frames):
            image.seek(page)
            if not image.tag_v2.get(_TIFF_PAGE_KIND, 0) & 1:
                raise ValueError("it is a TIFF of several pages; save each as a file, or give them as arrays")
        image.seek(0)


def _depth(image: Any) -> tuple[int | None, bool]:
    """`Decoded`'s last two fields, from the decoder's arguments, which are there until the image loads."""
    decoder, _, _, arguments = image.tile[0] if image.tile else ("", 0, 0, "")
    packing, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
    form = str(packing).partition(";")[2]
    largest, ppm_largest = None, rest[-1] if decoder.startswith("ppm") and rest and image.mode != "1" else 255
    if ppm_largest not in (255, 65535):
        largest = ppm_largest
    elif image.mode == "L" and form[:1] in ("2", "4"):
        largest = 2 ** int(form[0]) - 1
    bits = np.max(image.tag_v2.get(_TIFF_BITS, 8)) if image.format == "TIFF" else 8
    deep = bits > 8 or (image.format == "PNG" and "16" in form) or ppm_largest > 255
    if deep and len(image.getbands()) > 1:
        raise ValueError(
            f"it is a {image.format} with 16 bits in each of several channels, which would be cut to 8; "
            "give its values as arrays, or save it with 8 bits if the model takes those"
        )
    return largest, image.format == "TIFF" and "I" in form


def read_image(path: Path) -> "Image":
    """Up to 8 bits, white is 255. Deeper images keep the values that they store."""
    from PIL.Image import fromarray

    with decoding(path) as decoded:
        return fromarray(decoded.stored()) if (decoded.largest or 0) > 255 else decoded.image
