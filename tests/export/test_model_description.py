import pickle
import subprocess
import sys

import bare
import numpy as np
import pytest
import zoo
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from graphmetrics.model import read_model
from graphmetrics.tasks import read_head


@pytest.fixture
def head(tmp_path):
    return lambda model, *output, **options: read_head(
        read_model(zoo.save(model, tmp_path)), *output, **options
    )


def shaped(given, output, **options):
    """Only declared sizes are read, so the graph need not be able to run."""
    return zoo.build(f"(float[{given}] x) => (float[{output}] y) {{ y = Exp(x) }}", **options)


@pytest.mark.parametrize(
    ("given", "output", "count", "class_axis", "shape"),
    [
        ("N, 3, 224, 224", "N, 1000", 1000, 1, ("N", 1000)),
        ("1, 3, 224, 224", "1, 1000, 1, 1", 1000, 1, (1, 1000)),
        ("1, 224, 224, 3", "1, 1, 1, 1001", 1001, 1, (1, 1001)),
        ("1, 3, 224, 224", "1000", 1000, 1, (1, 1000)),
        ("1, 3, 513, 513", "1, 21, 513, 513", 21, 1, (1, 21, 513, 513)),
        ("1, 513, 513, 3", "1, 513, 513, 21", 21, 3, (1, 513, 513, 21)),
        ("1, 3, 512, 512", "1, 150, 128, 128", 150, 1, (1, 150, 128, 128)),
        ("1, 512, 512, 3", "1, 128, 128, 150", 150, 3, (1, 128, 128, 150)),
        ("1, 3, 512, 256", "1, 150, 128, 64", 150, 1, (1, 150, 128, 64)),
        ("1, 256, 512, 3", "1, 64, 128, 150", 150, 3, (1, 64, 128, 150)),
        ("N, 3, H, W", "N, 19, H, W", 19, 1, ("N", 19, "H", "W")),
        ("N, H, W, 3", "N, H, W, 19", 19, 3, ("N", "H", "W", 19)),
        ("N, T", "N, T, 9", 9, 2, ("N", "T", 9)),
        ("1, 8", "1, 8, 17", 17, 2, (1, 8, 17)),
        ("1, 3, 64, 64", "1, 1, 64, 64", 1, None, (1, 64, 64)),
        ("1, 64, 64, 3", "1, 64, 64, 1", 1, None, (1, 64, 64)),
        ("1, 3, 64, 48", "1, 64, 48", 1, None, (1, 64, 48)),
        ("1, 3, 256, 256", "1, 64, 64", 1, None, (1, 64, 64)),
        ("N, 8", "N, 1", 1, None, ("N",)),
        ("N, 8", "N", 1, None, ("N",)),
        ("4, 8", "4", 1, None, (4,)),
    ],
)
def test_classes_are_found_by_shape(head, given, output, count, class_axis, shape):
    found = head(shaped(given, output))
    assert (found.count, found.class_axis, found.shape) == (count, class_axis, shape)
    raw = np.zeros([size if isinstance(size, int) else 2 for size in found.raw_shape], np.float32)
    assert found.preds(raw).shape == tuple(size if isinstance(size, int) else 2 for size in shape)


def test_a_softmax_tells_the_axis_through_a_transpose(head):
    tail = "p = Softmax<axis = 1>(z)  y = Transpose<perm = [0, 2, 3, 1]>(p)"
    found = head(zoo.segmenter(tail=tail, size="4, 4", output="float[N, 4, 4, 4]"))
    assert (found.class_axis, found.scores) == (3, "probabilities")


def test_a_given_class_axis_wins_and_is_checked(head):
    assert head(shaped("N, 3, 8, 8", "N, 4, 8, 8"), class_axis=-1).count == 8
    for axis in (0, 4, -4):
        with pytest.raises(ValueError, match=f"class axis {axis} is not an axis"):
            head(shaped("N, 3, 8, 8", "N, 4, 8, 8"), class_axis=axis)


@pytest.mark.parametrize(
    ("last", "classes", "task", "scores"),
    [
        ("Identity", 5, "multiclass", "logits"),
        ("Flatten", 5, "multiclass", "logits"),
        ("Softmax", 5, "multiclass", "probabilities"),
        ("LogSoftmax", 5, "multiclass", "logits"),
        ("Sigmoid", 5, "multilabel", "probabilities"),
        ("Sigmoid", 1, "binary", "probabilities"),
        ("Identity", 1, "binary", "logits"),
        ("Abs", 5, "multiclass", "auto"),
    ],
)
def test_the_last_operator_tells_task_and_scores(head, last, classes, task, scores):
    found = head(zoo.linear(last=last, classes=classes))
    assert (found.task, found.scores) == (task, scores)


def test_a_sum_of_probabilities_is_not_taken_for_logits(head):
    text = "(float[N, 5] x) => (float[N, 5] y) { p = Softmax(x)  y = Add(p, p) }"
    assert head(zoo.build(text)).scores == "auto"


@pytest.mark.parametrize("output", ["float[]", "float[N, C, H, W]"])
def test_undeclared_sizes_are_found_by_running(head, output):
    found = head(zoo.segmenter(output=output))
    assert (found.count, found.class_axis, found.shape) == (4, 1, (None, 4, None, None))


def test_a_seen_batch_spares_the_run(head):
    model = zoo.build("(float[N, 8] x) => (float[N, C] y) { y = NoSuchOperator(x) }")
    assert head(model, seen={"y": np.zeros((16, 7))}).count == 7
    with pytest.raises(ValueError, match="shape is not declared"):
        head(model)


@pytest.mark.parametrize("external", [False, True])
def test_quantized_values_are_restored(tmp_path, external):
    model = zoo.quantized_output(last="Identity", scale=0.25, zero_point=100)
    path = zoo.save(model, tmp_path, save_as_external_data=external, size_threshold=0)
    found = pickle.loads(pickle.dumps(read_head(read_model(path))))
    assert (found.scores, found.dtype) == ("logits", np.float32)
    assert found.preds(np.array([[0, 100, 101, 104, 255]], np.uint8)).tolist() == [[-25, 0, 0.25, 1, 38.75]]


@pytest.mark.parametrize("keepdims", [0, 1])
def test_an_index_output_takes_its_count_from_the_scores_behind_it(head, keepdims):
    found = head(zoo.argmax(keepdims=keepdims))
    assert (found.scores, found.count, found.shape) == ("labels", 5, ("N",))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("names", "{0: 'ant', 1: \"bee's\", 2: 'cat'}"),
        ("id2label", '{"2": "cat", "0": "ant", "1": "bee\'s"}'),
        ("classes", '["ant", "bee\'s", "cat"]'),
        ("classes", '{"cat": 2, "ant": 0, "bee\'s": 1}'),
        ("Labels", "ant, bee's, cat"),
        ("class_names", "ant\r\nbee's\r\ncat\r\n"),
    ],
)
def test_names_come_from_metadata(head, key, text):
    assert head(zoo.linear(classes=3, metadata={key: text})).names == ("ant", "bee's", "cat")


def test_names_that_do_not_fit_are_left_and_repeats_are_told_apart(head):
    found = head(zoo.linear(classes=3, metadata={"names": "a,b"}))
    assert found.names is None
    assert "2 names" in found.reasons["names"]
    assert head(zoo.linear(classes=3, metadata={"names": "a,b,a"})).names == ("a (0)", "b", "a (2)")


@pytest.mark.parametrize("labels", [("c", "a", "b"), (7, 3, 5), (0, 1, 2), ("no", "yes")])
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("kind", [LogisticRegression, lambda: RandomForestClassifier(3, random_state=0)])
def test_scikit_learn_exports(tmp_path, kind, zipmap, labels):
    estimator = kind()
    model, x, _ = zoo.scikit_learn(estimator, labels, options={"zipmap": zipmap})
    path = zoo.save(model, tmp_path)
    found = read_head(read_model(path))
    assert found.labels == tuple(sorted(labels))
    assert found.names == tuple(map(str, sorted(labels)))
    assert found.task == "multiclass"
    (value,) = bare.open_graph(path).run([found.output], {"X": x})
    np.testing.assert_allclose(found.preds(value), estimator.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("kind", [LogisticRegression, lambda: RandomForestClassifier(3, random_state=0)])
def test_a_classifiers_own_labels_are_not_taken_for_indices(head, kind):
    with pytest.raises(ValueError, match="own labels"):
        head(zoo.scikit_learn(kind(), (1, 2, 3))[0], "output_label")


def test_several_heads_need_a_choice(head):
    with pytest.raises(ValueError, match=r"2 outputs.*'kind'.*'colour'.*--output"):
        head(zoo.two_heads())
    with pytest.raises(ValueError, match=r"no output 'color'.*'colour'"):
        head(zoo.two_heads(), "color")
    assert head(zoo.two_heads(), "colour").count == 3


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (zoo.build("(float[N] x) => (string[N] y) { y = Cast<to = 8>(x) }"), "got string"),
        (zoo.build("(float[N] x) => (seq(float[N]) y) { y = SequenceConstruct(x) }"), "got sequence"),
        (shaped("1, 3, 640, 640", "1, 84, 8400", metadata={"task": "detect", "names": "{0: 'a'}"}), "boxes"),
        (zoo.linear(last="Softmax", classes=1), "one channel is constant"),
        (
            zoo.segmenter(channels=1, tail="y = ArgMax<axis = 1>(z)", output="int64[N, 1, H, W]"),
            "one channel is always 0",
        ),
        (
            zoo.build("(float[N, 8] x) => (int64[N, 3] y) { v, y = TopK(x, k) }", {"k": np.array([3])}),
            "ranks several classes",
        ),
    ],
)
def test_an_output_that_cannot_be_scored_says_why(head, model, cause):
    with pytest.raises(ValueError, match=f"output 'y'.*cannot be scored.*{cause}"):
        head(model)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04\x14\x00\x00\x00", "zip archive"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"cat\ndog\n", "no ONNX graph"),
        (zoo.linear().SerializeToString()[:-40], "cut short"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, data, cause):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ValueError, match=f"m.onnx is not an ONNX model.*{cause}"):
        read_model(tmp_path / "m.onnx")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(ValueError, match="cannot read the model"):
            read_model(path)


def test_initializers_are_not_inputs(tmp_path):
    model = read_model(zoo.save(zoo.convnet(opset=8, ir=3, listed=True), tmp_path))
    assert [(port.name, port.dtype, port.shape) for port in model.inputs] == [
        ("x", np.float32, ("N", 3, 16, 16))
    ]


def test_operators_and_external_files_are_listed(tmp_path):
    path = zoo.save(
        zoo.clashing_names(), tmp_path, save_as_external_data=True, location="w", size_threshold=0
    )
    model = read_model(path)
    assert model.operators == {"MatMul", "Neg", "Constant", "If", "Identity"}
    assert model.external_files == [tmp_path / "w"]


def test_describing_does_not_import_onnx(tmp_path):
    code = """import sys, graphmetrics.model as m, graphmetrics.tasks as t
t.read_head(m.read_model(sys.argv[1]))
print(*sys.modules)"""
    path = zoo.save(zoo.argmax(), tmp_path)
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert "onnxruntime" in modules
    assert "onnx" not in modules
