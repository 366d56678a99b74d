import numpy as np
import pytest
from PIL import Image

from graphmetrics.data.preprocessing import Feeder, Preprocessing, parse_numbers, parse_size
from graphmetrics.model import Port

PIXELS = np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype=np.uint8)


def fed(shape, dtype="float32", **steps):
    feeder = Feeder(Port("x", dtype, shape), Preprocessing(**steps))
    return feeder.from_pixels(feeder.pixels(Image.fromarray(PIXELS))[0][None])[0]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_the_imagenet_recipe(interpolation):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    resized = Image.fromarray(PIXELS).resize((26, 16), Image.Resampling[interpolation.upper()])
    expected = (np.asarray(resized)[1:15, 6:20] / 255 - mean) / std
    found = fed(
        ("N", 3, 14, 14), resize=(16,), interpolation=interpolation, scale=(1 / 255,), mean=mean, std=std
    )
    np.testing.assert_allclose(found, expected.transpose(2, 0, 1), atol=1e-6)


def test_size_layout_and_dtype_come_from_the_model():
    stretched = np.asarray(Image.fromarray(PIXELS).resize((9, 7), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(fed((1, 7, 9, 3), "uint8"), stretched, strict=True)
    np.testing.assert_array_equal(
        fed((1, 3, 7, 9), "float16"), stretched.transpose(2, 0, 1).astype("f2"), strict=True
    )
    np.testing.assert_array_equal(fed((1, "H", "W", 3), "int8", mean=(128,)), PIXELS.astype(int) - 128)
    np.testing.assert_array_equal(fed((1, 1, 30, 50))[0], Image.fromarray(PIXELS).convert("L"))


def test_mean_is_in_the_models_channel_order():
    np.testing.assert_array_equal(
        fed((1, 30, 50, 3), color="bgr", mean=(1, 2, 3)), PIXELS[..., ::-1] - np.arange(1, 4)
    )


def test_a_letterbox_pads_evenly_with_black():
    found = fed((1, 50, 50, 3), letterbox=True)
    np.testing.assert_array_equal(found[10:40], PIXELS)
    assert found.sum() == PIXELS.sum()


def test_arrays_are_fitted_to_the_input():
    def fit(shape, values):
        return Feeder(Port("x", "float32", shape), Preprocessing()).from_arrays(values[None])[0][0]

    np.testing.assert_array_equal(fit((1, 3, 30, 50), PIXELS), PIXELS.transpose(2, 0, 1))
    np.testing.assert_array_equal(fit((1, 1, 30, 50), PIXELS[..., 0]), PIXELS[None, ..., 0])
    np.testing.assert_array_equal(fit((1, 1500), PIXELS[..., 0]), PIXELS[..., 0].ravel())
    np.testing.assert_array_equal(fit((1, 3, 7, 9), PIXELS), fed((1, 3, 7, 9)))


@pytest.mark.parametrize(
    ("shape", "dtype", "steps", "cause"),
    [
        ((1, 3, 8, 8), "uint8", {"scale": (1 / 255,)}, "cannot hold"),
        ((1, 3, 8, 8), "float32", {"mean": (1, 2)}, "each of the 3 channels"),
        ((1, 3, 8, 8), "float32", {"crop": (9,)}, "does not fit"),
        ((1, 3, 8, 8), "float32", {"resize": (6,)}, "smaller"),
        ((1, 64), "float32", {}, "not shaped"),
    ],
)
def test_steps_that_do_not_fit_the_model_are_refused(shape, dtype, steps, cause):
    with pytest.raises(ValueError, match=cause):
        fed(shape, dtype, **steps)


def test_numbers_and_sizes_as_people_type_them():
    assert (
        parse_numbers("mean", "[0.5, 1/4 1e-1]")
        == parse_numbers("mean", [0.5, "1/4", 0.1])
        == (0.5, 0.25, 0.1)
    )
    assert parse_size("resize", "480X640") == parse_size("resize", [480, 640]) == (480, 640)
    for parse, value in [
        (parse_numbers, "0"),
        (parse_numbers, "1/0"),
        (parse_numbers, "nan"),
        (parse_size, "-1"),
    ]:
        with pytest.raises(ValueError, match="expected"):
            parse("std", value)
