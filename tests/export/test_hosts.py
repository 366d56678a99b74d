"""The hosts in runtime/, built and run. `.ci/setup.d/hosts.sh` installs what they need."""

import json
import shutil
import subprocess

import bare
import detectors
import numpy as np
import onnx
import pytest
import zoo
from click.testing import CliRunner
from safetensors import safe_open
from sklearn.linear_model import LogisticRegression

import graphmetrics as gm
from graphmetrics import demo
from graphmetrics.cli import main
from graphmetrics.evaluation import merge

SAMPLES = 101


@pytest.fixture(scope="module", params=["c", pytest.param("js", marks=pytest.mark.slow)])
def command(request, root, tmp_path_factory):
    folder, installed = tmp_path_factory.mktemp("host"), root / ".cache" / f"onnxruntime-{request.param}"
    tool = {"c": "cc", "js": "node"}[request.param]
    if not installed.is_dir() or not shutil.which(tool):
        pytest.skip(f"needs {tool}, and onnxruntime for it: run .ci/setup.d/hosts.sh")
    if request.param == "js":
        (folder / "node_modules").symlink_to(installed / "node_modules")
        return [tool, shutil.copy(root / "runtime" / "js" / "host.mjs", folder)]
    flags = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-o", folder / "host"]
    headers = ["-isystem", installed / "include" / "onnxruntime" / "core" / "session"]
    library = [f"-L{installed / 'lib'}", f"-Wl,-rpath,{installed / 'lib'}", "-lonnxruntime"]
    subprocess.run([tool, *flags, *headers, root / "runtime" / "c" / "host.c", *library], check=True)
    return [folder / "host"]


@pytest.fixture
def host(command, tmp_path):
    def run(graph, **arrays):
        for name, array in arrays.items():
            np.save(tmp_path / name, array)
        files = [f"{name}={tmp_path / name}.npy" for name in arrays]
        return subprocess.run(
            [*command, graph, tmp_path / "state.safetensors", *files], capture_output=True, text=True
        )

    return run


@pytest.fixture
def measure(host, tmp_path):
    """The printed values and the loaded state."""

    def run(graph, **arrays):
        done = host(graph, **arrays)
        assert done.returncode == 0, done.stderr
        lines = (line.split(": ") for line in done.stdout.splitlines())
        return {name: np.array(text.split(), float) for name, text in lines}, gm.load(
            tmp_path / "state.safetensors"
        )

    return run


def assert_same_state(loaded, expected):
    assert loaded.state().keys() == expected.state().keys()
    for name, tensor in expected.state().items():
        if tensor.dtype.kind == "i":
            np.testing.assert_array_equal(loaded.state()[name], tensor, err_msg=name, strict=True)
        else:
            np.testing.assert_allclose(loaded.state()[name], tensor, rtol=1e-6, err_msg=name)


def scores_and_labels(classes):
    random = np.random.default_rng(0)
    target = random.integers(0, classes, SAMPLES)
    return (random.normal(size=(SAMPLES, classes)) + np.eye(classes)[target]).astype(np.float32), target


def test_an_exported_collection_counts_as_python_does(measure, tmp_path):
    classes = ['say "cheese"', "back\\slash", "naïve 猫"]
    suite = gm.MetricCollection(
        {
            "accuracy": gm.Accuracy(classes=classes),
            "f1": gm.F1Score(classes=classes, average="none"),
            "matrix": gm.ConfusionMatrix(classes=classes),
            "auroc": gm.AUROC(classes=classes),
        }
    )
    suite.export(tmp_path / "suite.onnx")
    preds, target = scores_and_labels(3)
    values, loaded = measure(tmp_path / "suite.onnx", preds=preds, target=target)
    suite.update(preds, target)
    expected, restored = suite.compute(), loaded.compute()
    assert values["accuracy"] == restored["accuracy"] == np.mean(preds.argmax(1) == target)
    assert (
        values["matrix"].tolist()
        == restored["matrix"].ravel().tolist()
        == expected["matrix"].ravel().tolist()
    )
    assert values["auroc"] == pytest.approx(expected["auroc"], abs=1e-4)
    assert restored["f1"] == expected["f1"]


def test_detections(measure, tmp_path):
    random, metric = np.random.default_rng(0), gm.MeanAveragePrecision(box_format="xywh")
    boxes, labels = random.uniform(5, 120, (SAMPLES, 6, 4)).astype("f4"), random.integers(-1, 3, (SAMPLES, 6))
    preds = {"boxes": boxes + random.uniform(0, 9, boxes.shape).astype("f4"), "labels": labels}
    preds["scores"] = random.random(labels.shape, "f4")
    target = {"boxes": boxes[:, :4], "labels": labels[:, :4], "image_id": np.arange(SAMPLES)}
    target |= {"iscrowd": 0 * labels[:, :4], "area": np.full((SAMPLES, 4), np.nan, "f4")}
    arrays = {f"preds.{k}": v for k, v in preds.items()} | {f"target.{k}": v for k, v in target.items()}
    metric.export(tmp_path / "map.onnx")
    values, loaded = measure(tmp_path / "map.onnx", **arrays)
    metric.update(preds, target)
    assert_same_state(loaded, metric)
    assert {name: values[name][0] for name in metric.means} == pytest.approx(metric.compute(), abs=1e-12)
    loaded.merge(metric)
    assert loaded.compute()["mar_100"] == pytest.approx(values["mar_100"][0])
    metric.export(tmp_path / "map.onnx", capacity=300)
    values, loaded = measure(tmp_path / "map.onnx", **arrays)
    assert values["state.0.overflow"] == loaded.overflow > 0
    assert np.isnan(values["map"])


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(form, marks=[pytest.mark.slow] * (form != "yolox"))
        for form in ("yolox", "boxes", "detr", "maps")
    ],
)
def test_two_devices_with_a_detector_give_the_figures_of_eval(measure, tmp_path, form):
    model = detectors.write_detector(tmp_path / "model.onnx", form, shift=2)
    truths, images = detectors.write_coco(tmp_path), tmp_path / "images"
    steps = {"letterbox": True, "pad": 114, "interpolation": "linear", "scale": 1}
    wanted = gm.evaluate(model, truths, images=images, **steps)["metrics"]
    metric = gm.MeanAveragePrecision(classes=detectors.NAMES)
    (graph,) = gm.attach(model, metric, tmp_path / "out.onnx", box_format="xyxy" if form == "boxes" else None)
    arrays, states = detectors.as_a_device_feeds(truths, images, centred=True), []
    for part in slice(2), slice(2, None):
        measure(graph, **{name: each[part] for name, each in arrays.items()})
        states.append((tmp_path / "state.safetensors").rename(tmp_path / f"{part.start}.safetensors"))
    done = CliRunner().invoke(main, ["report", *map(str, states), "--json", "-"])
    found = json.loads(done.stdout)["metrics"]
    assert 0.3 < wanted["map"] < 0.9
    for name in metric.means:
        np.testing.assert_allclose(np.float64(found[name]), wanted[name], atol=1e-12, err_msg=name)


def test_weights_and_masks(measure, tmp_path):
    random = np.random.default_rng(1)
    preds, target = random.random((SAMPLES, 6, 5)).astype(np.float16), random.integers(0, 2, (SAMPLES, 6, 5))
    weight = random.integers(0, 9, SAMPLES).astype(np.float32) / 4
    metric = gm.JaccardIndex(task="binary")
    metric.export(tmp_path / "iou.onnx", shape=("batch", "height", "width"), dtype="float16", weighted=True)
    values, loaded = measure(tmp_path / "iou.onnx", preds=preds, target=target, weight=weight)
    metric.update(preds, target, sample_weight=weight)
    assert values["BinaryJaccardIndex"] == loaded.compute() == metric.compute()
    assert_same_state(loaded, metric)


def test_bad_samples_are_counted_and_shown(measure, tmp_path):
    gm.Accuracy(num_classes=3).export(tmp_path / "accuracy.onnx")
    preds, target = scores_and_labels(3)
    preds[0, 1], target[1], target[2] = np.nan, -1, 3
    values, _ = measure(tmp_path / "accuracy.onnx", preds=preds, target=target)
    assert values["state.0.invalid"] == 3
    assert values["MulticlassAccuracy"] == np.mean(preds[3:].argmax(1) == target[3:])


def test_an_attached_model_with_two_inputs(measure, tmp_path):
    source, metric = zoo.save(zoo.text_classifier(), tmp_path), gm.ConfusionMatrix()
    gm.attach(source, metric, tmp_path / "out.onnx")
    random = np.random.default_rng(2)
    arrays = {
        "input_ids": random.integers(0, 100, (SAMPLES, 9)),
        "attention_mask": np.ones((SAMPLES, 9), np.int64),
    }
    target = random.integers(0, 2, SAMPLES)
    _, loaded = measure(tmp_path / "out.onnx", target=target, **arrays)
    metric.update(np.concatenate([batch["logits"] for batch in bare.run(source, arrays)]), target)
    assert_same_state(loaded, metric)


def test_an_attached_model_with_zipmap(measure, tmp_path):
    estimator = LogisticRegression()
    model, x, y = zoo.scikit_learn(estimator)
    gm.attach(zoo.save(model, tmp_path), gm.Accuracy(), tmp_path / "out.onnx")
    values, _ = measure(tmp_path / "out.onnx", X=x, target=y)
    assert values["MulticlassAccuracy"] == estimator.score(x, estimator.classes_[y])


def test_mnist(measure, shared_data, tmp_path):
    data = np.load(shared_data / "mnist_test.npz")
    gm.attach(shared_data / "mnist_cnn.onnx", gm.Accuracy(), tmp_path / "out.onnx", values=False)
    arrays = {"Input3": (data["x"] / 255).astype(np.float32), "target": data["y"].astype(np.int64)}
    _, loaded = measure(tmp_path / "out.onnx", **arrays)
    assert loaded.compute() == 0.989


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda preds, target: {"preds": preds}, "give the input target"),
        (lambda preds, target: {"preds": preds, "target": target, "weight": target}, "takes 2 files"),
        (lambda preds, target: {"preds": preds.astype(np.float64), "target": target}, "must hold <f4"),
        (lambda preds, target: {"preds": np.asfortranarray(preds), "target": target}, "C order"),
        (lambda preds, target: {"preds": preds, "target": target[1:]}, "different numbers of samples"),
        (lambda preds, target: {"preds": preds, "target": target[:, None]}, "target"),
    ],
)
def test_wrong_files_are_refused(host, tmp_path, change, cause):
    gm.Accuracy(num_classes=3).export(tmp_path / "accuracy.onnx")
    done = host(tmp_path / "accuracy.onnx", **change(*scores_and_labels(3)))
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (tmp_path / "state.safetensors").exists()


def test_a_plain_model_is_refused(host, tmp_path):
    done = host(zoo.save(zoo.linear(), tmp_path), x=np.zeros((2, 8), np.float32))
    assert (done.returncode, "holds no metrics" in done.stderr) == (2, True)


@pytest.mark.parametrize("attached", [False, True])
def test_the_npu_profile_is_padded_and_drained(measure, tmp_path, attached):
    suite = gm.MetricCollection(
        {"f1": gm.F1Score(task="binary"), "matrix": gm.ConfusionMatrix(task="binary")}
    )
    preds, target = scores_and_labels(2)
    preds, graph = preds[:, 1].copy(), tmp_path / "npu.onnx"
    if attached:
        model = zoo.build("(float[N] preds) => (float[N] y) { half = Neg(preds)  y = Neg(half) }")
        gm.attach(zoo.save(model, tmp_path), suite, graph, profile="npu", batch_size=16)
    else:
        suite.export(graph, profile="npu", batch_size=16)
    values, loaded = measure(graph, preds=preds, target=target.astype(np.int32))
    suite.update(preds, target)
    assert values == {"state.0.invalid": 0}
    assert loaded["matrix"].compute().tolist() == suite["matrix"].compute().tolist()
    assert loaded.state()["0.saw_logits"] == 1


def test_a_state_is_sealed_and_names_its_run_and_its_model(measure, tmp_path):
    preds, target = scores_and_labels(3)
    for name, sha256 in {"first": "a" * 64, "second": "a" * 64, "other": "b" * 64}.items():
        gm.Accuracy(task="multiclass", classes=["a", "b", "c"]).export(tmp_path / "graph.onnx")
        graph = onnx.load(tmp_path / "graph.onnx")
        metadata = {entry.key: entry.value for entry in graph.metadata_props} | {"graphmetrics.model": sha256}
        onnx.helper.set_model_props(graph, metadata | {"author": "somebody"})
        onnx.save(graph, tmp_path / "graph.onnx")
        measure(tmp_path / "graph.onnx", preds=preds, target=target)
        with safe_open((tmp_path / "state.safetensors").rename(tmp_path / name), "numpy") as file:
            saved = file.metadata()
        assert saved.keys() - metadata.keys() == {"graphmetrics.crc32", "graphmetrics.streams"}
        assert metadata.items() <= saved.items()

    assert merge(tmp_path / "first", tmp_path / "second")["samples"] == 2 * SAMPLES
    with pytest.raises(ValueError, match="different models"):
        merge(tmp_path / "first", tmp_path / "other")
    with pytest.raises(ValueError, match="checksum"):
        gm.from_bytes((tmp_path / "first").read_bytes()[:-1] + b"\1")


@pytest.mark.parametrize("form", [{}, {"profile": "npu", "batch_size": 4}], ids=["plain", "npu"])
def test_a_profile_goes_from_a_host_to_drift(host, tmp_path, form):
    model, pixels = demo.FOLDER / "model.onnx", np.load(demo.FOLDER / "data.npz")["x"].astype(np.float32)
    gm.attach(model, gm.ScoreProfile(), tmp_path / "field.onnx", **form)
    gm.evaluate(model, pixels[:200], no_labels=True, state=tmp_path / "reference")
    for images, distance in (pixels[:200], 0), (pixels[200:400, :, ::-1].copy(), pytest.approx(0.6, abs=0.3)):
        assert host(tmp_path / "field.onnx", pixels=images).returncode == 0
        report = gm.drift(tmp_path / "reference", tmp_path / "state.safetensors")
        assert (report["fleet"]["samples"], report["fleet"]["distance"], report["warnings"]) == (
            200,
            distance,
            [],
        )
    if form:  # no label could mark the padding
        assert "multiple of the graph's batch" in host(tmp_path / "field.onnx", pixels=pixels[:5]).stderr
