"""The options of `eval`, `compare` and `report`. One not given stays None, so `--config` can set it."""

import re
from pathlib import Path

import click
from click import option

from graphmetrics.cli.options import device_options, provider_option, together

_FILE = click.Path(dir_okay=False, path_type=Path)

_SEVERAL = re.compile(r"--(scale|mean|std|resize|crop|dequantize)(=|$)")
_NUMBERS = re.compile(r"[-+.\d][-+.\d/,e]*(?<=[\d.,])\]?")


class RunCommand(click.Command):
    """Takes `--mean 0.485 0.456 0.406` too: an option of click's has a fixed number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            # The last word is such an option's value: "--mean=0.485", or what follows a bare "--mean".
            last, before = ["", "", *words][:-3:-1]
            is_value = _SEVERAL.match(last) if "=" in last else _SEVERAL.fullmatch(before)
            if is_value and _NUMBERS.fullmatch(word) and not Path(word).exists():
                words[-1] += f" {word}"
            else:
                words.append(word)
        return super().parse_args(ctx, words)


data_options = together(
    option("--config", type=_FILE, help="A YAML file of these options, and of metrics for each output."),
    option(
        "--classes", metavar="FILE", help="Class names in the model's order: a file, an NN Archive, or a,b,c."
    ),
    option(
        "--labels", "--masks", metavar="WHERE", help="The labels' column, array, file, or folder of masks."
    ),
    option("--split", metavar="NAME", help="The part of a folder to score, such as val."),
    option(
        "--pair-by", metavar="HOW", help="How two files' rows pair up: COLUMN, OURS=THEIRS, order or number."
    ),
    option("--decimal", metavar="MARK", help="point or comma, where a table's numbers could have either."),
    option(
        "--mask-colors", metavar="FILE", help="The table of a colour mask's classes, with rows name,r,g,b."
    ),
    option("--mask-orientation", metavar="WAY", help="upright or stored: how masks lie on turned images."),
    option(
        "--score-at", metavar="SIZE", help="Score masks at the size of the labels (default) or the output."
    ),
    option(
        "--label-map", metavar="MAP", help="Label to class: a file, or pairs such as '0=0,255=ignore,*=1'."
    ),
    option("--label-offset", type=int, metavar="N", help="Added to each label, as for a background output."),
    option("--label-kind", metavar="KIND", help="names or indices, where integers could be either."),
    option("--ignore-index", type=int, metavar="N", help="The label of samples or pixels that do not count."),
    option(
        "--slice", "slices", multiple=True, metavar="COLUMN", help="Break the figures down by it. Repeatable."
    ),
    option("--output", metavar="NAME", help="The model's output to score."),
    option("--task", metavar="TASK", help="binary, multiclass, multilabel or regression."),
    option("--scores", metavar="KIND", help="What the output holds: logits, probabilities or labels."),
    option("--dequantize", metavar="SCALE,ZERO_POINT", help="Turns integer codes, or percent, into scores."),
    option("--class-axis", type=int, metavar="N", help="The output's axis of classes."),
    option(
        "--threshold", type=float, metavar="P", help="The probability above which a label is predicted [0.5]."
    ),
    option("--curves/--no-curves", default=None, help="Keep ROC, PR and calibration statistics."),
)

preprocessing_options = together(
    option(
        "--preprocess",
        metavar="NAME|FILE",
        help="imagenet, inception, clip, caffe, unit, raw; or Hugging Face's or timm's JSON file.",
    ),
    option(
        "--resize", metavar="N|HxW", help="Resize the shorter side, or both; then crop to the model's size."
    ),
    option("--crop", metavar="N|HxW", help="Crop the centre."),
    option("--letterbox", is_flag=True, default=None, help="Keep proportions, and pad with black."),
    option(
        "--interpolation",
        metavar="NAME",
        help="bilinear (default), linear (OpenCV's), bicubic, nearest, lanczos or box.",
    ),
    option("--color", metavar="ORDER", help="The model's channel order: rgb (default) or bgr."),
    option("--scale", metavar="S", help="Pixels become (pixel * scale - mean) / std. Takes 1/255."),
    option("--mean", metavar="M[,M,M]", help="One value, or one for each channel."),
    option("--std", metavar="S[,S,S]", help="One value, or one for each channel."),
)

running_options = together(
    device_options,
    option("--metrics-provider", help="The provider of the metric graphs, if it is not the model's."),
    provider_option("metrics-", "the metrics' provider"),
    option("--batch-size", type=int, metavar="N", help="Samples a call, where the model leaves it open."),
    option("--state", type=_FILE, help="Save the counts to this file, on the way and at the end."),
    option("--resume", is_flag=True, help="Go on from --state, if it exists."),
    option("--checkpoint-every", type=click.FloatRange(min=0), metavar="SECONDS", help="Time between saves."),
    option("--shard", metavar="I/N", help="Score the I-th of N parts of the data, counting from 1."),
    option("--scheduler", metavar="ADDRESS", help="Spread the work over this dask.distributed cluster."),
)

drop_options = together(
    option("--max-drop", multiple=True, metavar="GATE", help="Such as accuracy=0.01, or 1% of the baseline."),
    option("--max-class-drop", multiple=True, metavar="GATE", help="Such as recall=0.05, for every class."),
)

report_options = together(
    option(
        "--require", multiple=True, metavar="GATE", help="Such as 'accuracy>=0.98' or 'recall[cat]>=0.9'."
    ),
    option(
        "--min-support", type=click.IntRange(min=0), default=1, help="Class gates pass over smaller classes."
    ),
    option("--seed", type=click.IntRange(min=0), default=0, help="The seed of the intervals."),
    option("--json", metavar="FILE|-", help="Write the JSON report; with -, print it and nothing else."),
    option("--markdown", metavar="FILE|-", help="Write the report as Markdown."),
    option("--junit", metavar="FILE|-", help="Write the gates as JUnit XML."),
    option("--html", metavar="FILE|-", help="Write one offline page, with curves and pictures."),
    option("--all-rows", is_flag=True, help="Print every row of long tables."),
)
