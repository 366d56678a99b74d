"""Every option, once. The flags, a configuration file's keys and Python's keywords all come from here."""

import os
import pkgutil
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from graphmetrics.options import SIDES, one_of

File = str | os.PathLike[str]
Words = str | Sequence[str]
Pairs = Mapping[str, str]
Numbers = float | Sequence[float] | str
Gates = Words | Mapping[str, float | str]

PREPROCESSING = "Preprocessing"
SPEC = "[KEY=]NAME[:OPTION=VALUE,...]"
REMEDIES = "range", "int16", "float"  # the mildest first
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


class Option(NamedTuple):
    name: str
    type: Any  # of the keyword
    metavar: str
    help: str
    default: Any = None  # None leaves it to the model and the data
    choices: tuple[str, ...] | str = ()  # here and in `parse`, text says where in the package to find it
    least: int | None = None
    parse: Callable[[Any], Any] | str | None = None
    flags: str = ""  # where they are not just the name
    file: Literal["read", "written"] | None = None
    only: Literal["command line", "Python"] | None = None
    commands: str = ""
    about: str = ""  # "output", "model" or both; any other option is about the run
    group: str = ""
    side: str | None = None

    @property
    def allowed(self) -> tuple[str, ...]:
        return tuple(found() if callable(found := _resolve(self.choices)) else found)

    @property
    def description(self) -> str:
        default = "" if self.default is None or self.type is bool else f" [{self.default}]"
        return self.help + (f" One of: {', '.join(self.allowed)}." if self.choices else "") + default

    def check(self, value: Any) -> Any:
        """The value in the one form that the code takes. Raises ValueError for any that does not fit."""
        if self.choices:
            one_of(self.name, value := str(value).lower(), *self.allowed)
        if self.type is Pairs and not isinstance(value, Mapping):
            raise ValueError(f"{self.name} must be a dict, not {value!r}")
        if self.type in _EXPECTED:
            value = value.item() if hasattr(value, "item") else value
            if self.type is int and isinstance(value, str):
                value = value if (number := _resolve("data.text:as_integer")(value)) is None else number
            if type(value) is not self.type and (type(value), self.type) != (int, float):
                raise ValueError(f"expected {_EXPECTED[self.type]} for {self.name}, got {value!r}")
        if self.least is not None and not value >= self.least:
            raise ValueError(f"expected a {self.name} of {self.least} or more, got {value}")
        try:
            return _resolve(self.parse)(value) if self.parse else str(value) if self.type is str else value
        except ValueError as error:
            raise ValueError(f"the {self.side}: {error}" if self.side else str(error)) from None


def _resolve(where: Any) -> Any:
    """Imports on first use, so that a command loads only the readers of the options it is given."""
    return pkgutil.resolve_name(f"graphmetrics.{where}") if isinstance(where, str) else where


def _step(kind: str, name: str) -> Callable[[Any], Any]:
    return lambda value: _resolve(f"data.preprocessing:parse_{kind}")(name, value)


def _words(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def _remedies(value: Any) -> list[str]:
    names = ",".join(_words(value)).replace(",", " ").lower().split()
    for name in names or [""]:
        one_of("remedies", name, *REMEDIES)
    return [name for name in REMEDIES if name in names]


def _shape(text: Any) -> list[int | str | None]:
    sizes = re.findall(r"[^,\s']+", re.sub(r"(?i)(?<=\d) ?x ?(?=\d)", ",", str(text).strip("[]() ")))
    if not all(size.isdecimal() or size.isidentifier() or size in ("?", "-1") for size in sizes):
        raise ValueError(f"expected a shape of sizes or names, as in batch,21,H,W; got {text!r}")
    return [int(size) if size.isdecimal() else size if size.isidentifier() else None for size in sizes]


def _dtype(value: Any) -> str:
    name = getattr(value, "__name__", str(value)).strip().lower()
    one_of("dtype", name, *(each.name for each in _resolve("graphs.proto:ELEMENT_TYPES")))
    return name


def _group(title: str, *options: Option, **usual: Any) -> dict[str, Option]:
    """An option has the group's usual fields, but for those that it states itself."""
    return {
        each.name: each._replace(group=title, **{key: getattr(each, key) or usual[key] for key in usual})
        for each in options
    }


_RUNS, _GRAPHS, _REPORTS = "eval compare", "attach export", "eval compare report"
_ALL, _MODELS = f"{_RUNS} {_GRAPHS}", f"{_RUNS} attach inspect"

# fmt: off
OPTIONS = _group(
    "Data",
    Option("config", File, "FILE", "A YAML file of options and metrics.", file="read", commands=_ALL),
    Option("split", str, "NAME", "The part of a folder to score, such as val."),
    Option("images", File, "FOLDER", "The images that a COCO file of labels lists.", file="read"),
    Option("pair_by", str, "HOW", "How two files' rows pair up: COLUMN, OURS=THEIRS, order or number."),
    Option("decimal", str, "MARK", "The decimal mark, as in 1,240.", choices="data.numbers:DECIMAL_MARKS"),
    Option("header", bool, "", "Whether a first row 0,1,... is a header.", flags="--header/--no-header"),
    Option("slices", Words, "COLUMN", "Also give figures by this column.", parse=_words, flags="--slice"),
    Option("distinct", bool, "", "Merge runs even if their inputs are equal.", False, commands="report"),
    Option("no_labels", bool, "", "Read no labels. compare gives agreement; the others count for drift.",
           commands=_ALL),
    commands=_RUNS,
) | _group(
    "Classes and labels",
    Option("classes", File | Sequence[str] | Mapping[int, str], "FILE|A,B,C", "Names in the model's order.",
           parse="data.classes:read_names", file="read", commands=f"{_ALL} inspect"),
    Option("num_classes", int, "N", "The number of classes or labels.", least=1, commands=_GRAPHS),
    Option("labels", Any, "WHERE", "The column, array, file or folder that holds the labels.",
           flags="--labels --masks", file="read"),
    Option("mask_colors", File | Mapping[str, Any], "FILE", "A colour mask's classes, with rows name,r,g,b.",
           parse="data.masks:read_colors", file="read"),
    Option("mask_orientation", str, "WAY", "How masks or boxes lie on an image that an EXIF tag turns.",
           choices="data.masks:ORIENTATIONS"),
    Option("label_map", File | Mapping[Any, Any], "MAP", "Label to class: a file, or '0=0,255=ignore,*=1'.",
           parse="data.labels:read_label_map", file="read"),
    Option("label_offset", int, "N", "Added to each label, as for a background output."),
    Option("label_kind", str, "KIND", "What integer labels are.", choices=("names", "indices"),
           commands=f"{_RUNS} attach"),
    Option("ignore_index", int, "N", "The label of samples or pixels that do not count.", commands=_ALL),
    commands=_RUNS, about="output",
) | _group(
    "The model's output",
    Option("output", str, "NAME", "The output to score.", commands=_MODELS),
    Option("task", str, "TASK", "What is predicted.", choices="tasks.registry:task_names", about="output"),
    Option("scores", str, "KIND", "What the output holds.",
           choices=("auto", "logits", "probabilities", "labels"), commands=_ALL),
    Option("dequantize", Numbers, "SCALE,ZERO_POINT", "Turns integer codes, or percent, into scores.",
           parse="data.preprocessing:parse_scale", commands=_MODELS),
    Option("class_axis", int, "N", "The axis of classes."),
    Option("shape", str | Sequence[int], "SHAPE",
           "The shape of a raw file (64,64,21), or of a graph's `preds` (batch,21,H,W).",
           parse=_shape, commands=f"{_RUNS} export", about="model"),
    Option("dtype", str, "TYPE", "The dtype of a raw file, or of a graph's `preds` (float32; int64 for ids).",
           parse=_dtype, commands=f"{_RUNS} export", about="model"),
    Option("like", File, "MODEL", "The ONNX model that a folder of outputs stands for.", file="read",
           commands=_RUNS, about="model"),
    commands=f"{_ALL} inspect", about="output model",
) | _group(
    "Metrics",
    Option("metrics", Any, SPEC, "Further metrics, such as AUROC; as a flag, also top5=Accuracy:top_k=5.",
           flags="-m --metric"),
    Option("threshold", float, "P", "The probability above which a label is predicted; 0.5 by default."),
    Option("score_at", str, "SIZE", "Whose size masks are scored at; by default the labels'.",
           choices="tasks.masks:SCORE_AT", commands=f"{_RUNS} attach"),
    Option("curves", bool, "", "Keep ROC, PR and calibration statistics.",
           flags="--curves/--no-curves", commands=_RUNS, about="run"),
    commands=_ALL, about="output",
) | _group(
    "Detection",
    Option("head", str, "NAME", "How the outputs hold boxes.",
           choices=("yolov5", "yolov8", "yolox", "rows", "boxes", "detr", "maps")),
    Option("box_format", str, "FORMAT", "How the model writes a box, where its values leave that open.",
           choices=("xyxy", "yxyx", "xywh", "cxcywh")),
    Option("min_score", float, "P", "Lower scores are dropped; 0.001 by default.", least=0),
    Option("nms_iou", float, "IOU", "The overlap at which NMS drops a box; 0.7 by default.", least=0),
    Option("iou_type", str, "KIND", "What is matched; boxes by default.",
           choices="data.annotations:IOU_TYPES", commands=_RUNS, about="output"),
    Option("max_detections", int, "N", "The most that count in an image and class; 100 by default.", least=1,
           about="output"),
    Option("example", File, "FILE.npy", "A real input, to read the outputs by.", file="read",
           commands="attach inspect", about="output"),
    commands=_MODELS, about="output model",
) | _group(
    "Speech and OCR",
    Option("blank", str | int, "WHICH", "The class of no character: first, last, an index or a token.",
           parse=str),
    Option("unknown", str, "WAY", "What becomes of a transcript's characters that the alphabet lacks.",
           choices=("keep", "drop", "replace")),
    Option("fold_case", bool, "", "Give transcripts the alphabet's letter case; by default if it has one.",
           flags="--fold-case/--no-fold-case"),
    Option("lengths", str, "WHERE", "The true lengths of padded clips: an array's name, nonzero, or full."),
    Option("sampling_rate", int, "HZ", "The model's sampling rate, which audio files must have."),
    commands=_RUNS, about="output",
) | _group(
    PREPROCESSING,
    Option("preprocess", File, "NAME|FILE",
           "imagenet, inception, clip, caffe, unit, raw, standardize, yolox, ultralytics; "
           "or Hugging Face's or timm's file.", file="read"),
    Option("resize", Numbers, "N|HxW", "Resize the shorter side, or both; then crop to the model's size.",
           parse=_step("size", "resize")),
    Option("crop", Numbers, "N|HxW", "Crop the centre.", parse=_step("size", "crop")),
    Option("letterbox", bool, "", "Keep proportions, and pad.", flags="--letterbox/--no-letterbox"),
    Option("pad", int, "N", "The letterbox's pixel value; 0 by default, and 114 for most YOLOs.", least=0),
    Option("pad_at", str, "PLACE", "Where the letterbox puts the image.",
           choices="data.preprocessing:PAD_PLACES"),
    Option("interpolation", str, "NAME", "How to resize: bilinear by default; linear is OpenCV's.",
           choices="data.preprocessing:INTERPOLATIONS"),
    Option("color", str, "ORDER", "The model's channel order; rgb by default.", choices=("rgb", "bgr")),
    Option("scale", Numbers, "S", "Pixels become (pixel * scale - mean) / std. Takes 1/255.",
           parse=_step("numbers", "scale")),
    Option("mean", Numbers, "M[,M,M]", "One value, or one a channel.", parse=_step("numbers", "mean")),
    Option("std", Numbers, "S[,S,S]", "One value, or one a channel.", parse=_step("numbers", "std")),
    commands=_RUNS, about="model",
) | _group(
    "Running",
    Option("provider", str, "NAME", "Where the model runs.", "cpu", commands=f"{_RUNS} demo", about="model"),
    Option("provider_options", Pairs, "KEY=VALUE", "The provider's options.",
           flags="--provider-option", commands=f"{_RUNS} demo doctor", about="model"),
    Option("metrics_provider", str, "NAME", "The provider of the metric graphs, if it is not the model's."),
    Option("metrics_provider_options", Pairs, "KEY=VALUE", "The options of that provider.",
           flags="--metrics-provider-option"),
    Option("threads", int, "N", "Threads that onnxruntime may use.", least=1, commands=f"{_RUNS} demo"),
    Option("batch_size", int, "N", "Fix the size of the batch.", least=1, commands=_ALL, about="model"),
    Option("state", File, "FILE", "Save the counts to this file, on the way and at the end.", file="written"),
    Option("save_predictions", File, "FOLDER", "Write the predictions there, for eval to read again.",
           file="written", commands="eval"),
    Option("resume", bool, "", "Go on from the state file, if it exists.", False),
    Option("checkpoint_every", float, "SECONDS", "Time between saves.", least=0),
    Option("shard", str | tuple[int, int], "I/N", "Score the I-th of N parts of the data, counting from 1."),
    Option("scheduler", str, "ADDRESS", "Spread the work over this dask.distributed cluster."),
    Option("progress", Callable[[int, int | None], None], "", "Called with the samples done and the total.",
           only="Python"),
    commands=_RUNS,
) | _group(
    "Gates and intervals",
    Option("require", Gates, "GATE", "A condition to pass, as in 'accuracy>=0.98' or 'recall[cat]>=0.9'."),
    Option("max_drop", Gates, "GATE", "The most that a figure may worsen: accuracy=0.01, or accuracy=1%.",
           commands="compare report"),
    Option("max_class_drop", Gates, "GATE", "The most that any class may worsen: recall=0.05.",
           commands="compare report"),
    Option("max_drift", float, "D", "The distance that a device may move.", 0.1, least=0, commands="drift"),
    Option("min_support", int, "N", "Class gates pass over smaller classes.", 1, least=0),
    Option("seed", int, "N", "The seed of the intervals.", 0, least=0),
    commands=_REPORTS,
) | _group(
    "Repair",
    Option("fix", File, "OUT.onnx", "Write the repaired model.", file="written"),
    Option("remedies", Words, "A,B", "What a repair may use.", ",".join(REMEDIES), parse=_remedies),
    commands="diagnose",
) | _group(
    "Reports",
    Option("json", File, "FILE|-", "Write JSON; with -, print it alone.", commands=f"{_REPORTS} demo drift"),
    Option("markdown", File, "FILE|-", "Write the report as Markdown."),
    Option("junit", File, "FILE|-", "Write the gates as JUnit XML."),
    Option("html", File, "FILE|-", "Write one offline page, with curves and pictures."),
    Option("all_rows", bool, "", "Print every row of long tables."),
    commands=f"{_REPORTS} drift", only="command line",
) | _group(
    "The graph",
    Option("out", File, "FILE", "The same as DESTINATION.", flags="-o --out", only="command line"),
    Option("target_dtype", str, "TYPE", "The dtype of `target`: int64, or float32 for real values.",
           commands="export"),
    Option("weighted", bool, "", "Add the input `weight`, one for each sample.", False),
    Option("values", bool, "", "Output the metrics' values, beside the next state.", True,
           flags="--values/--no-values"),
    Option("capacity", int, "N", "How many detections the state holds; 65,536 by default.", least=1),
    Option("profile", str, "NAME", "The static form that accelerators take.", choices=("npu",)),
    commands=_GRAPHS,
) | _group(
    "The files",
    Option("format", str, "FORMAT", "Bare values, or numpy's files.", "raw", choices=("raw", "npy")),
    Option("channels_last", bool, "", "Write NCHW images as NHWC, which converted models often take.", False),
    commands="inputs",
)
# fmt: on
# `inputs` reads data as `eval` does. Labels serve it only to check the preprocessing.
OPTIONS |= {
    name: option._replace(commands=f"{option.commands} inputs")
    for name, option in OPTIONS.items()
    if (option.group in ("Classes and labels", "Speech and OCR", PREPROCESSING) and "eval" in option.commands)
    or name in ("config", "split", "images", "pair_by", "decimal", "header", "output", "task")
}
OPTIONS |= {
    f"{side}_{name}": option._replace(name=f"{side}_{name}", default=None, commands="compare", side=side)
    for side in SIDES
    for name, option in OPTIONS.items()
    if "model" in option.about
}
OPTIONS |= {
    name: option._replace(commands=f"{option.commands} diagnose")
    for name, option in OPTIONS.items()
    if "compare" in option.commands
    and name not in ("state", "resume", "checkpoint_every", "shard", "scheduler")
    and name.rpartition("_")[2] not in ("like", "dtype", "shape")
}


def options_of(command: str, interface: str = "Python") -> dict[str, Option]:
    offered = (each for each in OPTIONS.values() if each.only in (None, interface))
    return {each.name: each for each in offered if command in each.commands.split()}


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that have a value, each in its one form. A key that is no option stays as it is."""
    given = {key: value for key, value in values.items() if value is not None}
    return given | {key: OPTIONS[key].check(value) for key, value in given.items() if key in OPTIONS}


def about_sides(command: str, spell: Callable[[str], str]) -> str:
    """The one sentence that stands for the options of each side, if the command has any."""
    names = [name.partition("_")[2] for name, each in options_of(command).items() if each.side == SIDES[0]]
    sentence = (
        f"An option about a model can be given for one side, as in {spell('candidate_mean')} or "
        f"{spell('baseline_preprocess')}, and then wins over the shared one: {', '.join(map(spell, names))}."
    )
    return textwrap.fill(sentence, 76, break_on_hyphens=False) if names else ""
