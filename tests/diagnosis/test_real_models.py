"""Other people's networks, quantized by onnxruntime's tool."""

import numpy as np
import onnx
import planting
import pytest
from PIL import Image

import graphmetrics as gm

pytestmark = pytest.mark.slow
IMAGENET = {"preprocess": "imagenet", "resize": 224}


@pytest.fixture(scope="module")
def crops(shared_data):
    """Five squares of each photograph."""
    random, found = np.random.default_rng(0), []
    for path in sorted((shared_data / "detection/photos/images").iterdir()):
        image = Image.open(path).convert("RGB")
        for _ in range(5):
            side = int(min(image.size) * random.uniform(0.5, 1))
            x, y = (int(random.integers(each - side + 1)) for each in image.size)
            found.append(
                np.asarray(image.crop((x, y, x + side, y + side)).resize((224, 224), Image.BILINEAR))
            )
    return {"x": np.stack(found)}


def remedies(report):
    onnx.checker.check_model(report.fix["path"], full_check=True)
    return [each["remedy"] for each in report.fix["changed"]]


def test_yolox_nano(shared_data, tmp_path):
    folder = shared_data / "detection"
    models = (folder / f"models/yolox_nano{kind}.onnx" for kind in ("", ".int8"))
    data = folder / "photos/instances.json"
    options = {"images": folder / "photos/images", "preprocess": "yolox", "nms_iou": 0.65}
    report = gm.diagnose(*models, data, fix=tmp_path / "fixed.onnx", **options)
    assert {each["tensor"] for each in report.layers[:5]} >= {"687", "1177", "1180"}
    assert len(remedies(report)) <= 15
    assert gm.evaluate(tmp_path / "fixed.onnx", data, **options).metrics["map"] >= 0.34


def test_the_collapsed_mobilenet_without_labels(shared_data, crops, tmp_path):
    models = (shared_data / f"mobilenet/mobilenetv3_small{kind}.onnx" for kind in ("", ".int8"))
    report = gm.diagnose(*models, crops, fix=tmp_path / "fixed.onnx", **IMAGENET)
    assert report.passed
    assert report.fix["comparison"]["damage"] < 0.07 < 3 < report.damage
    assert remedies(report).count("float") < 126 / 3


def test_resnet18_with_weights_by_tensor(root, crops, tmp_path, monkeypatch):
    from onnxruntime.quantization.shape_inference import quant_pre_process

    monkeypatch.syspath_prepend(root / "tests" / "export")
    import resnet18

    quant_pre_process(resnet18.float_model(), tmp_path / "fused.onnx", skip_symbolic_shape=True)
    x = (crops["x"][::6] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = np.ascontiguousarray(x.transpose(0, 3, 1, 2), np.float32)
    candidate = planting.quantize(tmp_path / "fused.onnx", x, per_channel=False, reduce_range=False)
    report = gm.diagnose(resnet18.float_model(), candidate, crops, fix=tmp_path / "fixed.onnx", **IMAGENET)
    assert {(each["kind"], each["cause"]) for each in report.layers[:5]} == {
        ("weight", "channels need their own scales")
    }
    assert report.passed
    assert "float" not in remedies(report)


def test_an_old_export_with_a_fixed_batch(shared_data, tmp_path):
    with np.load(shared_data / "mnist_test.npz") as data:
        x, y = data["x"][:600], data["y"][:600]
    model = onnx.version_converter.convert_version(onnx.load(shared_data / "mnist_cnn.onnx"), 11)
    source = planting.save(model, tmp_path / "newer.onnx")
    candidate = planting.quantize(source, x[:1] / np.float32(255 * 30), per_channel=False)
    fixed = tmp_path / "fixed.onnx"
    report = gm.diagnose(shared_data / "mnist_cnn.onnx", candidate, (x, y), scale="1/255", fix=fixed)
    assert (report.needs_repair, report.passed, set(remedies(report))) == (True, True, {"range"})
