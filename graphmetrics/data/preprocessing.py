"""From an image or an array to a model's input: resize, crop, order the channels, then normalise."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.images import MAX_PIXELS, ORIENTATION
from graphmetrics.data.linear import resize_linear
from graphmetrics.model import Port, format_shape

if TYPE_CHECKING:
    from PIL.Image import Image

INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos", "box", "linear")

PAD_PLACES = ("centre", "top-left")

Size = tuple[int, int]  # height, width


class Frame(NamedTuple):
    """The part of an image that the model saw."""

    source: Size
    # Top, left, bottom and right, as shares of the source.
    window: tuple[float, float, float, float] = (0, 0, 1, 1)
    orientation: int = 1  # the EXIF tag that the image was turned by
    size: Size | None = None  # of the model's input, where that is not the source's

    def fits(self, size: tuple[int, ...]) -> bool:
        """Whether a mask of that size has the image's proportions."""
        height, width = self.source
        return abs(size[0] * width - size[1] * height) <= height + width


def parse_numbers(name: str, value: Any) -> tuple[float, ...]:
    """One number or several, from numbers or from text such as "1/255" and "0.485,0.456,0.406"."""
    parts = re.split(r"[,\s]+", value.strip("[]() ")) if isinstance(value, str) else np.ravel(value).tolist()
    try:
        fractions = [str(part).partition("/") for part in parts]
        numbers = tuple(float(top) / float(bottom or 1) for top, _, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        numbers = ()
    takes_zero = name in ("mean", "dequantize", "pad")
    if not numbers or not np.isfinite(numbers).all() or (0 in numbers and not takes_zero):
        kind = "numbers" if takes_zero else "numbers other than 0"
        raise ValueError(
            f"expected {kind} for {name}, such as 0.5, 1/255 or 0.485,0.456,0.406; got {value!r}"
        )
    return numbers


def parse_scale(value: Any) -> tuple[float, float]:
    """A quantized tensor's scale and zero point, which is 0 if it is left out."""
    scale, *rest = parse_numbers("dequantize", value)
    if len(rest) > 1 or scale <= 0:
        raise ValueError(
            f"expected a scale above 0 and a zero point to dequantize, such as 1/255,0; got {value!r}"
        )
    return scale, sum(rest)


def parse_size(name: str, value: Any) -> tuple[int, ...]:
    parts = (
        re.split(r"[x,\s]+", value.lower().strip()) if isinstance(value, str) else np.ravel(value).tolist()
    )
    size = tuple(int(part) if str(part).isdecimal() else 0 for part in parts)
    if len(size) not in (1, 2) or min(size) < 1 or size[0] * size[-1] > MAX_PIXELS:
        raise ValueError(f"expected a size for {name}, such as 256 or 480x640 (height first); got {value!r}")
    return size


@dataclass(frozen=True)
class Preprocessing:
    """What the user or a file asks for. Pixels become (pixel * scale - mean) / std."""

    resize: tuple[int, ...] | None = None  # the shorter side, or height and width
    crop: tuple[int, ...] | None = None
    letterbox: bool = False
    interpolation: str = "bilinear"
    color: str = "rgb"
    scale: tuple[float, ...] = (1.0,)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    pad: float = 0  # the pixels' value in a letterbox's margins
    pad_at: str = "centre"  # where the image lies in the letterbox
    longest: int | None = None  # a limit on the longer side, where `resize` gives the shorter
    library: str = "torchvision"  # whose rounding of sizes and margins to follow
    standardize: bool = False  # last, each sample gets a mean of 0 and a variance of 1, as for wav2vec 2.0

    @property
    def normalises(self) -> bool:
        return any(value != 1 for value in self.scale + self.std) or any(self.mean)


@dataclass(frozen=True)
class Feeder:
    """Makes the values of one model input, whose size, layout and dtype it takes from the model."""

    port: Port
    steps: Preprocessing

    @cached_property
    def layout(self) -> str | None:
        """NCHW, NHWC or NHW; None if the input is not shaped as images are."""
        shape = self.port.shape or ()
        if len(shape) != 4:
            return "NHW" if len(shape) == 3 else None
        last = shape[3] in (1, 3, 4) and (shape[1] not in (1, 3, 4) or (shape[1] == shape[2] != shape[3]))
        return "NHWC" if last else "NCHW"

    def _declared(self, axis: str) -> int | None:
        if self.layout is None or self.port.shape is None or axis not in self.layout:
            return 1 if axis == "C" else None
        size = self.port.shape[self.layout.index(axis)]
        return size if isinstance(size, int) else None

    @property
    def channels(self) -> int:
        return self._declared("C") or 3

    @cached_property
    def size(self) -> Size | None:
        """The height and width that every image ends at; None where each keeps its own."""
        height, width = self._declared("H"), self._declared("W")
        crop, resize = self.steps.crop, self.steps.resize
        asked = (
            (crop[0], crop[-1]) if crop else (resize[0], resize[1]) if resize and len(resize) == 2 else None
        )
        if not (height and width):
            return (resize[0], resize[-1]) if resize and self.steps.letterbox else asked
        if crop and asked != (height, width):
            raise ValueError(f"a crop of {crop[0]}x{crop[-1]} does not fit the model's input {self.port}")
        return height, width

    def _resized(self, height: int, width: int) -> Size:
        resize = self.steps.resize
        if self.steps.letterbox and self.size:
            factor = min(self.size[0] / height, self.size[1] / width)
            if self.steps.library == "luxonis-train":  # its two margins are equal
                rows, columns = (
                    n - (n - int(own * factor)) // 2 * 2
                    for n, own in zip(self.size, (height, width), strict=True)
                )
                return max(1, rows), max(1, columns)
            whole = math.floor if self.steps.library == "yolox" else round
            return max(1, whole(height * factor)), max(1, whole(width * factor))
        if (fixed := self._declared("H")) and not self.size and resize in (None, (fixed,)):
            return fixed, math.ceil(width * fixed / height)  # as for a line of text
        if resize is None:
            return (height, width) if self.steps.crop or not self.size else self.size
        if len(resize) == 2:
            return resize[0], resize[1]
        shorter, longer, limit = min(height, width), max(height, width), self.steps.longest
        if limit and longer / shorter * resize[0] > limit:
            side = limit * shorter / longer
            if round(side) == shorter:
                return height, width
            sides = max(1, round(side)), int(side * longer / shorter)
            return sides if height <= width else sides[::-1]
        return resize[0] * height // min(height, width), resize[0] * width // min(height, width)

    def pixels(self, image: "Image") -> tuple[Array, Frame]:
        """[H, W, C] at the model's size, and the part of the image that they show."""
        from PIL.Image import Resampling, fromarray, new

        if self.layout is None:
            raise ValueError(
                f"the data holds images, and the model's input {self.port} is not shaped for them"
            )
        channels = self.channels
        if channels not in (1, 3, 4):
            raise ValueError(f"images cannot fill the {channels} channels of {self.port}; give arrays")
        orientation = image.info.get(ORIENTATION, 1)
        # Converting to 8 bits would clip 16-bit and float images.
        mode = "F" if image.mode.startswith(("I", "F")) else {1: "L", 3: "RGB", 4: "RGBA"}[channels]
        if image.mode == "P" and mode != "RGBA":
            image = image.convert("RGBA")
        image = image if image.mode == mode else image.convert(mode)
        source = image.height, image.width
        height, width = self._resized(*source)
        if height * width > MAX_PIXELS:
            raise ValueError(f"resizing gives {height}x{width}, over the limit of {MAX_PIXELS:,} pixels")
        if (width, height) != image.size and self.steps.interpolation == "linear":
            image = fromarray(resize_linear(np.asarray(image), height, width))
        elif (width, height) != image.size:
            image = image.resize((width, height), Resampling[self.steps.interpolation.upper()])
        rows, columns = self.size or (height, width)
        if (height < rows or width < columns) and not (self.steps.letterbox or self.steps.crop):
            raise ValueError(f"resizing gives {height}x{width}, smaller than the model's input {self.port}")
        rounded = {"transformers": math.floor, "ultralytics": math.ceil}.get(self.steps.library, round)
        top, left = rounded((height - rows) / 2), rounded((width - columns) / 2)
        if self.steps.letterbox and self.steps.pad_at == "top-left":
            top = left = 0
        if self.steps.letterbox and self.steps.pad:
            if mode != "F" and self.steps.pad > 255:
                raise ValueError(f"--pad is a pixel's value, from 0 to 255; got {self.steps.pad}")
            value = self.steps.pad if mode == "F" else (round(self.steps.pad),) * len(mode)
            image, inner = new(mode, (columns, rows), value), image
            image.paste(inner, (-left, -top))
        elif (rows, columns) != (height, width):
            image = image.crop((left, top, left + columns, top + rows))  # pads with black
        pixels = np.broadcast_to(np.asarray(image).reshape(rows, columns, -1), (rows, columns, channels))
        window = top / height, left / width, (top + rows) / height, (left + columns) / width
        return pixels, Frame(source, window, orientation, (rows, columns))

    def from_pixels(self, pixels: Array) -> Array:
        """The input from images [N, H, W, C]."""
        layout = self.layout
        return self._finish(
            pixels if layout == "NHWC" else pixels[..., 0] if layout == "NHW" else _planar(pixels)
        )

    def from_arrays(self, values: Array) -> tuple[Array, Frame | None]:
        """The input from rows of an array, which may lack a channel axis or have it at the other end."""
        if self.port.dtype is None:
            return values.astype(object), None
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"the model's input {self.port} takes numbers or images, and the data holds text"
            )
        reshapes = self.steps.resize or self.steps.crop or self.steps.letterbox
        fitted = next((form for form in self._forms(values) if self._fits(form)), None)
        if fitted is not None and not reshapes:
            at = (self.layout or "").find("H")
            return self._finish(fitted), Frame((fitted.shape[at], fitted.shape[at + 1])) if at > 0 else None
        if self.layout and values.dtype == np.uint8 and (images := as_images(values)) is not None:
            from PIL.Image import fromarray

            made = [
                self.pixels(fromarray(image[..., 0] if image.shape[2] == 1 else image)) for image in images
            ]
            return self.from_pixels(np.stack([pixels for pixels, _ in made])), made[0][1]
        raise ValueError(
            f"samples of {values.dtype} {format_shape(values.shape[1:])} "
            f"{'cannot be resized for' if reshapes else 'do not fit'} the model's input {self.port}; "
            "give that shape, or uint8 images, which are resized"
        )

    def _forms(self, values: Array) -> list[Array]:
        forms = [values]
        if values.ndim == 4 and self.layout in ("NCHW", "NHWC"):
            forms.append(_planar(values) if self.layout == "NCHW" else np.moveaxis(values, 1, 3))
        if values.ndim == 3 and self.layout in ("NCHW", "NHWC"):
            forms.append(np.expand_dims(values, self.layout.index("C")))
        if values.ndim > 1 and values.shape[1] == 1:
            forms.append(values[:, 0])
        if values.ndim == 1 or np.squeeze(values[0]).ndim <= 2:
            forms.append(values.reshape(len(values), -1))
        return forms

    def _fits(self, values: Array) -> bool:
        shape = self.port.shape
        if shape is None:
            return True
        sizes = zip(shape[1:], values.shape[1:], strict=False)
        return len(shape) == values.ndim and all(
            not isinstance(want, int) or want == got for want, got in sizes
        )

    def _finish(self, values: Array) -> Array:
        steps, dtype = self.steps, self.port.dtype
        axis = 1 if self.layout == "NCHW" else values.ndim - 1
        channels = values.shape[axis]
        if steps.color == "bgr" and channels in (3, 4):
            values = values.take([2, 1, 0, 3][:channels], axis)
        if steps.normalises:
            values = values.astype(np.float64 if dtype == np.float64 else np.float32, order="C")
            for name, apply, neutral in (
                ("scale", np.multiply, 1),
                ("mean", np.subtract, 0),
                ("std", np.divide, 1),
            ):
                numbers = np.array(getattr(steps, name), values.dtype)
                if len(numbers) not in (1, channels):
                    raise ValueError(
                        f"{name} has {len(numbers)} values; expected one, or one for each of "
                        f"the {channels} channels of {self.port}"
                    )
                if (numbers != neutral).any():
                    apply(values, numbers.reshape(-1, *[1] * (values.ndim - 1 - axis)), out=values)
        if steps.standardize:
            own = tuple(range(1, values.ndim))
            centred = values - values.mean(own, np.float64, keepdims=True)
            values = centred / np.sqrt(np.square(centred).mean(own, keepdims=True) + 1e-7)
        with np.errstate(invalid="ignore"):
            cast = np.ascontiguousarray(values, dtype)
        if cast.dtype.kind != "f" and cast.dtype != values.dtype and (cast != values).any():
            raise ValueError(
                f"the model's input {self.port} cannot hold values from {values.min():g} to {values.max():g} "
                "exactly; a model with integer inputs normalises inside, so check scale, mean and std"
            )
        return cast

    def describe(self) -> dict[str, Any]:
        steps = self.steps
        found: dict[str, Any] = {"input": self.port.name, "dtype": self.port.type}
        if self.layout in ("NCHW", "NHWC") or steps.resize or steps.crop:
            resize = "x".join(map(str, steps.resize or ()))
            stretch = "stretch" if self.size and not steps.crop else "none"
            found |= {
                "layout": self.layout,
                "size": self.size and list(self.size),
                "resize": "letterbox" if steps.letterbox else resize or stretch,
                "interpolation": steps.interpolation,
                "color": "grey" if self._declared("C") == 1 else steps.color,
            }
            if steps.letterbox and (steps.pad or steps.pad_at != "centre"):
                found |= {"pad": steps.pad, "pad_at": steps.pad_at}
            if steps.letterbox and steps.library in ("yolox", "ultralytics"):
                found["rounding"] = steps.library
            if steps.longest and len(steps.resize or ()) == 1:
                found["longest"] = steps.longest
        found |= {"standardize": True} if steps.standardize else {}
        return found | {"scale": list(steps.scale), "mean": list(steps.mean), "std": list(steps.std)}


def describe_preprocessing(steps: dict[str, Any]) -> str:
    """`Feeder.describe`, as one line."""
    parts = [f"{steps['input']}: {steps['dtype']}"]
    if "layout" in steps:
        size = "x".join(map(str, steps["size"])) if steps["size"] else "any size"
        parts += [
            f"{steps['layout']} {size} {steps['color']}",
            f"resize {steps['resize']} ({steps['interpolation']})",
        ]
    if "pad" in steps:
        parts.append(f"pad {steps['pad']:g} ({steps['pad_at']})")
    if "longest" in steps:
        parts.append(f"longer side at most {steps['longest']}")
    parts += [f"{key} {','.join(f'{value:.6g}' for value in steps[key])}" for key in ("scale", "mean", "std")]
    return "; ".join(parts + ["each sample standardized"] * ("standardize" in steps))


def _planar(pixels: Array) -> Array:
    return np.moveaxis(pixels, 3, 1)


def as_images(values: Array) -> Array | None:
    """Rows of an array as images [N, H, W, C]; None if they are not shaped as images."""
    if values.ndim == 3:
        return values[..., None]
    if values.ndim == 4 and values.shape[3] in (1, 3, 4):
        return values
    return np.moveaxis(values, 1, 3) if values.ndim == 4 and values.shape[1] in (1, 3, 4) else None
