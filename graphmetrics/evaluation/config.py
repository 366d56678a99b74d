"""The options of a run, from keywords and from a YAML file. Keywords win over the file's top level."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from graphmetrics.data.archive import Archive, is_archive, read_archive
from graphmetrics.data.classes import read_names
from graphmetrics.data.labels import read_label_map
from graphmetrics.data.preprocessing import INTERPOLATIONS, Preprocessing, parse_numbers, parse_size
from graphmetrics.data.text import as_integer, read_yaml
from graphmetrics.options import one_of, suggestion


@dataclass(frozen=True)
class HeadOptions:
    """What the user says about one output. What is None comes from the model and the data."""

    output: str | None = None
    labels: Any = None
    classes: Any = None
    task: str | None = None
    scores: str | None = None
    class_axis: int | None = None
    threshold: float = 0.5
    ignore_index: int | None = None
    label_map: Any = None
    label_offset: int | None = None
    label_kind: str | None = None
    metrics: Any = None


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


CHOICES = {
    "task": ("binary", "multiclass", "multilabel", "regression"),
    "scores": ("auto", "logits", "probabilities", "labels"),
    "label_kind": ("names", "indices"),
    "interpolation": INTERPOLATIONS,
    "color": ("rgb", "bgr"),
}
HEAD_KEYS = tuple(field.name for field in fields(HeadOptions))
STEP_KEYS = tuple(field.name for field in fields(Preprocessing))
RUN_KEYS = ("slices", "batch_size", "curves", "no_labels")
KEYS = HEAD_KEYS + STEP_KEYS + RUN_KEYS
FILE_KEYS = ("classes", "label_map", "labels")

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
    if isinstance(document, Mapping) and isinstance(document.get("model"), Mapping):
        return {"outputs": _luxonis_nodes(document["model"], path)}
    config = require_known(document, (*KEYS, "preprocessing", "outputs"), path)
    config |= require_known(config.pop("preprocessing", {}), STEP_KEYS, f"{path}, preprocessing")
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


def _luxonis_nodes(model: Mapping[str, Any], path: Path) -> dict[str, Any]:
    nodes = [node for node in model.get("nodes") or [] if isinstance(node, Mapping) and node.get("metrics")]
    if not nodes:
        raise ValueError(
            f"{path}: no node under model.nodes lists metrics; add them, or list `metrics` at the top"
        )
    return {str(node.get("alias") or node.get("name")): {"metrics": node["metrics"]} for node in nodes}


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
    given = {key: _checked(key, value) for key, value in given.items()}
    archive = given.pop("classes") if isinstance(given.get("classes"), Archive) else None
    several = len(outputs) > 1
    if outputs and (only := given.pop("output", None)) is not None:
        if only not in outputs:
            raise ValueError(f"{config} has no output {only!r}. {suggestion(only, outputs)}")
        outputs = {only: outputs[only]}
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
        **{key: given[key] for key in RUN_KEYS if key in given},
    )


def preprocessing_for(settings: Settings, archive: Archive | None) -> Preprocessing:
    """The user's steps over an archive's. Scale, mean and std are one formula, so all are replaced."""
    steps = {key: _checked(key, value) for key, value in (archive.preprocessing if archive else {}).items()}
    if settings.preprocessing.keys() & {"scale", "mean", "std"}:
        steps = {key: steps[key] for key in steps if key not in ("mean", "std")}
    return Preprocessing(**steps | settings.preprocessing)
