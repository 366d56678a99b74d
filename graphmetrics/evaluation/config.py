"""The options of a run, from keywords and from a YAML file. Keywords win over the file's top level."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from graphmetrics.data.archive import Archive, is_archive, read_archive
from graphmetrics.data.classes import read_names
from graphmetrics.data.labels import read_label_map
from graphmetrics.data.masks import ORIENTATIONS, read_colors
from graphmetrics.data.numbers import DECIMAL_MARKS
from graphmetrics.data.preprocessing import INTERPOLATIONS, parse_numbers, parse_scale, parse_size
from graphmetrics.data.recipes import is_luxonis
from graphmetrics.data.text import as_integer, read_yaml
from graphmetrics.evaluation.luxonis import luxonis_outputs
from graphmetrics.options import one_of, suggestion
from graphmetrics.tasks.masks import SCORE_AT
from graphmetrics.tasks.options import HeadOptions


@dataclass(frozen=True)
class Settings:
    heads: tuple[HeadOptions, ...]
    preprocessing: dict[str, Any]
    archive: Archive | None  # given as `classes`
    several: bool  # several outputs are configured, even if --output picks one of them
    slices: tuple[str, ...] = ()
    batch_size: int | None = None
    curves: bool | None = None
    no_labels: bool = False
    preprocess: str | Path | None = None
    split: str | None = None
    pair_by: str | None = None
    decimal: str | None = None
    training: Mapping[str, Any] | None = None  # a luxonis-train configuration
    notes: tuple[str, ...] = ()

    @property
    def labels(self) -> list[Any]:
        """What the user names as labels."""
        return [head.labels for head in self.heads if head.labels is not None]


CHOICES = {
    "task": ("binary", "multiclass", "multilabel", "regression"),
    "scores": ("auto", "logits", "probabilities", "labels"),
    "label_kind": ("names", "indices"),
    "interpolation": INTERPOLATIONS,
    "color": ("rgb", "bgr"),
    "score_at": SCORE_AT,
    "mask_orientation": ORIENTATIONS,
    "decimal": tuple(DECIMAL_MARKS),
}
HEAD_KEYS = tuple(field.name for field in fields(HeadOptions))
STEP_KEYS = ("resize", "crop", "letterbox", "interpolation", "color", "scale", "mean", "std")
RUN_KEYS = ("slices", "batch_size", "curves", "no_labels", "preprocess", "split", "pair_by", "decimal")
KEYS = HEAD_KEYS + STEP_KEYS + RUN_KEYS
FILE_KEYS = ("classes", "label_map", "labels", "mask_colors", "preprocess")

_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("class_axis", "ignore_index", "label_offset", "batch_size"), (int, "a whole number")),
    **dict.fromkeys(("letterbox", "curves", "no_labels"), (bool, "true or false")),
    "threshold": (int | float, "a number"),
}


def require_known(section: Any, known: tuple[str, ...], where: object) -> dict[str, Any]:
    """The entries that have a value, with "ignore-index" spelt "ignore_index"."""
    if not isinstance(section, Mapping):
        raise ValueError(f"{where}: expected keys with values, got {section!r:.60}")
    entries = {str(key).replace("-", "_"): value for key, value in section.items()}
    for key in entries:
        if key not in known:
            raise ValueError(f"{where}: unknown option {key!r}. {suggestion(key, known)}")
    return {key: value for key, value in entries.items() if value is not None}


def read_config(path: str | Path) -> dict[str, Any]:
    """A YAML file's options, flat but for "outputs", which maps an output's name to its own options."""
    path = Path(path)
    document = read_yaml(path, text_under=("classes", "label_map", "label-map"))
    if is_luxonis(document):
        outputs, notes = luxonis_outputs(document["model"], path)
        return {"outputs": outputs, "training": document, "notes": tuple(notes)}
    config = require_known(document, (*KEYS, "preprocessing", "outputs"), path)
    config |= require_known(
        config.pop("preprocessing", {}), (*STEP_KEYS, "preprocess"), f"{path}, preprocessing"
    )
    outputs = config.get("outputs", {})
    if isinstance(outputs, list) and all(isinstance(entry, Mapping) and "name" in entry for entry in outputs):
        outputs = {entry["name"]: {key: entry[key] for key in entry if key != "name"} for entry in outputs}
    if not isinstance(outputs, Mapping):
        raise ValueError(f"{path}: expected `outputs` to map each output's name to its options")
    config["outputs"] = {
        str(name): require_known(entry or {}, HEAD_KEYS, f"{path}, output {name}")
        for name, entry in outputs.items()
    }
    for section in (config, *config["outputs"].values()):
        for key in FILE_KEYS:
            value = section.get(key)
            if isinstance(value, str) and len(value) < 200 and (path.parent / value).exists():
                section[key] = path.parent / value
    return config


def _checked(key: str, value: Any) -> Any:
    if key in CHOICES:
        one_of(key, str(value).lower(), *CHOICES[key])
        return str(value).lower()
    if key in _TYPES:
        value = value.item() if hasattr(value, "item") else value
        kind, expected = _TYPES[key]
        if kind is int and isinstance(value, str) and as_integer(value) is not None:
            value = as_integer(value)
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            raise ValueError(f"expected {expected} for {key}, got {value!r}")
    if key == "batch_size" and value < 1:
        raise ValueError(f"expected a batch_size of 1 or more, got {value}")
    if key in ("scale", "mean", "std"):
        return parse_numbers(key, value)
    if key == "dequantize":
        return parse_scale(value)
    if key in ("split", "pair_by"):
        return str(value)
    if key == "mask_colors":
        return read_colors(value)
    if key in ("resize", "crop"):
        return parse_size(key, value)
    if key == "slices":
        return (value,) if isinstance(value, str) else tuple(map(str, value))
    if key == "classes":
        return read_archive(Path(value)) if is_archive(value) else read_names(value)
    return read_label_map(value) if key == "label_map" else value


def make_settings(config: str | Path | None, options: Mapping[str, Any]) -> Settings:
    given = ({} if config is None else read_config(config)) | require_known(options, KEYS, "options")
    outputs = given.pop("outputs", {})
    for section in (given, *outputs.values()):
        # A table of colours lists the classes too, but only the user knows if that is the model's order.
        if "classes" in section and str(section["classes"]) == str(section.get("mask_colors")):
            section["classes"] = list(dict.fromkeys(read_colors(section["classes"]).values()))
    given = {key: _checked(key, value) for key, value in given.items()}
    archive = given.pop("classes") if isinstance(given.get("classes"), Archive) else None
    several = len(outputs) > 1
    if outputs and (only := given.pop("output", None)) is not None:
        # luxonis-train exports a node's output under a path that holds the node's name.
        name = next((name for name in (only, *only.split("/")) if name in outputs), None)
        if name is None and (several or "training" not in given):
            raise ValueError(f"{config} has no output {only!r}. {suggestion(only, outputs)}")
        outputs = {only: outputs[name or next(iter(outputs))]}
    shared = {key: given[key] for key in HEAD_KEYS if key in given}
    heads = [
        HeadOptions(**shared | {"output": name} | {key: _checked(key, own[key]) for key in own})
        for name, own in outputs.items()
    ]
    return Settings(
        heads=tuple(heads or [HeadOptions(**shared)]),
        preprocessing={key: given[key] for key in STEP_KEYS if key in given},
        archive=archive,
        several=several,
        **{key: given[key] for key in (*RUN_KEYS, "training", "notes") if key in given},
    )


def checked_steps(steps: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Preprocessing`, from options as a user or a recipe gives them."""
    return {key: _checked(key, value) for key, value in steps.items()}
