import re
import subprocess
import sys

import bare
import numpy as np
import pytest
from safetensors.numpy import save
from sklearn import metrics as oracle

import graphmetrics as gm


def test_the_ready_graphs_are_fresh_and_listed(root, tmp_path):
    subprocess.run(
        [sys.executable, root / "export" / "build_models.py", tmp_path], check=True, capture_output=True
    )
    built, kept = (
        {f.name: f.read_bytes() for f in folder.glob("*.onnx")} for folder in (tmp_path, root / "models")
    )
    stale = sorted(name for name in built | kept if built.get(name) != kept.get(name))
    assert not stale, "run `python export/build_models.py`"
    assert set(re.findall(r"^\| `(\w+\.onnx)`", (root / "models" / "README.md").read_text(), re.M)) == set(
        built
    )


@pytest.mark.parametrize(
    ("name", "shape", "key", "score"),
    [
        (
            "imagenet",
            (1000,),
            "top5",
            lambda y, p: oracle.top_k_accuracy_score(y, p, k=5, labels=range(1000)),
        ),
        ("ten_classes", (10,), "confusion", lambda y, p: oracle.confusion_matrix(y, p.argmax(1))),
        ("binary", (), "auroc", oracle.roc_auc_score),
        ("binary_mask", (4, 6), "iou", lambda y, p: oracle.jaccard_score(y.ravel(), p.ravel() > 0)),
        (
            "voc_segmentation",
            (21, 4, 6),
            "mean_iou",
            lambda y, p: oracle.jaccard_score(y.ravel(), p.argmax(1).ravel(), average="macro"),
        ),
    ],
)
def test_a_ready_graph_agrees_with_scikit_learn(root, name, shape, key, score):
    random = np.random.default_rng(0)
    preds = random.normal(size=(100, *shape)).astype(np.float32)
    noisy = preds + random.normal(size=preds.shape)
    target = (noisy > 0).astype(np.int64) if name.startswith("binary") else noisy.argmax(1)
    values = bare.run(root / "models" / f"{name}.onnx", {"preds": preds, "target": target})[-1]
    np.testing.assert_allclose(values[key], score(target, preds), atol=1e-3 if key == "auroc" else 1e-12)


def test_a_graph_of_format_1_still_runs_and_loads(root):
    path = root / "tests" / "golden" / "exported_graph_format1.onnx"
    preds, target = np.eye(3, dtype=np.float32)[[0, 1, 1, 2, 0]], np.array([0, 0, 1, 2, 255])
    values = bare.run(path, {"preds": preds, "target": target})[-1]
    assert (values["accuracy"], values["recall"].tolist()) == (0.75, [0.5, 1, 1])
    assert values["confusion"].tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    loaded = gm.load(path)
    loaded.update(preds, target)
    assert loaded.compute()["recall"][1]["MulticlassRecall_cat"] == 0.5
    for name, tensor in loaded.state().items():
        np.testing.assert_array_equal(values[f"next_state.{name}"], tensor, strict=True)


@pytest.mark.parametrize("preds", [[0.1, 0.7, 0.4, 0.9], [-2, 0.3, -0.1, 3]], ids=["probabilities", "logits"])
def test_the_state_of_a_graph_without_ranges_merges_with_a_new_one(root, preds):
    path = root / "tests" / "golden" / "exported_graph_without_ranges.onnx"
    preds, target = np.float32(preds), np.array([0, 1, 1, 1])
    values = bare.run(path, {"preds": preds, "target": target})[-1]
    state = {name.removeprefix("next_state."): x for name, x in values.items() if name != "BinaryAccuracy"}
    metadata = bare.open_graph(path).get_modelmeta().custom_metadata_map
    saved, fresh = gm.from_bytes(save(state, metadata)), gm.load(path)
    assert saved.compute() == values["BinaryAccuracy"] == 0.75
    fresh.update(preds, target)
    fresh.merge(saved)
    assert fresh.compute() == 0.75
