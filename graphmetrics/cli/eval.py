from typing import Any

import click

from graphmetrics import evaluation
from graphmetrics.cli.delivery import deliver
from graphmetrics.cli.options import Command


@click.command("eval", cls=Command)
@click.argument("model")
@click.argument("data", required=False)
def command(model: str, data: str | None, **options: Any) -> None:
    """Score MODEL on DATA.

    MODEL is an .onnx file, a Luxonis NN Archive, a folder of another runtime's outputs, or saved predictions:
    FILE or FILE:NAME. DATA is a folder of class folders, a folder that holds images/ and masks/, a CSV or TSV
    manifest, an .npz or an .npy. Saved predictions that hold their labels need no DATA.
    """
    deliver(evaluation.evaluate, [model, data], options)
