"""Preprocessing comes from evidence, and is asked for where raw pixels do clearly worse than a convention."""

import json
import shlex

import numpy as np
import pytest
import toys
from toys import arrays, cli_json, refusal, save_image, write

import graphmetrics as gm

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def used(*options, size="16, 16", model=None):
    save_image("data/0/a.png", np.zeros((30, 50, 3), np.uint8))
    (steps,) = cli_json("eval", model or toys.colours(size=size), "data", *options)["model"]["preprocessing"]
    return steps


@pytest.mark.parametrize(
    ("document", "flags"),
    [
        (
            {"do_resize": True, "size": 16, **HALF},
            "--resize 16x16 --scale 1/255 --mean .5,.5,.5 --std .5,.5,.5",
        ),
        (
            {
                "feature_extractor_type": "ConvNextFeatureExtractor",
                "size": 16,
                "crop_pct": 0.875,
                "resample": 3,
                **HALF,
            },
            "--resize 18 --interpolation bicubic --scale 1/255 --mean .5,.5,.5 --std .5,.5,.5",
        ),
        (
            {
                "image_processor_type": "MobileViTImageProcessor",
                "size": {"shortest_edge": 20},
                "crop_size": 16,
                "do_flip_channel_order": True,
            },
            "--resize 20 --color bgr --scale 1/255",
        ),
        (
            {
                "image_processor_type": "Other",
                "size": {"height": 20, "width": 24},
                "resample": 0,
                "do_center_crop": True,
                "crop_size": {"height": 16, "width": 16},
                "do_rescale": False,
                "do_normalize": False,
            },
            "--resize 20x24 --interpolation nearest --scale 1",
        ),
        (
            {
                "pretrained_cfg": {
                    "input_size": [3, 16, 16],
                    "interpolation": "bicubic",
                    "crop_pct": 0.8,
                    "mean": MEAN,
                    "std": STD,
                }
            },
            "--resize 20 --interpolation bicubic --scale 1/255 "
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
        ),
        (
            {
                "pretrained_cfg": {
                    "input_size": [3, 8, 8],
                    "test_input_size": [3, 16, 16],
                    "interpolation": "bilinear",
                    "crop_pct": 0.8,
                    "test_crop_pct": 1.0,
                    "crop_mode": "squash",
                    "mean": [0],
                    "std": [1],
                }
            },
            "--resize 16x16 --scale 1/255",
        ),
    ],
)
def test_a_training_librarys_file(document, flags):
    write("hub/config.json", json.dumps(document))
    assert used("--preprocess", "hub/config.json") == used("--preprocess", "hub") == used(*flags.split())


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"size": {"shortest_edge": 800, "longest_edge": 1333}, **HALF}, "longest_edge"),
        ({"size": 20, "crop_size": 16, **HALF}, "shorter side or both"),
        ({"size": 16, "do_pad": True, **HALF}, "do_pad"),
        ({"size": 32, **HALF}, "does not fit"),
        ({"size": 16, "do_resize": True}, "image_mean"),
        ({"id2label": {}}, "states no preprocessing"),
        ([1], "states no preprocessing"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(document, cause):
    data = toys.class_folders({"ant": 1})
    assert cause in refusal(
        "eval", toys.colours(size="16, 16"), data, "--preprocess", write("a.json", json.dumps(document))
    )


def test_conventions_by_name():
    numbers = ["--scale", "1/255", "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]
    assert used("--preprocess", "ImageNet", size="224, 224") == used(
        "--resize", 256, *numbers, size="224, 224"
    )
    assert used("--preprocess", "imagenet", "--std", 1, "--letterbox") == used("--letterbox", *numbers[:4])
    assert used("--preprocess", "caffe")["color"] == "bgr"
    save_image("set/images/a.png", np.zeros((8, 8, 3), np.uint8))
    save_image("set/masks/a.png", np.zeros((8, 8), np.uint8))
    assert cli_json("eval", toys.segmenter(), "set", "--preprocess", "imagenet")["counted"] == 64
    assert "inception" in refusal("eval", "model.onnx", "set", "--preprocess", "imagnet")
    reduced = write("a.json", json.dumps({"size": 8, "do_reduce_labels": True, **HALF}))
    assert "--label-offset -1" in refusal("eval", "model.onnx", "set", "--preprocess", reduced)


@pytest.mark.parametrize("size", [(16, 16), (15, 25), (61, 33), (7, 90)])
@pytest.mark.parametrize("channels", [1, 3])
def test_linear_is_opencvs_bilinear(size, channels):
    cv2 = pytest.importorskip("cv2")
    image = np.random.default_rng(0).integers(256, size=(30, 50, channels), dtype=np.uint8)
    shape = f"N, {size[0]}, {size[1]}, {channels}"
    model = toys.model(f"(float[{shape}] x) => (float[N, {np.prod(size) * channels}] y) {{ y = Flatten(x) }}")
    expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR).reshape(1, -1)
    report = gm.evaluate(
        model, (image[None], expected), task="regression", interpolation="linear", metrics=["MaxError"]
    )
    assert report.metrics["MaxError"] <= 1
    assert report.metrics["mae"] < 0.05


def nearest_colour(count, mean, std, *, order=slice(None), dense=False):
    """A model that is right under one preprocessing alone: it finds the nearest of eight colours."""
    random = np.random.default_rng(0)
    colours, labels = (
        random.integers(30, 226, (8, 3)),
        random.integers(8, size=(count, 8, 8) if dense else count),
    )
    centres = ((colours[:, order] / 255 - mean) / std).astype("f")
    pixels = np.broadcast_to(colours[labels if dense else labels[:, None, None]], (count, 8, 8, 3)).astype(
        "u1"
    )
    output, tail = ("N, 8, 8, 8", "Identity") if dense else ("N, 8", "ReduceMean<axes=[2, 3], keepdims=0>")
    text = f"(float[N, 3, 8, 8] x) => (float[{output}] y) {{ z = Conv(x, kernel, bias) y = {tail}(z) }}"
    model = toys.model(text, kernel=2 * centres[..., None, None], bias=-(centres**2).sum(1))
    return "eval", model, arrays(x=pixels, y=labels)


@pytest.mark.parametrize(
    ("mean", "std", "order"),
    [
        (MEAN, STD, slice(None)),
        (0, 1, slice(None)),
        (0.5, 0.5, slice(None)),
        (0, 1 / 255, slice(None, None, -1)),
    ],
)
@pytest.mark.parametrize(("count", "dense"), [(12, False), (400, False), (3, True)])
def test_a_clearly_better_convention_is_asked_about_and_never_picked(mean, std, order, count, dense):
    arguments = nearest_colour(count, mean, std, order=order, dense=dense)
    raw = cli_json(*arguments, "--preprocess", "raw")["metrics"]["accuracy"]
    assert raw < 0.7
    flags = refusal(*arguments).splitlines()[1]
    assert cli_json(*arguments, *shlex.split(flags))["metrics"]["accuracy"] == 1


def test_a_model_that_takes_raw_pixels_or_only_guesses_is_not_asked_about():
    arguments = nearest_colour(200, 0, 1 / 255)
    assert cli_json(*arguments)["metrics"]["accuracy"] == 1
    x = np.load("data.npz")["x"]
    for seed in range(20):
        labels = np.random.default_rng(seed).integers(2 + seed % 7, size=200)
        assert gm.evaluate("model.onnx", (x, labels)).metrics["accuracy"] < 0.6


def test_a_file_beside_the_model_is_among_those_tried():
    arguments = nearest_colour(100, 0.9, 0.1)
    write(
        "preprocessor_config.json", json.dumps({"size": 8, "image_mean": [0.9] * 3, "image_std": [0.1] * 3})
    )
    assert refusal(*arguments).splitlines()[1].strip() == "--preprocess preprocessor_config.json"


def predefined(name, params="{}", trainer="{}"):
    return write(
        "train.yaml",
        f"model: {{predefined_model: {{name: {name}, variant: light, params: {params}}}}}",
        f"trainer: {trainer}",
    )


def test_a_luxonis_train_configuration_gives_the_preprocessing_of_images_alone():
    numbers = ["--scale", "1/255", "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]
    config = predefined("ClassificationModel")
    assert used("--config", config) == used("--letterbox", "--interpolation", "linear", *numbers)
    assert used("--config", config, "--mean", 100)["scale"] == [1]
    trainer = """{preprocessing: {train_image_size: [6, 9], keep_aspect_ratio: false, color_space: BGR,
        normalize: {active: false}}}"""
    steps = used("--config", predefined("ClassificationModel", trainer=trainer), size="H, W")
    assert (steps["size"], steps["color"], steps["scale"]) == ([6, 9], "bgr", [1])
    data = arrays(x=np.ones((2, 3, 16, 16), "f"), y=[0, 1])
    (steps,) = cli_json(
        "eval", toys.colours(size="16, 16"), data, "--config", predefined("ClassificationModel")
    )["model"]["preprocessing"]
    assert (steps["scale"], steps["resize"]) == ([1], "stretch")


@pytest.mark.parametrize(
    ("name", "params", "head", "metrics"),
    [
        (
            "ClassificationModel",
            "{per_class_metrics: true}",
            "ClassificationHead",
            ["F1Score", "Accuracy", "Recall"],
        ),
        ("SegmentationModel", "{}", "DDRNetSegmentationHead", ["JaccardIndex", "F1Score"]),
        ("SegmentationModel", "{metrics: MIoU, head: UNet, per_class_metrics: true}", "UNet", ["MIoU"]),
        ("AnomalyDetectionModel", "{}", "DiscSubNetHead", ["JaccardIndex"]),
    ],
)
def test_luxonis_trains_predefined_models_have_their_default_metrics(name, params, head, metrics):
    shape = (6, 2) if "Class" in name else (6, 2, 4, 5)
    scores = np.random.default_rng(0).normal(size=shape).astype("f")
    output, sizes = f'"/{head}/task/0"', ", ".join(map(str, shape[1:]))
    model = toys.model(
        f"""(float[N, {sizes}] x) => (float[N, {sizes}] {output}, float[N, {sizes}] other) {{
            {output} = Identity(x) other = Neg(x) }}"""
    )
    config = predefined(name, params)
    report = cli_json("eval", model, arrays(x=scores, y=scores.argmax(1)), "--config", config)
    assert [report["metrics"][each] for each in metrics] == [1] * len(metrics)
    assert ("MIoU" in report["classes"][0]) == ("MIoU" in metrics)
    toys.cli("attach", model, "--config", config, "--class-axis", 1)


def test_luxonis_trains_other_heads_are_named():
    data = arrays(x=np.eye(3, dtype="f"), y=[0, 1, 2])
    assert "points" in refusal("eval", toys.passthrough(), data, "--config", predefined("FOMOModel"))
    nodes = "[{name: Boxes, metrics: [{name: MeanAveragePrecision}]}, {name: y, metrics: [{name: Accuracy}]}]"
    report = cli_json(
        "eval", "model.onnx", data, "--config", write("train.yaml", f"model: {{nodes: {nodes}}}")
    )
    assert (report["metrics"]["Accuracy"], "Boxes" in report["warnings"][0]) == (1, True)


def test_a_folder_that_holds_a_recipe_comes_before_the_convention_of_its_name():
    write("clip/preprocessor_config.json", json.dumps({"size": 16, "image_mean": [0.5], "image_std": [0.5]}))
    assert used("--preprocess", "clip")["mean"] == [0.5]


@pytest.mark.parametrize(
    ("given", "order"),
    [
        ("--color rgb", slice(None)),
        ("--color bgr", slice(None, None, -1)),
        ("--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", slice(None)),
    ],
)
def test_options_that_state_no_scale_do_not_skip_the_trial(given, order):
    arguments = *nearest_colour(100, MEAN, STD, order=order), *given.split()
    flags = refusal(*arguments).splitlines()[1]
    assert cli_json(*arguments, *shlex.split(flags))["metrics"]["accuracy"] == 1
    assert cli_json(*arguments, "--preprocess", "raw")["metrics"]["accuracy"] < 0.7
    in_pixels = *nearest_colour(100, 0.5, 0.25), "--mean", 127.5, "--std", 63.75
    assert cli_json(*in_pixels)["metrics"]["accuracy"] == 1
