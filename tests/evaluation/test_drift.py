"""`ScoreProfile`, the files that hold one, and `drift`."""

import json
from xml.etree import ElementTree

import detectors
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import toys
from PIL import Image, ImageFilter
from scipy.special import expit, softmax
from toys import cli, cli_json, refusal

import graphmetrics as gm
from graphmetrics import demo
from graphmetrics.statistics.profile import VALUE_EDGES

MODEL, DATA = demo.FOLDER / "model.onnx", demo.FOLDER / "data.npz"
X, Y = (np.load(DATA)[key] for key in "xy")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 2, shape).astype("f4")


def saved(path, preds, **options):
    (profile := gm.ScoreProfile(**options)).update(preds)
    profile.save(path)
    return path


def hosted(graph, **arrays):
    """The state after one run under bare onnxruntime, by its name in a state file."""
    session = onnxruntime.InferenceSession(graph)
    ports = {each.name: each for each in session.get_inputs()}
    zeros = {n: np.zeros(p.shape, p.type[7:-1]) for n, p in ports.items() if n.startswith("state.")}
    assert ports.keys() - zeros.keys() == arrays.keys()
    results = session.run([f"next_{name}" for name in zeros], arrays | zeros)
    return {name.removeprefix("state."): each.tolist() for name, each in zip(zeros, results, strict=True)}


def listed(profile):
    return {name: each.tolist() for name, each in profile.state().items()}


def twentieths(probabilities):
    return np.bincount(np.ceil(probabilities.ravel() * 20).astype(int), minlength=21)


def by_numpy(task, preds):
    if task == "regression":
        columns = np.moveaxis(preds, 1, 0) if preds.ndim > 1 else [preds]
        cells = [np.searchsorted(VALUE_EDGES, each.ravel()) for each in columns]
        return {"values": np.concatenate([np.bincount(each, minlength=4097) for each in cells])}
    if task == "multiclass":
        classes = np.bincount(preds.argmax(1).ravel(), minlength=preds.shape[1])
        return {"classes": classes, "confidence": twentieths(softmax(preds.astype(float), 1).max(1))}
    if task == "binary":
        return {"classes": np.bincount((preds > 0).ravel()), "confidence": twentieths(expit(preds))}
    objects = np.bincount((preds > 0).sum(1).ravel(), minlength=101)
    return {"classes": (preds > 0).sum(0), "confidence": twentieths(expit(preds.max(1))), "objects": objects}


CASES = [
    ("multiclass", 5, (5,)),
    ("multiclass", 3, (3, 4, 6)),
    ("binary", 1, ()),
    ("binary", 1, (4, 6)),
    ("multilabel", 4, (4,)),
    ("regression", 1, ()),
    ("regression", 2, (2,)),
]


@pytest.mark.parametrize(("task", "count", "shape"), CASES)
@pytest.mark.parametrize("scores", ["logits", "auto"])
def test_counts_are_numpys_however_they_are_made(task, count, shape, scores):
    preds, options = normal(40, *shape), {"task": task, "num_classes": count, "scores": scores}
    preds[3, ...].flat[0], preds[30, ...].flat[-1] = np.nan, np.inf
    profile = gm.load(saved("first", preds[:7], **options))
    profile.merge(gm.load(saved("second", preds[7:], **options)))
    found = profile.histograms(profile.kind)
    expected = by_numpy(task, np.delete(preds, [3, 30], 0)) | {"finite": np.array([2, 38])}
    assert {n: each.tolist() for n, each in found.items()} == {n: e.tolist() for n, e in expected.items()}
    value = profile.compute()
    assert (value["samples"], value["nan"]) == (40, 2)
    if task != "regression":
        assert [*value["classes"].values()] == pytest.approx(found["classes"] / found["classes"].sum())
        assert value["confidence"] == pytest.approx(found["confidence"] / found["confidence"].sum())
    for form in {}, {"profile": "npu", "batch_size": 40}:
        profile.export("graph.onnx", shape=(None, *shape), **form)
        assert hosted("graph.onnx", preds=preds) == listed(profile)


def test_probabilities_indices_and_a_last_class_axis():
    logits = normal(9, 3, 4, 5)
    expected = by_numpy("multiclass", logits)
    profile = gm.ScoreProfile(num_classes=3, class_axis=-1)
    profile.update(np.moveaxis(softmax(logits, 1), 1, -1))
    assert profile.compute()["confidence"] == pytest.approx(expected["confidence"] / 180)
    profile = gm.ScoreProfile(num_classes=3, scores="labels")
    profile.update(logits.argmax(1))
    with pytest.raises(ValueError, match="from 0 to 2, but got 3"):
        profile.update([0, 3])
    assert profile.histograms("labels")["classes"].tolist() == expected["classes"].tolist()


def test_detections_by_hand():
    profile = gm.ScoreProfile(task="detection", classes=["cat", "dog"], threshold=0.3)
    frames = [([0.92, 0.42, 0.1], [1, 1, 0]), ([], []), ([0.62], [0]), ([np.nan], [0])]
    profile.update([{"scores": np.array(scores), "labels": np.array(labels)} for scores, labels in frames])
    found = profile.histograms("probabilities")
    assert (found["classes"].tolist(), found["finite"].tolist()) == ([1, 2], [1, 3])
    assert (found["objects"][:4].tolist(), found["confidence"].nonzero()[0].tolist()) == (
        [1, 1, 1, 0],
        [9, 13, 19],
    )


@pytest.mark.parametrize("kind", ["classes", "npu", "mask", "values", "boxes"])
def test_an_attached_file_counts_as_the_reference_does(kind, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 3, 8, 8)).astype("f4")
    model, inputs, flags = MODEL, X[:32].astype("f4"), []
    if kind == "mask":
        model, inputs = toys.segmenter(), pixels
    elif kind == "values":
        model, inputs, flags = toys.passthrough(), normal(32, 3), ["--task", "regression"]
    elif kind == "boxes":
        model = detectors.write_detector(tmp_path / "model.onnx", "yolox")
        fed = detectors.as_a_device_feeds(detectors.write_coco(tmp_path), tmp_path / "images")
        inputs = next(each for each in fed.values() if each.ndim == 4)
    np.save("x.npy", inputs)
    said = cli(
        "attach",
        model,
        "out.onnx",
        "--no-labels",
        *flags,
        *["--profile", "npu", "--batch-size", "32"] * (kind == "npu"),
    )
    assert "graphmetrics drift" in said.output
    assert "runtime/" not in said.output
    report = cli_json("eval", model, "x.npy", "--no-labels", "--state", "reference", *flags)
    reference, name = gm.load("reference"), onnx.load(model).graph.input[0].name
    assert report["samples"] == len(inputs)
    runs = [hosted("out.onnx", **{name: part}) for part in np.split(inputs, 5 if kind == "boxes" else 1)]
    assert {key: np.sum([run[key] for run in runs], 0).tolist() for key in runs[0]} == listed(reference)
    assert reference.counted == gm.load("out.onnx")["ScoreProfile"].counted
    assert reference.provenance().models == gm.load("out.onnx").provenance().models != set()
    if kind == "boxes":
        assert report["classes"][2]["support"] == 3


@pytest.fixture(scope="module")
def logits():
    session, random = onnxruntime.InferenceSession(MODEL), np.random.default_rng(0)
    blurred = [np.array(Image.fromarray(each[0]).filter(ImageFilter.GaussianBlur(2)))[None] for each in X]
    images = {"same": X, "blur": np.array(blurred), "noise": (X + random.normal(0, 20, X.shape)).clip(0, 255)}
    images |= {"upside down": X[:, :, ::-1], "mirrored": X[..., ::-1]}
    return {name: session.run(None, {"pixels": each.astype("f4")})[0] for name, each in images.items()}


@pytest.mark.parametrize("splits", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_changes_raise_an_alarm_and_random_halves_do_not(logits, splits):
    alarms = dict.fromkeys([*logits, "mix"], 0)
    for seed in range(splits):
        random = np.random.default_rng(seed)
        first, second = random.permutation(1000).reshape(2, -1)
        saved("reference", logits["same"][first], num_classes=10)
        odds = np.where(Y[second] < 3, 3, 1)
        devices = {name: each[second] for name, each in logits.items()}
        devices["mix"] = logits["same"][random.choice(second, 500, p=odds / odds.sum())]
        for name, preds in devices.items():
            alarms[name] += not gm.drift("reference", saved("device", preds, num_classes=10)).passed
    print(alarms)
    assert alarms.pop("same") <= 0.05 * splits
    assert min(alarms.values()) >= 0.95 * splits


def test_distance_is_the_total_variation_and_needs_both_the_limit_and_chance():
    def device(name, counts):
        return saved(name, np.repeat(range(3), counts), classes=[*"abc"], scores="labels")

    reference = device("reference", [50_000, 30_000, 20_000])
    states = (
        device("far", [30_000, 30_000, 40_000]),
        device("near", [45_000, 35_000, 20_000]),
        device("few", [13, 17, 10]),
    )
    report = gm.drift(reference, *states)
    far, near, few = report["devices"]
    assert [far["distance"], near["distance"]] == pytest.approx([0.2, 0.05], abs=1e-4)
    assert [each["drifted"] for each in report["devices"]] == [True, False, False]
    assert (near["beyond_chance"], few["beyond_chance"], few["distance"] > 0.1) == (True, False, True)
    assert sorted(far["moved"], key=str) == [
        {"name": "a", "was": 0.5, "now": 0.3},
        {"name": "c", "was": 0.2, "now": 0.4},
    ]
    assert report["fleet"]["distance"] == pytest.approx(0.125, abs=1e-3)
    assert not gm.drift(reference, states[1], max_drift=0.04).passed


def test_many_classes_and_devices_raise_no_false_alarm_and_a_stuck_one_shows():
    random, options = np.random.default_rng(0), {"num_classes": 1000, "scores": "labels"}
    odds = random.dirichlet(np.ones(1000))
    reference = saved("reference", random.choice(1000, 5000, p=odds), **options)
    states = [saved(str(n), random.choice(1000, 30 + 10 * n, p=odds), **options) for n in range(60)]
    assert gm.drift(reference, *states).passed
    assert gm.drift(reference, saved("stuck", np.full(30, 7), **options))["devices"][0]["distance"] > 0.95


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (300_000, 50_000), (-0.002, 0.001), (7, 0)])
def test_real_values_drift_on_any_scale(centre, spread):
    def values(name, seed, shift=0):
        return saved(name, centre + spread * normal(500, seed=seed) / 2 + shift, task="regression")

    report = gm.drift(values("reference", 0), values("same", 1), values("moved", 2, spread or 1))
    assert [each["drifted"] for each in report["devices"]] == [False, True]


def test_the_pixels_of_a_mask_count_as_one_frame():
    def masks(name, seed):
        classes = np.random.default_rng(seed).integers(0, 5, (40, 1, 1))
        return saved(name, np.tile(classes, (1, 32, 32)), num_classes=5, scores="labels")

    assert gm.drift(masks("reference", 0), *(masks(str(seed), seed) for seed in range(1, 20))).passed


def test_a_detector_that_goes_blind_and_outputs_that_are_nan():
    def frames(name, score):
        preds = {"scores": np.full((50, 2), score), "labels": np.tile([0, 1], (50, 1))}
        return saved(name, preds, task="detection", num_classes=2)

    report = gm.drift(
        frames("reference", 0.9), frames("same", 0.9), frames("blind", 0.1), frames("broken", np.nan)
    )
    found = [(each["drifted"], each["in"]) for each in report["devices"]]
    assert (found[0][0], found[1:]) == (False, [(True, "objects"), (True, "nan")])
    assert "broken: some outputs were NaN" in report["warnings"][0]


def test_the_command_and_its_reports(tmp_path):
    for name, images in ("reference", X[:500]), ("good", X[500:]), ("<b>bad", X[500:, :, ::-1]):
        gm.evaluate(MODEL, images, no_labels=True, state=name)
    assert "PASSED" in cli("drift", "reference", "good").output
    files = ["--junit", "d.xml", "--html", "d.html", "--json", "d.json", "--markdown", "d.md"]
    assert "classes that moved" in cli("drift", "reference", "good", "<b>bad", *files, code=1).output
    devices = json.loads((tmp_path / "d.json").read_text())["devices"]
    assert [(d["name"], d["samples"], d["drifted"]) for d in devices] == [
        ("good", 500, False),
        ("<b>bad", 500, True),
    ]
    assert "<b>bad" in [
        c.get("name") for c in ElementTree.parse("d.xml").iter("testcase") if c.find("failure") is not None
    ]
    page = (tmp_path / "d.html").read_text()
    assert ("<b>bad" in page, "share in the fleet" in page) == (False, True)


def test_what_does_not_belong_together_is_refused(tmp_path):
    gm.evaluate(MODEL, X[:50], no_labels=True, state="reference")
    gm.evaluate(demo.FOLDER / "model.int8.onnx", X[:50], no_labels=True, state="int8")
    gm.evaluate(MODEL, (X[:50], Y[:50]), state="labelled")
    device = saved("device", normal(50, 10), num_classes=10)
    assert "different models" in refusal("drift", "reference", "int8")
    assert "share samples" in refusal("drift", "reference", device, device)
    assert "num_classes" in refusal("drift", "reference", saved("other", normal(50, 3), num_classes=3))
    assert "--no-labels" in refusal("drift", "labelled", device)
    assert "needs 30" in refusal("drift", saved("tiny", normal(5, 10), num_classes=10), device)
    assert "drift" in refusal("report", device)
    before = (tmp_path / device).read_bytes()
    assert "not written over" in refusal("eval", MODEL, DATA, "--no-labels", "--state", device)
    assert (tmp_path / device).read_bytes() == before


def test_a_profile_of_a_thousand_classes_is_small_and_blind_to_order(tmp_path):
    preds, names = normal(64, 1000), [f"a class of number {n:03d}" for n in range(1000)]
    assert saved(tmp_path / "state", preds, classes=names).stat().st_size < 64_000
    assert listed(gm.load("state")) == listed(gm.load(saved("turned", preds[::-1], classes=names)))


def test_the_golden_state_and_graph(root):
    """The state is of these rows, with the second taken for logits too."""
    rows = np.float32([[2, 0, 0], [0, 0.5, 0.25], [0, -1, 9], [np.nan, 0, 0]])
    profile = gm.load(root / "tests" / "golden" / "profile-state-1.safetensors")
    value = profile.compute()
    assert (value["samples"], value["nan"], value["classes"]) == (4, 1, dict.fromkeys("abc", 1 / 3))
    assert value["confidence"].nonzero()[0].tolist() == [9, 16, 20]
    assert hosted(root / "tests" / "golden" / "profile-graph-1.onnx", preds=rows) == listed(profile)


def test_a_profile_beside_metrics_with_labels():
    suite = gm.MetricCollection({"profile": gm.ScoreProfile(), "accuracy": gm.Accuracy()})
    gm.attach(MODEL, suite, "both.onnx")
    pixels, target = X[:50].astype("f4"), Y[:50].astype("i8")
    suite.update(onnxruntime.InferenceSession(MODEL).run(None, {"pixels": pixels})[0], target)
    assert hosted("both.onnx", pixels=pixels, target=target) == listed(suite)


@pytest.mark.slow
def test_eager_torch_counts_alike():
    import torch

    from graphmetrics.eager import EagerMetric

    preds, profile = normal(20, 4), gm.ScoreProfile(num_classes=4)
    module = EagerMetric(profile)
    state = module(module.empty(), torch.from_numpy(preds), torch.zeros(20))
    profile.update(preds)
    assert {f"0.{name}": each.tolist() for name, each in state.items()} == listed(profile)


def test_what_was_not_judged_does_not_pass():
    reference, good = (saved(name, normal(99, 3, seed=len(name)), num_classes=3) for name in ("ref", "good"))
    broken = saved("broken", normal(20, 3) * np.nan, num_classes=3)
    assert "20 of them NaN" in refusal("drift", reference, broken)
    assert "not judged" in cli("drift", reference, good, broken, "--max-drift", "0.5").output
    assert "10% is 0.1" in refusal("drift", reference, good, "--max-drift", "10")


def test_several_bare_values_may_be_quantities():
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    np.save("x.npy", normal(40, 3))
    words = "eval", "m.onnx", "x.npy", "--no-labels"
    assert "--task multiclass or --task regression" in refusal(*words)
    cli(*words, "--task", "regression", "--state", "reference")
    cli("attach", "m.onnx", "out.onnx", "--no-labels")
    (profile := gm.load("out.onnx")["ScoreProfile"]).update(normal(40, 3))
    profile.save("device")
    assert "task" in refusal("drift", "reference", "device")


@pytest.mark.parametrize("last", ["Neg", "Sigmoid"])
def test_a_lone_value_without_a_sigmoid_may_be_a_quantity(last):
    text = f'<ir_version: 8, opset_import: ["": 18]> g (float[N,1] x) => (float[N,1] y) {{ y = {last}(x) }}'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    np.save("x.npy", normal(40, 1) + 200)
    for words in ("attach", "m.onnx", "out.onnx", "--no-labels"), ("eval", "m.onnx", "x.npy", "--no-labels"):
        if last == "Sigmoid":
            assert "binary" in cli(*words).output
        else:
            assert "--task binary or --task regression" in refusal(*words)
            assert "binary" in cli(*words, "--task", "binary").output
