"""The options of a run, from keywords and from a YAML file. Keywords win over the file's top level."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from graphmetrics.data.archive import Archive, is_archive, read_archive
from graphmetrics.data.masks import read_colors
from graphmetrics.data.recipes import is_luxonis
from graphmetrics.data.text import read_yaml
from graphmetrics.evaluation.luxonis import luxonis_outputs
from graphmetrics.evaluation.options import OPTIONS, PREPROCESSING, checked, options_of
from graphmetrics.options import SIDES, suggestion
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.registry import task_named

# A file serves every command, and these two take all that the others read from it.
_OF_RUNS = options_of("compare") | options_of("eval")
_KEYS = [name for name, each in _OF_RUNS.items() if not each.only and name != "config"]
_OUTPUT_KEYS = [name for name in _KEYS if "output" in OPTIONS[name].about]
_PREPROCESSING_KEYS = [name for name in _KEYS if OPTIONS[name].group == PREPROCESSING]


def require_known(section: Any, known: Collection[str], where: object) -> dict[str, Any]:
    """The entries that have a value, with "ignore-index" spelt "ignore_index"."""
    if not isinstance(section, Mapping):
        raise ValueError(f"{where}: expected keys with values, got {section!r:.60}")
    entries = {str(key).replace("-", "_"): value for key, value in section.items()}
    for key in entries:
        if key not in known:
            raise ValueError(f"{where}: unknown option {key!r}. {suggestion(key, known)}")
    return {key: value for key, value in entries.items() if value is not None}


def _flat(section: Any, known: list[str], where: object) -> dict[str, Any]:
    """Without inner sections: `candidate: {preprocessing: {mean: 0}}` becomes `candidate_mean: 0`."""
    inner = {side: [key.partition("_")[2] for key in known if key.startswith(side)] for side in SIDES}
    inner["preprocessing"] = [key for key in known if key in _PREPROCESSING_KEYS]
    entries = require_known(section, [*known, *filter(inner.get, inner)], where)
    for name in [name for name in inner if name in entries]:
        read, prefix = (_flat, f"{name}_") if name in SIDES else (require_known, "")
        for key, value in read(entries.pop(name), inner[name], f"{where}, {name}").items():
            if entries.setdefault(prefix + key, value) != value:
                raise ValueError(f"{where}: {prefix + key} is given twice, once under `{name}`")
    return entries


def read_config(path: str | Path, output: str | None = None) -> dict[str, Any]:
    """A YAML file's options, flat but for "outputs", which maps an output's name to its own options."""
    path = Path(path)
    document = read_yaml(path, text_under=("classes", "label_map", "label-map"))
    if is_luxonis(document):
        outputs, notes = luxonis_outputs(document["model"], path, output)
        return {"outputs": outputs, "training": document, "notes": tuple(notes)}
    config = _flat(document, [*_KEYS, "outputs"], path)
    outputs = config.get("outputs", {})
    if isinstance(outputs, list) and all(isinstance(entry, Mapping) and "name" in entry for entry in outputs):
        outputs = {entry["name"]: {key: entry[key] for key in entry if key != "name"} for entry in outputs}
    if not isinstance(outputs, Mapping):
        raise ValueError(f"{path}: expected `outputs` to map each output's name to its options")
    config["outputs"] = {
        str(name): _flat(entry or {}, _OUTPUT_KEYS, f"{path}, output {name}")
        for name, entry in outputs.items()
    }
    for section in (config, *config["outputs"].values()):
        for key, value in section.items():
            file = key in OPTIONS and isinstance(value, str) and len(value) < 200 and OPTIONS[key].file
            if file == "written" or (file and (path.parent / value).exists()):
                section[key] = path.parent / value
    return config


def configured_name(output: str, outputs: Collection[str]) -> str | None:
    """luxonis-train exports a node's output under a path that holds the node's name."""
    return next((name for name in (output, *output.split("/")) if name in outputs), None)


def gather(command: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A command's keywords, over the options in its `config`, over the defaults; checked and parsed."""
    taken, file = options_of(command), options.get("config", "")
    listed = read_config(file, options.get("output")) if "config" in taken and file else {}
    for section in (options, listed, *listed.get("outputs", {}).values()) if command == "eval" else ():
        for key in (key for key in _KEYS if key not in taken and section.get(key) is not None):
            raise ValueError(f"{key} needs a baseline and a candidate; use compare")
    typed = {key: value for key, value in options.items() if value is not None or key not in OPTIONS}
    defaults = {name: option.default for name, option in taken.items()}
    return _checked(defaults | listed | require_known(typed, taken, command))


def _checked(section: Mapping[str, Any], task: str | None = None) -> dict[str, Any]:
    classes, task = section.get("classes"), checked({"task": section.get("task") or task}).get("task")
    if classes is not None and is_archive(classes):
        return checked({**section, "classes": None}) | {"classes": read_archive(Path(classes))}
    if classes is not None and (read := task_named(task).binding.read_classes):
        return checked({**section, "classes": None}) | {"classes": read(classes)}
    # A table of colours lists the classes too, but only the user knows if that is the model's order.
    if classes is not None and str(classes) == str(section.get("mask_colors")):
        classes = list(dict.fromkeys(read_colors(classes).values()))
    return checked({**section, "classes": classes})


def make_settings(gathered: Mapping[str, Any], models: int = 1) -> Settings:
    given = dict(gathered)
    config, outputs = given.get("config"), given.get("outputs", {})
    given["archive"] = given.pop("classes") if isinstance(given.get("classes"), Archive) else None
    given["several"] = len(outputs) > 1
    if outputs and (only := given.pop("output", None)) is not None:
        name = configured_name(only, outputs)
        if name is None and (given["several"] or "training" not in given):
            raise ValueError(f"{config} has no output {only!r}. {suggestion(only, outputs)}")
        outputs = {only: outputs[name or next(iter(outputs))]}
    if len(outputs) > 1 and (side := next((side for side in SIDES if f"{side}_output" in given), None)):
        raise ValueError(
            f"{config} describes the outputs {list(outputs)}; choose with --output the one that "
            f"{side}_output stands for, or give {side}_output under each of them"
        )
    heads = [{"output": name} | _checked(own, given.get("task")) for name, own in outputs.items()] or [{}]
    sides = (_settings(given, heads, side) for side in SIDES[:models])
    return replace(_settings(given, heads, None), sides=tuple(sides))


def of_side(values: Mapping[str, Any], side: str | None) -> dict[str, Any]:
    """The options that are given for that side alone, by their plain names."""
    return {key.partition("_")[2]: value for key, value in values.items() if key.startswith(f"{side}_")}


def _settings(shared: dict[str, Any], heads: list[dict[str, Any]], side: str | None) -> Settings:
    own = of_side(shared, side)
    # A side's recipe says what its pixels become, and a shared step would otherwise change that.
    replaced = ("scale", "mean", "std") if "preprocess" in own else ()
    given = {key: value for key, value in shared.items() if key not in replaced} | own
    steps = [key for key in _PREPROCESSING_KEYS if not OPTIONS[key].side and key != "preprocess"]
    merged = (HeadOptions(**_fields_of(HeadOptions, given | h | own | of_side(h, side))) for h in heads)
    preprocessing = {key: given[key] for key in steps if key in given}
    return Settings(tuple(merged), preprocessing, **_fields_of(Settings, given))


def _fields_of(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}
