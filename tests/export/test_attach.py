import json
import logging
import shutil
import subprocess
import sys

import bare
import numpy as np
import onnx
import pytest
import resnet18
import zoo
from sklearn import metrics as oracle
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

import graphmetrics as gm
from graphmetrics.model import read_model
from graphmetrics.tasks import read_head

SAMPLES = 30
NEWEST = onnx.defs.onnx_opset_version()


def suite():
    return gm.MetricCollection({"accuracy": gm.Accuracy(), "f1": gm.F1Score(average="macro")})


def inputs_for(path):
    random = np.random.default_rng(5)
    arrays = {}
    for port in read_model(path).inputs:
        shape = [SAMPLES] + [size if isinstance(size, int) else 6 for size in port.shape[1:]]
        draw = random.normal(size=shape) if port.dtype.kind == "f" else random.integers(0, 2, shape)
        arrays[port.name] = draw.astype(port.dtype)
    return arrays


def output_of(path, arrays, name=None):
    results = bare.run(path, arrays)
    return np.concatenate([batch[name or next(iter(batch))] for batch in results])


def run_attached(source, attached, arrays, target):
    """The last values, having checked the file, its interface and every bit of the model's own outputs."""
    onnx.checker.check_model(attached, full_check=True)
    before, after = bare.run(source, arrays), bare.run(attached, arrays | {"target": target})
    for original, joined in zip(before, after, strict=True):
        assert list(joined)[: len(original)] == list(original)
        for name, value in original.items():
            same = isinstance(value, list) or value.dtype == object
            assert list(joined[name]) == list(value) if same else joined[name].tobytes() == value.tobytes()
    return after[-1]


def noisy(predicted, classes):
    random = np.random.default_rng(6)
    wrong = random.random(predicted.shape) < 0.3
    return np.where(wrong, random.integers(0, classes, predicted.shape), predicted).astype(np.int64)


def check_suite(source, folder, predicted, classes, arrays, **options):
    target, path = noisy(predicted, classes), folder / "model.eval.onnx"
    assert gm.attach(source, suite(), path, **options) == [path]
    values = run_attached(source, path, arrays, target)
    assert values["accuracy"] == pytest.approx(np.mean(predicted == target), abs=1e-12)
    f1 = oracle.f1_score(target.ravel(), predicted.ravel(), average="macro" if classes > 2 else "binary")
    assert classes == 2 or values["f1"] == pytest.approx(f1, abs=1e-12)
    return path


CHANNELS_LAST = {"tail": "y = Transpose<perm = [0, 2, 3, 1]>(z)", "output": "float[N, H, W, 4]"}
MODELS = {
    "initializers as inputs at IR 3": (lambda: zoo.convnet(opset=8, ir=3, listed=True), 1),
    "initializers as inputs at IR 8": (lambda: zoo.convnet(listed=True), 1),
    "quantized at IR 3": (zoo.quantized_ir3, 1),
    "batch freed on the input alone": (zoo.stale_batch, 1),
    "fixed batch": (zoo.fixed_batch, 1),
    "channels first": (zoo.segmenter, 1),
    "channels last": (lambda: zoo.segmenter(**CHANNELS_LAST), 3),
    "sizes not declared": (lambda: zoo.segmenter(output="float[?, ?, ?, ?]"), 1),
    "float16 with trailing ones": (zoo.half, 1),
    "uint8 probabilities": (zoo.quantized_output, 1),
    "uint8 logits": (lambda: zoo.quantized_output(last="Identity", scale=0.1, zero_point=90), 1),
    "clashing names": (zoo.clashing_names, 1),
    "two text inputs": (zoo.text_classifier, 1),
    **{f"opset {n}": (lambda n=n: zoo.convnet(opset=n, ir=3 if n < 9 else 8), 1) for n in range(9, 27)},
    "opset 7": (lambda: zoo.convnet(opset=7, ir=3, listed=True), 1),
}


@pytest.mark.parametrize("case", MODELS)
def test_attached_models_keep_their_bits_and_count_right(tmp_path, case):
    build, axis = MODELS[case]
    source = zoo.save(build(), tmp_path)
    arrays = inputs_for(source)
    scores = output_of(source, arrays)
    predicted = scores.argmax(axis)
    predicted = predicted.reshape(SAMPLES) if predicted.size == SAMPLES else predicted
    path = check_suite(source, tmp_path, predicted, scores.shape[axis], arrays)
    opset = read_model(source).opset
    assert read_model(path).opset == (opset if opset >= 16 else 18)


def test_the_newest_opset_is_kept_though_nothing_here_may_run_it(tmp_path):
    source = zoo.save(zoo.linear(opset=NEWEST, ir=onnx.IR_VERSION), tmp_path)
    (path,) = gm.attach(source, suite(), tmp_path / "out.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert read_model(path).opset == NEWEST


def test_weights_leave_the_inputs_of_an_ir3_model(tmp_path):
    source = zoo.save(zoo.convnet(opset=8, ir=3, listed=True), tmp_path)
    (path,) = gm.attach(source, suite(), tmp_path / "out.onnx")
    names = [value.name for value in onnx.load(path).graph.input]
    assert [name for name in names if not name.startswith("state.")] == ["x", "target"]


def test_a_qdq_model(tmp_path):
    plain = zoo.save(zoo.convnet(), tmp_path)
    arrays = inputs_for(plain)
    source = zoo.quantize(plain, tmp_path / "int8.onnx", [arrays])
    check_suite(source, tmp_path, output_of(source, arrays).argmax(1), 5, arrays)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_an_index_output(tmp_path, keepdims):
    source = zoo.save(zoo.argmax(keepdims=keepdims), tmp_path)
    arrays = inputs_for(source)
    check_suite(source, tmp_path, output_of(source, arrays).ravel(), 5, arrays)
    with pytest.raises(ValueError, match=r"scores|indices"):
        gm.attach(source, gm.AUROC(), tmp_path / "auroc.onnx")


@pytest.mark.parametrize(("output", "classes"), [("kind", 5), ("colour", 3)])
def test_each_of_several_heads(tmp_path, output, classes):
    source = zoo.save(zoo.two_heads(), tmp_path)
    arrays = inputs_for(source)
    check_suite(source, tmp_path, output_of(source, arrays, output).argmax(1), classes, arrays, output=output)


@pytest.mark.parametrize("opset", [None, 12])
@pytest.mark.parametrize("kind", [LogisticRegression, lambda: RandomForestClassifier(5, random_state=0)])
def test_scikit_learn_with_zipmap(tmp_path, kind, opset):
    estimator = kind()
    model, x, y = zoo.scikit_learn(estimator, target_opset=opset)
    source, recall = zoo.save(model, tmp_path), gm.Recall(average="none")
    (path,) = gm.attach(source, gm.MetricCollection({"recall": recall}), tmp_path / "out.onnx")
    values = run_attached(source, path, {"X": x}, y)
    labels = output_of(source, {"X": x})
    expected = oracle.recall_score(estimator.classes_[y], labels, average=None)
    np.testing.assert_allclose(values["recall"], expected)
    assert "versicolor" in read_model(path).metadata["graphmetrics.classes"]


@pytest.mark.parametrize("labels", [(0, 1), (0, 1, 2), ("a", "b")])
@pytest.mark.parametrize(
    "kind", [LinearSVC, RidgeClassifier, KNeighborsClassifier, lambda: SVC(decision_function_shape="ovo")]
)
def test_a_scikit_learn_classifier_is_scored_as_it_predicts_or_refused(tmp_path, kind, labels):
    estimator = kind()
    model, x, y = zoo.scikit_learn(estimator, labels)
    source, suite = zoo.save(model, tmp_path), gm.MetricCollection({"accuracy": gm.Accuracy()})
    if isinstance(estimator, SVC) and labels[0] == "a":
        with pytest.raises(ValueError, match="margins between pairs"):
            gm.attach(source, suite, tmp_path / "out.onnx")
        return
    (path,) = gm.attach(source, suite, tmp_path / "out.onnx")
    accuracy = bare.run(path, {"X": x, "target": y})[-1]["accuracy"]
    assert accuracy == np.mean(output_of(source, {"X": x}) == np.array(labels)[y])


@pytest.mark.parametrize("labels", [(1, 2, 3), (-1, 1), (10, 20, 5)])
def test_integer_labels_are_not_taken_for_indices(tmp_path, labels):
    model, x, y = zoo.scikit_learn(estimator := LogisticRegression(), labels)
    source, path, y = zoo.save(model, tmp_path), tmp_path / "out.onnx", np.array(labels)[y]
    with pytest.raises(ValueError, match=r"--label-kind names.*--label-kind indices"):
        gm.attach(source, gm.Accuracy(), path)
    for kind, target in ("indices", estimator.classes_.searchsorted(y)), ("names", y):
        suite = gm.MetricCollection({"accuracy": gm.Accuracy(ignore_index=255)})
        gm.attach(source, suite, path, label_kind=kind)
        found = bare.run(path, {"X": x, "target": np.r_[255, 7, target[2:]]})[-1]
        assert (found["accuracy"], found["next_state.0.invalid"]) == (estimator.score(x[2:], y[2:]), 1)


def test_an_output_that_is_not_as_declared_is_refused(tmp_path):
    text = "(float[N, F] x) => (float[N, 2] y) { y = Exp(x) }"
    with pytest.raises(ValueError, match=r"declared as \[N, 2\], but the model gives \[2, 64\]"):
        gm.attach(zoo.save(zoo.build(text), tmp_path), suite(), tmp_path / "out.onnx")


@pytest.mark.parametrize(("tail", "threshold"), [("y = Sigmoid(z)", 0.5), ("y = Identity(z)", 0)])
def test_one_channel_is_thresholded(tmp_path, tail, threshold):
    source = zoo.save(zoo.segmenter(channels=1, tail=tail, output="float[N, 1, H, W]"), tmp_path)
    # Small inputs keep the logits within [0, 1], where only the last operator tells what they are.
    arrays = {"x": inputs_for(source)["x"] * np.float32(0.002)}
    predicted = output_of(source, arrays)[:, 0] > threshold
    target = noisy(predicted, 2)
    (path,) = gm.attach(source, gm.JaccardIndex(), tmp_path / "out.onnx")
    iou = run_attached(source, path, arrays, target)["BinaryJaccardIndex"]
    assert iou == pytest.approx(oracle.jaccard_score(target.ravel(), predicted.ravel()))
    assert 0.5 < iou < 1


def test_several_sigmoids_are_multilabel(tmp_path):
    source = zoo.save(zoo.linear(last="Sigmoid"), tmp_path)
    arrays = inputs_for(source)
    predicted = output_of(source, arrays) > 0.5
    target = noisy(predicted, 2)
    (path,) = gm.attach(source, gm.F1Score(average="macro"), tmp_path / "out.onnx")
    f1 = run_attached(source, path, arrays, target)["MultilabelF1Score"]
    assert f1 == pytest.approx(oracle.f1_score(target, predicted, average="macro"))


def test_the_metric_sees_float16_scores_as_the_application_does(tmp_path):
    """The CPU computes float16 models in float32, and would hand the metric the scores before rounding."""
    text = "(float16[N, 2] x) => (float16[N, 2] y) { y = Add(x, offset) }"
    source = zoo.save(zoo.build(text, {"offset": np.float16([1024, 1024])}), tmp_path)
    arrays = {"x": np.tile(np.float16([0, 0.25]), (4, 1))}
    assert (output_of(source, arrays) == 1024).all()
    (path,) = gm.attach(source, gm.Accuracy(), tmp_path / "out.onnx")
    assert run_attached(source, path, arrays, np.zeros(4, np.int64))["MulticlassAccuracy"] == 1


def test_quantized_scores_are_restored_for_thresholds(tmp_path):
    source = zoo.save(zoo.quantized_output(last="Identity", scale=0.1, zero_point=90, classes=1), tmp_path)
    arrays = inputs_for(source)
    predicted = output_of(source, arrays)[:, 0] > 90
    target = noisy(predicted, 2)
    (path,) = gm.attach(source, gm.Accuracy(), tmp_path / "out.onnx")
    assert run_attached(source, path, arrays, target)["BinaryAccuracy"] == np.mean(predicted == target)


@pytest.mark.parametrize("shape", [(4, 1), (1,), (2,), (8,)])
def test_a_target_of_another_shape_is_never_broadcast(tmp_path, shape):
    (path,) = gm.attach(zoo.save(zoo.linear(), tmp_path), suite(), tmp_path / "out.onnx")
    session = bare.open_graph(path)
    feed = {"x": np.ones((4, 8), np.float32), "target": np.zeros(shape, np.int64)}
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, feed | bare.zero_state(session))


def test_weights_and_no_values(tmp_path):
    source = zoo.save(zoo.linear(), tmp_path)  # has an initializer named "weight"
    arrays = inputs_for(source)
    predicted = output_of(source, arrays).argmax(1)
    extra = {"target": noisy(predicted, 5), "weight": np.linspace(0, 2, SAMPLES, dtype=np.float32)}
    (path,) = gm.attach(source, suite(), tmp_path / "out.onnx", weighted=True)
    expected = oracle.accuracy_score(extra["target"], predicted, sample_weight=extra["weight"].astype(float))
    assert bare.run(path, arrays | extra)[-1]["accuracy"] == pytest.approx(expected)
    (path,) = gm.attach(source, suite(), tmp_path / "out.onnx", values=False)
    assert all(port.name.startswith("next_state.") for port in read_model(path).outputs[1:])


def test_names_come_from_the_model_whose_metadata_stays(tmp_path):
    about = {"names": "{0: 'ant', 1: 'bee', 2: 'cat'}", "task": "classify"}
    source = zoo.save(zoo.linear(classes=3, metadata=about), tmp_path)
    (path,) = gm.attach(source, gm.F1Score(average="none"), tmp_path / "out.onnx")
    assert read_model(path).metadata.items() >= about.items()
    loaded = gm.load(path)
    loaded.update([0, 1, 2], [0, 1, 1])
    assert list(loaded.compute()[1]) == [f"MulticlassF1Score_{name}" for name in ("ant", "bee", "cat")]


def test_given_names_win(tmp_path):
    source = zoo.save(zoo.linear(classes=2, metadata={"names": "a,b"}), tmp_path)
    (path,) = gm.attach(source, gm.Accuracy(classes=["no", "yes"]), tmp_path / "out.onnx")
    assert json.loads(read_model(path).metadata["graphmetrics.classes"]) == ["no", "yes"]


def test_a_metrics_own_class_axis_wins(tmp_path):
    source = zoo.save(zoo.segmenter(size="6, 6", output="float[N, 4, 6, 6]"), tmp_path)
    arrays = inputs_for(source)
    target = output_of(source, arrays).argmax(-1)
    (path,) = gm.attach(source, gm.Accuracy(class_axis=-1), tmp_path / "out.onnx")
    assert run_attached(source, path, arrays, target)["MulticlassAccuracy"] == 1


@pytest.mark.parametrize("options", [{"num_classes": 4}, {"classes": list("abcdef")}, {"task": "binary"}])
def test_a_class_count_that_does_not_fit(tmp_path, options):
    with pytest.raises(ValueError, match=r"output 'y'.*\b5\b"):
        gm.attach(zoo.save(zoo.linear(), tmp_path), gm.Accuracy(**options), tmp_path / "out.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def check_second_file(source, tmp_path, caplog, cause):
    with caplog.at_level(logging.WARNING):
        paths = gm.attach(source, suite(), tmp_path / "model.eval.onnx")
    assert [path.name for path in paths] == ["model.eval.onnx", "model.eval.metrics.onnx"]
    assert paths[0].read_bytes() == source.read_bytes()
    assert "model.eval.metrics.onnx" in caplog.text
    assert cause in caplog.text
    onnx.checker.check_model(paths[1], full_check=True)
    return paths[1]


def test_a_conversion_that_changes_bits_gives_a_second_file(tmp_path, caplog):
    source = zoo.save(zoo.half_softmax(), tmp_path)
    scores = output_of(source, inputs_for(source))
    converted = zoo.save(onnx.version_converter.convert_version(zoo.half_softmax(), 18), tmp_path, "18.onnx")
    if output_of(converted, inputs_for(source)).tobytes() == scores.tobytes():
        pytest.skip("this processor rounds the converted model as it does the original")
    second = check_second_file(source, tmp_path, caplog, "would change")
    target = noisy(scores.argmax(1).ravel(), 6)
    values = bare.run(second, {"preds": scores, "target": target})[-1]
    assert values["accuracy"] == np.mean(scores.argmax(1).ravel() == target)


@pytest.mark.parametrize("build", [zoo.linear, zoo.argmax])
def test_a_conversion_that_is_off_by_one_bit_is_caught_even_behind_an_argmax(
    tmp_path, caplog, monkeypatch, build
):
    convert = onnx.version_converter.convert_version

    def nudge(model, opset):
        converted = convert(model, opset)
        weight = converted.graph.initializer[0]
        weight.raw_data = np.nextafter(onnx.numpy_helper.to_array(weight), np.float32(9)).tobytes()
        return converted

    monkeypatch.setattr(onnx.version_converter, "convert_version", nudge)
    check_second_file(zoo.save(build(opset=13), tmp_path), tmp_path, caplog, "would change")


def test_a_conversion_that_fails_gives_a_second_file(tmp_path, caplog, monkeypatch):
    def refuse(model, opset):
        raise RuntimeError("no adapter")

    monkeypatch.setattr(onnx.version_converter, "convert_version", refuse)
    check_second_file(zoo.save(zoo.quantized_output(opset=13), tmp_path), tmp_path, caplog, "no adapter")


def test_a_conversion_that_cannot_be_checked_gives_a_second_file(tmp_path, caplog):
    model = zoo.build("(float[N, 5] x) => (float[N, 5] y) { y = vendor.Special(x) }", opset=12)
    model.opset_import.append(onnx.helper.make_opsetid("vendor", 1))
    check_second_file(zoo.save(model, tmp_path), tmp_path, caplog, "opset 18")
    model.opset_import[0].version = 17
    assert len(gm.attach(zoo.save(model, tmp_path), suite(), tmp_path / "one.onnx")) == 1


def test_a_model_whose_own_input_is_named_target_gives_a_second_file(tmp_path, caplog):
    model = zoo.build("(float[N, 5] target) => (float[N, 5] y) { y = Softmax(target) }")
    check_second_file(zoo.save(model, tmp_path), tmp_path, caplog, "'target'")


@pytest.mark.parametrize("opset", [12, 17])
@pytest.mark.parametrize("large", [False, True])
def test_external_data_moves_with_the_file(tmp_path, monkeypatch, large, opset):
    for name in ("from", "to"):
        (tmp_path / name).mkdir()
    plain = zoo.save(zoo.convnet(opset=opset), tmp_path)
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    source = zoo.save(zoo.convnet(opset=opset), tmp_path / "from", **external)
    if large:
        monkeypatch.setattr("graphmetrics.export.attach._LARGEST_FILE", 100)
    paths = gm.attach(source, suite(), tmp_path / "to" / "out.onnx")
    assert [path.name for path in paths] == ["out.onnx", "out.onnx.data"][: 1 + large]
    assert sorted((tmp_path / "to").iterdir()) == paths
    shutil.rmtree(tmp_path / "from")
    moved = (tmp_path / "to").rename(tmp_path / "moved") / "out.onnx"
    arrays = inputs_for(plain)
    assert run_attached(plain, moved, arrays, output_of(plain, arrays).argmax(1))["accuracy"] == 1


def test_missing_external_data_is_named(tmp_path):
    source = zoo.save(zoo.convnet(), tmp_path, save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ValueError, match=r"weights\.bin, which is missing"):
        gm.attach(source, suite(), tmp_path / "out.onnx")


def test_the_input_is_never_written_over(tmp_path):
    source = zoo.save(zoo.convnet(), tmp_path, save_as_external_data=True, location="weights.bin")
    clashing = zoo.build("(float[N, 5] target) => (float[N, 5] y) { y = Softmax(target) }")
    second = zoo.save(clashing, tmp_path, "out.metrics.onnx")
    (tmp_path / "link.onnx").symlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("model.onnx", "link.onnx", "weights.bin", f"../{tmp_path.name}/model.onnx"):
        with pytest.raises(ValueError, match="would destroy the input"):
            gm.attach(source, suite(), tmp_path / name)
    with pytest.raises(ValueError, match="would destroy the input"):
        gm.attach(second, suite(), tmp_path / "out.onnx")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_batch_size_makes_the_whole_file_static(tmp_path):
    source = zoo.save(zoo.linear(), tmp_path)
    (path,) = gm.attach(source, suite(), tmp_path / "out.onnx", batch_size=7)
    assert [port.shape for port in read_model(path).inputs[:2]] == [(7, 8), (7,)]
    arrays = {"x": inputs_for(source)["x"][:28]}
    assert run_attached(source, path, arrays, output_of(source, arrays).argmax(1))["accuracy"] == 1


def test_a_regression_output(tmp_path):
    source = zoo.save(zoo.linear(classes=3), tmp_path)
    arrays = inputs_for(source)
    predicted = output_of(source, arrays)
    target = predicted + arrays["x"][:, :3]
    (path,) = gm.attach(
        source, gm.MetricCollection([gm.R2Score(), gm.MeanSquaredError()]), tmp_path / "out.onnx"
    )
    values = run_attached(source, path, arrays, target)
    assert values["R2Score"] == pytest.approx(oracle.r2_score(target, predicted))
    assert values["MeanSquaredError"] == pytest.approx(oracle.mean_squared_error(target, predicted))


@pytest.mark.slow
def test_a_custom_metric(root, tmp_path):
    subprocess.run(
        [sys.executable, root / "export" / "custom_metric.py", tmp_path / "margin.onnx"], check=True
    )
    source, margin = zoo.save(zoo.linear(classes=10), tmp_path), gm.load(tmp_path / "margin.onnx")
    arrays, target = inputs_for(source), np.arange(SAMPLES) % 10
    (path,) = gm.attach(
        source, gm.MetricCollection({"margin": margin, "top1": gm.Accuracy()}), tmp_path / "out.onnx"
    )
    margin.update(output_of(source, arrays), target)
    np.testing.assert_allclose(run_attached(source, path, arrays, target)["margin"], margin.compute())


def test_attaching_twice_is_refused(tmp_path):
    (path,) = gm.attach(zoo.save(zoo.linear(), tmp_path), suite(), tmp_path / "out.onnx")
    with pytest.raises(ValueError, match="already holds metrics"):
        gm.attach(path, suite(), tmp_path / "again.onnx")


def test_mnist_under_bare_onnxruntime(shared_data, tmp_path):
    source, data = shared_data / "mnist_cnn.onnx", np.load(shared_data / "mnist_test.npz")
    arrays, target = {"Input3": (data["x"] / 255).astype(np.float32)}, data["y"].astype(np.int64)
    (path,) = gm.attach(source, suite(), tmp_path / "mnist.onnx")
    np.savez(tmp_path / "mnist.npz", target=target, **arrays)
    subprocess.run([sys.executable, bare.__file__, path], check=True)
    values = np.load(tmp_path / "mnist.out.npz")
    assert values["accuracy"] == 0.989
    assert values["f1"] == pytest.approx(0.988965, abs=1e-6)
    assert run_attached(source, path, arrays, target)["accuracy"] == 0.989


@pytest.mark.slow
@pytest.mark.parametrize("build", [resnet18.float_model, resnet18.int8_model])
def test_resnet18(tmp_path, build):
    pytest.importorskip("huggingface_hub")
    source, arrays = build(), {"image": resnet18.images(14)}
    scores = output_of(source, arrays)
    # It is the trained network: it takes the temple for a palace, ImageNet's class 698.
    assert 698 in scores[::2].argmax(1)
    ranked = np.argsort(-scores, axis=1, kind="stable")
    target = ranked[np.arange(14), np.arange(14) % 7]
    both = gm.MetricCollection({"top1": gm.Accuracy(), "top5": gm.Accuracy(top_k=5)})
    (path,) = gm.attach(source, both, tmp_path / "out.onnx")
    values = run_attached(source, path, arrays, target)
    assert (values["top1"], values["top5"]) == (pytest.approx(1 / 7), pytest.approx(5 / 7))


def test_the_oldest_onnxruntime_keeps_the_bits_too(tmp_path, oldest):
    plain = zoo.save(zoo.convnet(), tmp_path, "plain.onnx")
    models = {name: build() for name, (build, _) in MODELS.items() if not name.startswith("opset 2")}
    models["qdq"] = onnx.load(zoo.quantize(plain, tmp_path / "qdq.onnx", [inputs_for(plain)]))
    graphs = []
    for name, model in models.items():
        source = zoo.save(model, tmp_path, f"{name}.onnx")
        (attached,) = gm.attach(source, suite(), tmp_path / f"{name} attached.onnx")
        arrays = {key: array[:7] for key, array in inputs_for(source).items()}
        head = read_head(read_model(source))
        preds = np.concatenate([head.preds(batch[head.output]) for batch in bare.run(source, arrays)])
        np.savez(source.with_suffix(".npz"), **arrays)
        np.savez(attached.with_suffix(".npz"), **arrays, target=preds.argmax(head.class_axis))
        graphs += [source, attached]
    results = oldest(graphs)
    for name, before, after in zip(models, results[::2], results[1::2], strict=True):
        assert all(after[key].tobytes() == value.tobytes() for key, value in before.items()), name
        assert after["accuracy"] > 0.8, name  # two releases may round a near tie differently
