"""A report's figures against scikit-learn and direct counting, through each way in."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toys
from sklearn import metrics as sk
from toys import cli, cli_json, refusal

import graphmetrics as gm


def assert_as_sklearn(report, labels, predicted):
    assert report["metrics"]["accuracy"] == pytest.approx(np.mean(labels == predicted), abs=1e-12)
    oracles = {
        "precision": sk.precision_score,
        "recall": sk.recall_score,
        "f1": sk.f1_score,
        "iou": sk.jaccard_score,
    }
    for name, oracle in oracles.items():
        each = oracle(labels, predicted, average=None, zero_division=0)
        assert [row[name] for row in report["classes"]] == pytest.approx(each, abs=1e-12)
        assert report["metrics"][f"{name}_macro"] == pytest.approx(each.mean(), abs=1e-12)
    support = labels.sum(0) if labels.ndim == 2 else np.bincount(labels)
    assert [row["support"] for row in report["classes"]] == support.tolist()


def test_mnist_gets_9890_of_10000(shared_data):
    arguments = (
        "eval",
        shared_data / "mnist_cnn.onnx",
        shared_data / "mnist_test.npz",
        "--scale",
        "0.00392156862745098",
    )
    assert "9,890 of 10,000" in cli(*arguments, "--json", "out.json").stdout
    report = cli_json(*arguments)
    assert (report["format"], report["task"], report["samples"]) == (1, "multiclass", 10000)
    assert report["metrics"]["f1_macro"] == pytest.approx(0.988965, abs=1e-6)
    assert (report["classes"][0]["name"], report["classes"][0]["support"]) == ("0", 980)


@pytest.mark.parametrize("batch", ["N", 1, 7])
def test_multiclass_at_any_fixed_batch_size(batch):
    scores, labels = toys.noisy_scores(1500, 8)
    np.savez("data.npz", x=scores, y=labels)
    report = cli_json("eval", toys.passthrough(classes=8, batch=batch), "data.npz")
    assert_as_sklearn(report, labels, scores.argmax(1))
    softmax = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    assert report["metrics"]["top5_accuracy"] == pytest.approx(sk.top_k_accuracy_score(labels, scores, k=5))
    assert report["metrics"]["auroc"] == pytest.approx(
        sk.roc_auc_score(labels, softmax, multi_class="ovr"), abs=1e-3
    )
    matrix = sk.confusion_matrix(labels, scores.argmax(1))
    assert {(row, column): n for row, column, n in report["confusion"]} == {
        at: n for at, n in np.ndenumerate(matrix) if n
    }
    assert report["wrong"] == np.count_nonzero(labels != scores.argmax(1))


def test_every_form_of_data_gives_one_report():
    import torch

    scores, labels = toys.noisy_scores(300)
    model = toys.passthrough()
    np.savez_compressed("data.npz", x=scores, y=labels)
    np.savez(
        "odd.npz", X=np.asfortranarray(scores.astype(">f8")), labels=labels[:, None].astype("f"), version=3
    )
    np.savez("hot.npz", x=scores, y=np.eye(3, dtype="u1")[labels])
    np.savez("saved.npz", logits=scores, y=labels)
    np.save("x.npy", scores)
    np.save("y.npy", labels)

    def reusing_one_buffer():
        buffer = np.empty((10, 3), "f")
        for at in range(0, 300, 10):
            buffer[:] = scores[at : at + 10]
            yield buffer, labels[at : at + 10]

    tensors = torch.utils.data.TensorDataset(torch.tensor(scores), torch.tensor(labels))
    expected = toys.counts_of(gm.evaluate(model, "data.npz").to_dict()) | {"output": None}
    assert_as_sklearn(expected, labels, scores.argmax(1))
    for source, data, options in [
        (model, "odd.npz", {}),
        (model, Path("hot.npz"), {}),
        (model, "x.npy", {"labels": "y.npy"}),
        (model, scores, {"labels": labels}),
        (model, (scores, labels), {"batch_size": 17}),
        (model, {"x": scores, "y": labels}, {}),
        (model, zip(scores, labels, strict=True), {}),
        (model, reusing_one_buffer(), {}),
        (model, tensors, {}),
        (model, torch.utils.data.DataLoader(tensors, batch_size=64), {}),
        ("saved.npz", None, {}),
        ("saved.npz:logits", "data.npz", {}),
        ("logits", "saved.npz", {}),
        ("x.npy", "y.npy", {}),
        (scores, labels, {}),
        (None, [(scores[:100], labels[:100]), (scores[100:], labels[100:])], {}),
    ]:
        assert (
            toys.counts_of(gm.evaluate(source, data, **options).to_dict()) | {"output": None} == expected
        ), data


def test_several_inputs_go_by_name_and_only_the_float_one_is_scaled():
    text = """(int64[N, 3] ids, float[N, 3] x) => (float[N, 3] y) { f = Cast<to=1>(ids) y = Add(f, x) }"""
    scores, labels = toys.noisy_scores(100)
    ids = np.random.default_rng(1).integers(3, size=(100, 3), dtype=np.int32)
    np.savez("data.npz", x=scores, ids=ids, y=labels)
    model, predicted = toys.model(text), (ids + 2 * scores).argmax(1)
    assert_as_sklearn(cli_json("eval", model, "data.npz", "--scale", 2), labels, predicted)
    assert_as_sklearn(gm.evaluate(model, [((ids, scores), labels)], scale=2), labels, predicted)
    np.savez("data.npz", x=scores, idz=ids, y=labels)
    assert "Did you mean 'idz'" in refusal("eval", model, "data.npz")


def test_binary_has_two_rows_and_is_logits_if_the_whole_stream_shows_it():
    random = np.random.default_rng(0)
    scores, labels = random.random(3000).astype("f"), random.integers(2, size=3000)
    report = gm.evaluate(scores, labels, classes=["defect"])
    assert_as_sklearn(report, labels, (scores > 0.5).astype(int))
    assert [row["name"] for row in report["classes"]] == ["not defect", "defect"]
    assert report["metrics"]["f1"] == pytest.approx(sk.f1_score(labels, scores > 0.5))
    assert report["intervals"]["f1"] == report["classes"][1]["intervals"]["f1"]
    assert_as_sklearn(gm.evaluate(scores, labels, threshold=0.8), labels, (scores > 0.8).astype(int))
    scores[2000:] -= 3
    assert_as_sklearn(gm.evaluate(scores, labels), labels, (scores > 0).astype(int))


def test_multilabel_is_inferred_from_the_labels_or_from_a_sigmoid():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=(200, 3))
    scores = (random.normal(size=(200, 3)) + labels - 0.5).astype("f")
    for op in ("Identity", "Sigmoid"):
        report = gm.evaluate(toys.passthrough(op=op), (scores, labels))
        assert report["task"] == "multilabel"
        assert_as_sklearn(report, labels, (scores > 0).astype(int))
    assert gm.evaluate(toys.passthrough(op="Sigmoid"), (scores, labels.argmax(1)))["task"] == "multiclass"


def test_absent_and_ignored_classes_are_undefined_and_stay_out_of_means():
    report = gm.evaluate(np.array([0, 1, 1, 1]), np.array([0, 0, 1, 1]), classes=list("abcd")).to_dict()
    assert report["metrics"]["f1_macro"] == pytest.approx(0.7333, abs=1e-4)
    assert (report["classes"][3]["f1"], report["classes"][3]["intervals"]["f1"]) == (None, [None, None])
    report = gm.evaluate(np.array([1, 0, 1, 2, 2]), np.array([0, 1, 1, 2, 2]), ignore_index=0)
    assert [report["metrics"][f"{name}_macro"] for name in ("recall", "precision")] == [0.75, 1]
    assert (report["ignored"], report["metrics"]["accuracy"]) == (1, 0.75)
    assert math.isnan(report["classes"][0]["f1"])


def test_ties_are_counted_and_go_to_the_lowest_class():
    report = gm.evaluate(np.array([[1, 1, 0], [0, 2, 2], [0, 0, 1]], "f"), np.array([0, 2, 2]))
    assert (report["ties"], report["correct"]) == (2, 2)


def test_channels_last_index_and_one_sample_outputs():
    random = np.random.default_rng(0)
    images, labels = random.random((5, 3, 4, 6), "f"), random.integers(3, size=(5, 4, 6))
    for output, node in [
        ("float[N, 4, 6, 3]", "Transpose<perm=[0, 2, 3, 1]>"),
        ("int64[N, 1, 4, 6]", "ArgMax<axis=1>"),
    ]:
        model = toys.model(f"(float[N, 3, 4, 6] x) => ({output} y) {{ y = {node}(x) }}")
        assert_as_sklearn(gm.evaluate(model, (images, labels)), labels.ravel(), images.argmax(1).ravel())
    assert_as_sklearn(
        gm.evaluate(np.moveaxis(images, 1, 3), labels), labels.ravel(), images.argmax(1).ravel()
    )
    assert_as_sklearn(
        gm.evaluate(images[:, 0], labels > 0), (labels > 0).ravel(), (images[:, 0] > 0.5).ravel()
    )
    scores, labels = toys.noisy_scores(50)
    model = toys.model("(float[N, 3] x) => (float[N, 3] y) { y = Reshape(x, one) }", one=np.array([1, 3]))
    report = gm.evaluate(model, (scores, labels))
    assert_as_sklearn(report, labels, scores.argmax(1))
    assert report["model"]["batch_size"] == 1


def test_masks_large_enough_to_be_cut_into_pieces():
    random = np.random.default_rng(0)
    scores, masks = (
        random.integers(9, size=(2, 3, 301, 303)).astype("f"),
        random.choice([0, 1, 2, 255], (2, 301, 303)),
    )
    report, kept = gm.evaluate(scores, masks, ignore_index=255), masks != 255
    assert_as_sklearn(report, masks[kept], scores.argmax(1)[kept])
    tied = (scores == scores.max(1, keepdims=True)).sum(1) > 1
    assert (report["ties"], report["ignored"]) == (tied[kept].sum(), (~kept).sum())
    assert "auroc" not in report["metrics"]
    assert (
        "auroc"
        in gm.evaluate(scores[..., :9], masks[..., :9], ignore_index=255, curves=True, class_axis=1)[
            "metrics"
        ]
    )


def test_a_dynamically_quantized_model_sees_one_sample_at_a_time():
    text = """(float[N, 3] x) => (float[N, 3] y) {
        q, s, z = DynamicQuantizeLinear(x)
        y = DequantizeLinear(q, s, z) }"""
    scores = np.array([[0, 0.01, 0], [0, 0, 1000]], "f")
    assert gm.evaluate(toys.model(text), (scores, np.array([1, 2])))["metrics"]["accuracy"] == 1


def test_regression():
    random = np.random.default_rng(0)
    values, truth = random.normal(size=(100, 1)).astype("f"), random.normal(size=100)
    model = toys.passthrough(classes=1)
    with pytest.raises(ValueError, match="--task regression"):
        gm.evaluate(model, (values, truth))
    found = gm.evaluate(model, (values, truth), task="regression", require="mae<2")
    assert found["metrics"]["mae"] == pytest.approx(sk.mean_absolute_error(truth, values))
    assert found["metrics"]["r2"] == pytest.approx(sk.r2_score(truth, values))
    assert "rmse" in repr(found)
    assert gm.compare(values, values + 1, truth, task="regression")["similarity"][
        "max_error"
    ] == pytest.approx(1)


def test_metric_objects_learn_the_task_and_get_the_samples():
    scores, labels = toys.noisy_scores(100)
    kappa, f1 = gm.CohenKappa(), gm.F1Score(average="none")
    report = gm.evaluate(toys.passthrough(), (scores, labels), metrics={"kappa": kappa, "each": f1})
    assert kappa.compute() == pytest.approx(sk.cohen_kappa_score(labels, scores.argmax(1)))
    assert report["metrics"]["kappa"] == pytest.approx(kappa.compute())
    assert [row["each"] for row in report["classes"]] == pytest.approx(
        [row["f1"] for row in report["classes"]]
    )
    again = gm.evaluate(toys.passthrough(), (scores[:10], labels[:10]), metrics={"kappa": kappa})
    assert again["metrics"]["kappa"] == pytest.approx(
        sk.cohen_kappa_score(labels[:10], scores[:10].argmax(1))
    )


def test_slices_break_the_figures_down():
    scores, labels = toys.noisy_scores(400)
    site = np.array(["north", "south", "south", ""] * 100)
    np.savez(
        "data.npz",
        preds=scores,
        worse=np.where((site == "north")[:, None], -scores, scores),
        y=labels,
        site=site,
    )
    parts = cli_json("eval", "data.npz", "--slice", "site")["slices"]["site"]
    assert [(part["value"], part["samples"]) for part in parts] == [("", 100), ("north", 100), ("south", 200)]
    for part in parts:
        rows = site == part["value"]
        assert part["metrics"]["f1_macro"] == pytest.approx(
            sk.f1_score(labels[rows], scores[rows].argmax(1), average="macro")
        )
    arguments = "compare", "preds", "worse", "data.npz", "--slice", "site"
    changes = [part["changes"]["accuracy"] for part in cli_json(*arguments)["slices"]["site"]]
    assert [change["interval"][1] < 0 for change in changes] == [False, True, False]
    assert "By site" in cli(*arguments).stdout
    assert "Did you mean 'site'" in refusal("eval", "data.npz", "--slice", "sight")
    with pytest.raises(ValueError, match="over 1,000 values"):
        gm.evaluate(
            None, {"preds": np.zeros((1001, 2), "f"), "y": np.zeros(1001), "id": np.arange(1001)}, slices="id"
        )


def test_eval_imports_nothing_heavy():
    np.savez("data.npz", x=np.eye(3, dtype="f"), y=np.arange(3))
    script = f"""
import sys
from graphmetrics.cli import main
main(["eval", {toys.passthrough()!r}, "data.npz"], standalone_mode=False)
assert not {{"torch", "onnx", "PIL", "jinja2", "yaml", "rich", "distributed"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("names", [("setosa", "versicolor", "virginica"), (3, 5, 9), (1, 2, 3)])
def test_a_scikit_learn_export_takes_its_own_labels(names):
    from skl2onnx import to_onnx
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    x, y = load_iris(return_X_y=True)
    x, y = x.astype("f"), np.array(names)[y]
    estimator = LogisticRegression(max_iter=500).fit(x, y)
    Path("model.onnx").write_bytes(to_onnx(estimator, x[:1]).SerializeToString())
    assert gm.evaluate("model.onnx", (x, y))["metrics"]["accuracy"] == estimator.score(x, y)
