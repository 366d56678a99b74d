"""Models simple enough to predict by hand, and data for them. Red is an ant, green a bee and blue a cat."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner
from PIL import Image

from graphmetrics.cli import main

NAMES = ["ant", "bee", "cat"]
COMMAND = [sys.executable, "-m", "graphmetrics.cli"]


def model(text, path="model.onnx", *, names=None, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> toy {text}')
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    if names:
        onnx.helper.set_model_props(proto, {"names": json.dumps(names)})
    onnx.save(proto, path)
    return str(path)


def colours(path="model.onnx", *, names=NAMES, batch="N", size="8, 8", mix=None):
    """Scores each class by the mean of its channel."""
    mix = np.eye(3) if mix is None else mix
    text = f"""(float[{batch}, 3, {size}] image) => (float[{batch}, {mix.shape[1]}] logits) {{
        means = ReduceMean<axes=[2, 3], keepdims=0>(image)
        logits = MatMul(means, mix) }}"""
    return model(text, path, names=names, mix=mix.astype("f"))


def segmenter(path="model.onnx", *, size="8, 8", names=NAMES):
    return model(
        f"(float[N, 3, {size}] image) => (float[N, 3, {size}] y) {{ y = Identity(image) }}", path, names=names
    )


def brightness(path="model.onnx"):
    """One channel: positive where a grey image is bright."""
    text = "(float[N, 1, 8, 8] image) => (float[N, 1, 8, 8] y) { z = Sub(image, half) y = Sigmoid(z) }"
    return model(text, path, half=np.array(127.5, "f"))


def passthrough(path="model.onnx", *, classes=3, batch="N", op="Identity"):
    return model(f"(float[{batch}, {classes}] x) => (float[{batch}, {classes}] y) {{ y = {op}(x) }}", path)


def paint(ids):
    return (np.eye(3)[ids] * 255).astype(np.uint8)


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def class_folders(counts, root="data"):
    for name, count in counts.items():
        for at in range(count):
            save_image(f"{root}/{name}/{at}.png", paint(np.full((10 + at % 3, 12), NAMES.index(name))))
    return root


def noisy_scores(count, classes=3, *, seed=0, signal=1.5):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=count)
    scores = random.normal(size=(count, classes)).astype("f")
    scores[np.arange(count), labels] += signal
    return scores, labels


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == code, result.output
    assert "Traceback" not in result.output
    return result


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", "-", code=code).stdout)


def refusal(*arguments):
    result = cli(*arguments, code=2)
    assert not result.stdout
    # Anything but ValueError and OSError is printed with its type's name.
    assert "Error: " not in result.stderr.removeprefix("Error: ") or "onnxruntime" in result.stderr.lower()
    return result.stderr


def process(*arguments):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def counts_of(report):
    """A JSON report without what differs between reruns: timings, and where the files were."""
    if isinstance(report, dict):
        return {
            key: counts_of(value)
            for key, value in report.items()
            if key not in ("model", "data", "versions", "read_as")
        }
    return report


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(map(str, lines)) + "\n")
    return path


def arrays(**named):
    np.savez("data.npz", **named)
    return "data.npz"


def supports(report):
    return [row["support"] for row in report["classes"]]


def read_as(report):
    return {each["what"]: each["value"] for each in report["read_as"]}
