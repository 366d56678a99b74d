"""MeanAveragePrecision as an exported graph, under the host contract."""

import subprocess

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from coco import assert_as_coco, evaluated, padded, scene, undefined_as_nan
from safetensors.numpy import save

import graphmetrics as gm
from graphmetrics.cli import main
from graphmetrics.runtime.session import CPU, open_session


def exported(path, **options):
    metric = gm.MeanAveragePrecision(box_format="xywh", extended_summary=True)
    metric.export(path, dtype="float64", **options)
    return open_session(path, CPU)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("detection") / "map.onnx"


@pytest.fixture(scope="module")
def session(path):
    return exported(path, capacity=2000)


def feed_of(preds, target):
    """A single image is not padded, so it may have no detections or no truths."""
    sides = {"preds": preds, "target": target}
    batch = padded if len(preds) > 1 else lambda one: {key: np.array([each]) for key, each in one[0].items()}
    return {f"{side}.{key}": each for side, samples in sides.items() for key, each in batch(samples).items()}


def run(session, feeds):
    """The last outputs, and the state as a metric."""
    names = [port.name for port in session.get_outputs()]
    types = {"tensor(int64)": np.int64, "tensor(double)": np.float64}
    state = {p.name: np.zeros(p.shape, types[p.type]) for p in session.get_inputs() if p.name[:6] == "state."}
    for feed in feeds:
        state["state.0.summarize"][0] = feed is feeds[-1]
        results = dict(zip(names, session.run(names, feed | state), strict=True))
        assert feed is feeds[-1] or np.isnan(results["map"])
        state = {name: results[f"next_{name}"] for name in state}
    tensors = {name.removeprefix("state."): each for name, each in state.items()}
    return results, gm.from_bytes(save(tensors, session.get_modelmeta().custom_metadata_map))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 60))]
)
def test_the_graph_equals_pycocotools(session, seed):
    preds, target = scene(seed, most=30 if seed % 5 else 260)
    size, expected = 1 if seed % 2 else 4, evaluated(preds, target)
    results, loaded = run(
        session, [feed_of(preds[n : n + size], target[n : n + size]) for n in range(0, 8, size)]
    )
    assert_as_coco(loaded.compute(), expected)
    np.testing.assert_allclose([results[name] for name in loaded.means], undefined_as_nan(expected.stats))


def test_keypoints_export_and_masks_do_not(tmp_path):
    preds, target = scene(2)
    for sample in (*preds, *target):
        sample["keypoints"] = np.insert(sample["boxes"].reshape(-1, 2, 2), 2, 1, axis=2)
    metric = gm.MeanAveragePrecision(box_format="xywh", iou_type="keypoints", sigmas=[0.1, 0.2])
    metric.export(tmp_path / "pose.onnx", dtype="float64")
    results = run(open_session(tmp_path / "pose.onnx", CPU), [feed_of(preds, target)])[0]
    expected = evaluated(preds, target, "keypoints", kpt_oks_sigmas=np.array([0.1, 0.2])).stats
    np.testing.assert_allclose([results[name] for name in metric.means], undefined_as_nan(expected))
    with pytest.raises(ValueError, match="only boxes and keypoints export"):
        gm.MeanAveragePrecision(iou_type="segm").export(tmp_path / "masks.onnx")


def test_a_bad_image_is_dropped_and_counted(session):
    preds, target = scene(1)
    feed = feed_of(preds, target)
    feed["preds.labels"][[0, 2], 0] = 0
    feed["preds.scores"][0, 0], feed["preds.boxes"][2, 0, 2], feed["target.labels"][4, 0] = np.nan, -1, -5
    loaded = run(session, [feed])[1]
    assert loaded.invalid == 3
    assert_as_coco(
        loaded.compute(), evaluated(*([side[n] for n in (1, 3, 5, 6, 7)] for side in (preds, target)))
    )


def test_overflow_makes_the_values_nan_also_after_a_merge(tmp_path, caplog):
    preds, target = scene(1)
    feeds = [feed_of(preds[n : n + 4], target[n : n + 4]) for n in (0, 4)]
    total = max(sum(len(each["labels"]) for each in side) for side in (preds, target))
    results, whole = run(exported(tmp_path / "fits.onnx", capacity=total), feeds)
    assert results["map"] == whole.compute()["map"] > 0
    results, loaded = run(exported(tmp_path / "full.onnx", capacity=total - 1), feeds)
    assert np.isnan(results["map"])
    assert loaded.overflow == results["next_state.0.overflow"] == 4
    whole.merge(loaded)
    assert all(np.isnan(each).all() for name, each in whole.compute().items() if name != "classes")
    assert "no room for 4 images" in caplog.text


@pytest.mark.parametrize("options", [{"profile": "npu", "batch_size": 1}, {"weighted": True}])
def test_forms_that_detection_lacks_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match=r"no npu profile.*no weights"):
        gm.MeanAveragePrecision().export(tmp_path / "map.onnx", **options)


def test_the_command(tmp_path):
    arguments = ["export", str(tmp_path / "map.onnx"), "-m", "MeanAveragePrecision", "--classes", "cat,dog"]
    done = CliRunner().invoke(main, [*arguments, "--capacity", "50"])
    assert done.exit_code == 0, done.output
    assert "map_50" in done.output
    onnx.checker.check_model(tmp_path / "map.onnx", full_check=True)
    assert gm.load(tmp_path / "map.onnx")["MeanAveragePrecision"].classes == ["cat", "dog"]
    assert [51] in [port.shape for port in open_session(tmp_path / "map.onnx", CPU).get_inputs()]


_ON_THE_OLDEST = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
names = [each.name for each in session.get_outputs()]
ports = [each for each in session.get_inputs() if each.name.startswith("state.")]
state = {each.name: np.zeros(each.shape, each.type[7:-1]) for each in ports}
for path in sys.argv[2:]:
    state["state.0.summarize"][0] = 1
    results = dict(zip(names, session.run(names, {**np.load(path), **state})))
    state = {name: results["next_" + name] for name in state}
print(*(results[name] for name in names[-12:]))
"""


@pytest.mark.parametrize("seed", [0, 1])
def test_on_the_oldest_onnxruntime(session, path, root, tmp_path, seed):
    python = root / ".cache" / "oldest-onnxruntime" / "bin" / "python"
    if not python.exists():
        pytest.skip("needs onnxruntime 1.17: run .ci/setup.d/oldest-onnxruntime.sh")
    preds, target = scene(seed, most=260)
    for side, n in (preds, 0), (target, 0), (preds, 1), (target, 2):
        side[n] = {key: each[:0] if np.ndim(each) else each for key, each in side[n].items()}
    for n in range(8):
        np.savez(tmp_path / f"{n}.npz", **feed_of(preds[n : n + 1], target[n : n + 1]))
    files = sorted(tmp_path.glob("*.npz"))
    printed = subprocess.check_output([python, "-E", "-c", _ON_THE_OLDEST, path, *files], text=True)
    np.testing.assert_allclose(
        np.array(printed.split(), float), undefined_as_nan(evaluated(preds, target).stats)
    )


def test_the_golden_state_and_graph(root):
    """The states are of the first four images, as Python and as a host saved them."""
    folder, (preds, target) = root / "tests" / "golden", scene(1)
    saved, hosted = (gm.load(folder / f"detection-{name}-1.safetensors") for name in ("state", "host"))
    graph = gm.load(folder / "detection-graph-1.onnx")
    graph.update(preds[:4], target[:4])
    second = run(open_session(folder / "detection-graph-1.onnx", CPU), [feed_of(preds[4:], target[4:])])[1]
    for first in saved, hosted, graph:
        first.merge(second)
        assert_as_coco(first.compute(), evaluated(preds, target))
