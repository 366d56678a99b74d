"""Preprocessing by a convention's name, or from the file that a training library wrote."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphmetrics.data.archive import is_archive, read_archive
from graphmetrics.data.preprocessing import Size
from graphmetrics.data.text import read_yaml

Steps = dict[str, Any]  # options of `Preprocessing`, as a user would give them

_IMAGENET = {"scale": "1/255", "mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}

# How each convention turns pixels of 0 to 255 into the model's input.
CONVENTIONS: dict[str, Steps] = {
    "raw": {"scale": "1"},
    "unit": {"scale": "1/255"},
    "imagenet": _IMAGENET,
    "inception": {"scale": "1/255", "mean": "0.5", "std": "0.5"},
    "clip": {
        "scale": "1/255",
        "mean": "0.48145466,0.4578275,0.40821073",
        "std": "0.26862954,0.26130258,0.27577711",
    },
    "caffe": {"color": "bgr", "mean": "103.939,116.779,123.68"},
}
# Detectors' conventions, and the size for a model that leaves its own open.
_LETTERBOX: Steps = {"letterbox": True, "pad": 114, "interpolation": "linear"}
DETECTORS: dict[str, Steps] = {
    "yolox": _LETTERBOX | {"library": "yolox", "pad_at": "top-left", "color": "bgr", "scale": "1"},
    "ultralytics": _LETTERBOX | {"library": "ultralytics", "pad_at": "centre", "scale": "1/255"},
}
_DETECTOR_SIZE = (640, 640)
# Classifiers of these conventions see this share of an image's shorter side.
_CROPS = {"imagenet": (0.875, "bilinear"), "clip": (1.0, "bicubic")}

FILES = ("preprocessor_config.json", "config.json")

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}
_DETR_FAMILY = ("detr", "conditionaldetr", "deformabledetr", "rtdetr")
# By family, where a processor's file is silent: whether a lone size is the shorter side, and the filter.
_PROCESSORS = {
    **dict.fromkeys(("vit", "segformer"), (False, 2)),
    **dict.fromkeys(("deit", "beit", "dpt"), (False, 3)),
    **dict.fromkeys(_DETR_FAMILY, (True, 2)),
    **dict.fromkeys(("clip", "bit"), (True, 3)),
    **dict.fromkeys(("convnext", "mobilenetv1", "mobilenetv2", "mobilevit"), (True, 2)),
}
_PROCESSOR_STEPS = (
    "resize",
    "center_crop",
    "rescale",
    "normalize",
    "convert_rgb",
    "flip_channel_order",
    "reduce_labels",
)


def read_recipe(given: str | Path, size: Size | None, *, classifies: bool) -> Steps:
    """`size` is that of the model's input, if fixed. A name crops only the images of a classifier."""
    path = next((file for file in (Path(given, name) for name in FILES) if file.is_file()), Path(given))
    if (name := str(given).lower()) in CONVENTIONS and not path.is_file():
        if name not in _CROPS or not classifies:
            return CONVENTIONS[name]
        share, interpolation = _CROPS[name]
        return CONVENTIONS[name] | _cropping(size or (224, 224), share) | {"interpolation": interpolation}
    if name in DETECTORS and not path.is_file():
        return DETECTORS[name] | ({} if size else {"resize": _DETECTOR_SIZE})
    if name == "standardize" and not path.is_file():
        return {name: True}
    if not path.is_file():
        known = ", ".join([*CONVENTIONS, "standardize", *DETECTORS])
        raise ValueError(f"--preprocess {given} is neither a file nor one of {known}")
    if is_archive(path):
        return read_archive(path).preprocessing
    document = found if isinstance(found := read_yaml(path), Mapping) else {}
    try:
        if "pretrained_cfg" in document or {"input_size", "mean", "std"} <= document.keys():
            return _timm(document.get("pretrained_cfg", document), size)
        if is_of_audio(document):
            return _waveforms(document)
        if document.keys() & {"image_mean", "image_processor_type", "feature_extractor_type", "do_resize"}:
            return _transformers(document, size)
        if is_luxonis(document):
            return luxonis_steps(document, size)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"it does not give {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot follow {path}: {cause}; give the preprocessing by flags") from None
    raise ValueError(
        f"{path} states no preprocessing: expected Hugging Face's preprocessor_config.json, timm's "
        "config.json, an NN Archive or a luxonis-train configuration"
    )


def is_of_audio(document: Any) -> bool:
    return isinstance(document, Mapping) and "sampling_rate" in document


def _waveforms(config: Mapping[str, Any]) -> Steps:
    if config.get("feature_size", 1) != 1:
        raise ValueError("it makes features of audio, which the data must hold already")
    return {"standardize": True} if config.get("do_normalize", True) else CONVENTIONS["raw"]


def _cropping(size: Size, share: float) -> Steps:
    """The centre of an image that is resized so that `size` is that share of it."""
    return {"resize": math.floor(max(size) / share), "crop": size}


def _timm(config: Mapping[str, Any], size: Size | None) -> Steps:
    tested = "test_" * (size is not None and tuple(config.get("test_input_size", ())[1:]) == size)
    size = size or (config["input_size"][1], config["input_size"][2])
    share, mode = (
        config.get(f"{tested}crop_pct") or config.get("crop_pct", 0.875),
        config.get("crop_mode", "center"),
    )
    if mode not in ("center", "squash") or (mode == "center" and size[0] != size[1]):
        raise ValueError(f"crop_mode {mode!r} is not supported at {size[0]}x{size[1]}")
    steps = _cropping(size, share) | {key: config[key] for key in ("mean", "std", "interpolation")}
    squashed = {"resize": [math.floor(side / share) for side in size]} if mode == "squash" else {}
    return steps | squashed | {"scale": "1/255"}


def _transformers(config: Mapping[str, Any], fixed: Size | None) -> Steps:
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type") or "").lower()
    family = kind.removesuffix("fast").removesuffix("imageprocessor").removesuffix("featureextractor")
    known = {f"do_{step}" for step in _PROCESSOR_STEPS}
    if family in _DETR_FAMILY and not config.get("pad_size"):
        known |= {"do_pad", "do_convert_annotations"}  # it pads to a batch's largest image
    for key, value in config.items():
        if value and (
            (key.startswith("do_") and key not in known)
            or key in ("rescale_offset", "include_top", "keep_aspect_ratio")
        ):
            raise ValueError(f"its {key} is not supported")
    if family in ("levit", "poolformer"):
        raise ValueError(f"the sizes of {kind} follow rules of its own")
    crops = config.get("do_center_crop", "crop_size" in config)
    shorter, resample = _PROCESSORS.get(family, (None if crops else False, None if family else 2))
    steps: Steps = {"library": "transformers"}
    if config.get("do_resize", True):
        steps["interpolation"] = _PILLOW_FILTERS[
            config["resample"] if resample is None else config.get("resample", resample)
        ]
        size = config["size"]
        if family in _DETR_FAMILY:
            size = (
                {"shortest_edge": size, "longest_edge": config.get("max_size")} if type(size) is int else size
            )
            if longest := size.get("longest_edge"):
                if fixed:
                    raise ValueError("it keeps each image's proportions, and the model's input has one size")
                size, steps["longest"] = size | {"longest_edge": None}, longest
        steps |= _transformers_size(size, shorter, config.get("crop_pct") or (family == "convnext") * 0.875)
    if crops:
        crop = config["crop_size"]
        steps["crop"] = (crop["height"], crop["width"]) if isinstance(crop, Mapping) else crop
    steps["scale"] = config.get("rescale_factor", "1/255") if config.get("do_rescale", True) else 1
    if config.get("do_normalize", family not in ("mobilevit", "rtdetr")):
        steps |= {"mean": config["image_mean"], "std": config["image_std"]}
    flips = config.get("do_flip_channel_order", config.get("do_flip_channels", family == "mobilevit"))
    reduces = config.get("do_reduce_labels") or config.get("reduce_labels")
    return steps | ({"color": "bgr"} if flips else {}) | ({"reduces_labels": True} if reduces else {})


def _transformers_size(size: Any, shorter: bool | None, share: float) -> Steps:
    if isinstance(size, int):
        if shorter is None:
            raise ValueError(f"its size {size} may be the shorter side or both")
        size = {"shortest_edge": size} if shorter else {"height": size, "width": size}
    size = (
        {key: value for key, value in size.items() if value}
        if isinstance(size, Mapping)
        else dict(zip(("height", "width"), size, strict=True))
    )
    if size.keys() == {"height", "width"}:
        return dict.fromkeys(("resize", "crop"), (size["height"], size["width"]))
    if size.keys() != {"shortest_edge"}:
        raise ValueError(f"a size by {' and '.join(size)} is not supported")
    side = size["shortest_edge"]
    if not share:
        return {"resize": side}
    # ConvNeXt's processor, which ResNets use too, crops only below 384.
    return _cropping((side, side), share) if side < 384 else dict.fromkeys(("resize", "crop"), (side, side))


def is_luxonis(document: Any) -> bool:
    return isinstance(document, Mapping) and isinstance(document.get("model"), Mapping)


def luxonis_steps(document: Mapping[str, Any], size: Size | None) -> Steps:
    """By default luxonis-train letterboxes with OpenCV, and normalises as for ImageNet."""
    given = (document.get("trainer") or {}).get("preprocessing") or {}
    normalize = given.get("normalize") or {}
    numbers = normalize.get("params") or {}
    for augmentation in given.get("augmentations") or ():
        numbers = augmentation.get("params") or {} if augmentation.get("name") == "Normalize" else numbers
    steps: Steps = {
        "library": "luxonis-train",
        "interpolation": "linear",
        "letterbox": given.get("keep_aspect_ratio", True),
        "color": "bgr"
        if str(given.get("color_space")).upper() == "BGR" or given.get("train_rgb") is False
        else "rgb",
        **({} if size else {"resize": given.get("train_image_size", (256, 256))}),
    }
    if not normalize.get("active", True):
        return steps
    scale = {"scale": 1 / numbers["max_pixel_value"]} if "max_pixel_value" in numbers else {}
    return steps | _IMAGENET | scale | {key: numbers[key] for key in ("mean", "std") if key in numbers}
