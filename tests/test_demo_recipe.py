import gzip
import subprocess
import sys

import numpy as np
import pytest

import graphmetrics as gm


@pytest.mark.slow
def test_the_recipe_trains_a_pair_of_models_that_compare(root, tmp_path):
    with np.load(root / "graphmetrics" / "demo" / "data.npz") as data:
        files = {
            "images-idx3": bytes(16) + data["x"].tobytes(),
            "labels-idx1": bytes(8) + data["y"].tobytes(),
        }
    for split in ("train", "t10k"):
        for name, content in files.items():
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    options = "--data", tmp_path, "--out", tmp_path, "--epochs", "5"
    subprocess.run([sys.executable, root / "export" / "train_demo.py", *options], check=True)
    report = gm.compare(*(tmp_path / name for name in ("model.onnx", "model.int8.onnx", "data.npz")))
    assert report.baseline["metrics"]["accuracy"] > 0.6
    assert report.candidate["classes"][0]["name"] == "T-shirt"
