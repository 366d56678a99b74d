import math

import numpy as np
import pytest
import toys
from scipy import stats
from toys import cli, cli_json, refusal

import graphmetrics as gm
from graphmetrics.evaluation.significance import mcnemar


def test_sst2_has_13_broken_and_6_fixed(shared_data):
    file = shared_data / "sst2_logits.npz"
    report = cli_json("compare", f"{file}:float", f"{file}:int8")
    assert (report["broken"], report["fixed"], round(report["mcnemar_p"], 2)) == (13, 6, 0.17)
    sides = [report["baseline"], report["candidate"]]
    assert [side["correct"] for side in sides] == [794, 787]
    assert [side["metrics"]["auroc"] for side in sides] == pytest.approx([0.9717, 0.9698], abs=1e-3)


@pytest.mark.parametrize(("broken", "fixed"), [(13, 6), (0, 1), (5, 5), (0, 40), (3, 90), (500_000, 501_500)])
def test_mcnemar_is_the_exact_binomial_test(broken, fixed):
    assert mcnemar(broken, fixed) == pytest.approx(stats.binomtest(broken, broken + fixed).pvalue, rel=1e-6)


def test_broken_samples_are_named_and_the_worst_class_comes_first():
    data = toys.class_folders({"ant": 2, "bee": 3, "cat": 2})
    before = toys.colours("before.onnx", mix=np.eye(3)[[1, 1, 2]])
    after = toys.colours("after.onnx", mix=np.eye(3)[[0, 1, 1]], batch=4, size="5, 5")
    report = cli_json("compare", before, after, data)
    assert [sample["name"] for sample in report["broken_samples"]] == ["cat/0.png", "cat/1.png"]
    assert report["fixed_samples"][0] == {
        "index": 0,
        "name": "ant/0.png",
        "label": "ant",
        "baseline": "bee",
        "candidate": "ant",
    }
    assert [(row["name"], row["recall"]["change"]) for row in report["class_changes"]] == [
        ("cat", -1),
        ("bee", 0),
        ("ant", 1),
    ]
    assert report["similarity"]["agreement"] == pytest.approx(3 / 7)
    assert report["candidate"]["metrics"] == cli_json("eval", after, data)["metrics"]
    assert report["baseline"]["model"]["sha256"] != report["candidate"]["model"]["sha256"]


def test_the_candidate_has_a_provider_of_its_own():
    """`tests/providers/test_on_devices.py` compares two that differ."""
    np.savez("data.npz", x=np.eye(3, dtype="f"), y=np.arange(3))
    model = toys.passthrough()
    report = cli_json("compare", model, model, "data.npz", "--candidate-provider", "CPUExecutionProvider")
    assert (report["broken"], report["mcnemar_p"], report["similarity"]["max_error"]) == (0, 1, 0)
    assert report["candidate"]["model"]["provider"] == "CPUExecutionProvider"
    assert "abacus" in refusal("compare", model, model, "data.npz", "--candidate-provider", "abacus")


def test_without_labels_agreement_alone_is_reported():
    before, _ = toys.noisy_scores(500)
    after = before + toys.noisy_scores(500, seed=1)[0] / 4
    np.savez("data.npz", before=before, after=after)
    report = cli_json(
        "compare",
        "before",
        "after",
        "data.npz",
        "--require",
        "agreement>=0.99",
        "--require",
        "snr_db>3",
        code=1,
    )
    same, alike = before.argmax(1) == after.argmax(1), report["similarity"]
    assert (alike["agreement"], alike["changed"], report["broken"]) == (same.mean(), (~same).sum(), None)
    assert [row["agreement"] for row in alike["classes"]] == [
        same[before.argmax(1) == c].mean() for c in range(3)
    ]
    assert alike["snr_db"] == pytest.approx(
        np.mean(10 * np.log10((before**2).sum(1) / ((after - before) ** 2).sum(1))), rel=1e-5
    )
    assert [sample["index"] for sample in report["changed_samples"]] == np.flatnonzero(~same).tolist()
    assert [gate["passed"] for gate in report["gates"]] == [False, True]
    assert "Agreement by class" in cli("compare", "before", "after", "data.npz", "--html", "page.html").stdout
    assert "no figure 'accuracy'" in refusal(
        "compare", "before", "after", "data.npz", "--max-drop", "accuracy=0"
    )
    folder = toys.class_folders({"ant": 2})
    model = toys.colours(names=None)
    for arguments in ([f"{folder}/ant"], [folder, "--no-labels"]):
        assert cli_json("compare", model, model, *arguments)["similarity"]["agreement"] == 1


def test_a_small_loss_of_pixel_accuracy_that_hides_a_large_loss_of_recall():
    masks = np.zeros((40, 20, 20), np.uint8)
    masks[:, :5, :4] = 1
    before = np.where(masks, 4, -4).astype("f")
    after = before.copy()
    after[:30, 0, :4] = -4
    np.savez("data.npz", before=before[:, None], after=after[:, None], y=masks)
    arguments = (
        "compare",
        "before",
        "after",
        "data.npz",
        "--classes",
        "background,person",
        "--max-drop",
        "accuracy=0.01",
    )
    assert "PASSED" in cli(*arguments).stdout
    report = cli_json(*arguments, "--max-class-drop", "recall=0.05", code=1)
    assert (report["gates"][1]["failed_classes"], report["gates"][1]["value"]) == (
        ["person"],
        pytest.approx(0.15),
    )
    assert (report["broken"], report["broken_samples"][0]["wrong_now"]) == (30, 4)


def test_scores_on_different_scales_are_each_read_in_their_own():
    logits = np.array([-2, 0.3, 0.9, 3, np.inf], "f")
    report = gm.compare(logits, 1 / (1 + np.exp(-logits)), np.array([0, 1, 1, 1, 1]))
    assert (
        report["baseline"]["correct"],
        report["candidate"]["correct"],
        report["similarity"]["agreement"],
    ) == (5, 5, 1)
    assert "snr_db" not in report["similarity"]
    logits = np.array([-2, 0.3, 3], "f")
    assert "snr_db" not in gm.compare(logits, 1 / (1 + np.exp(-logits)), np.array([0, 1, 1]))["similarity"]


def test_models_that_do_not_correspond_are_refused():
    data = toys.class_folders({"ant": 1})
    assert "one shape" in refusal(
        "compare", toys.colours(), toys.colours("wide.onnx", mix=np.eye(3, 4)), data
    )
    assert "order" in refusal(
        "compare", "model.onnx", toys.colours("other.onnx", names=toys.NAMES[::-1]), data
    )


@pytest.fixture
def one_point_down():
    """Accuracy falls from 0.99 to 0.98, all of it in a class of two samples; class 2 never occurs."""
    labels = np.array([0] * 98 + [1] * 2)
    before, after = np.eye(3, dtype="f")[labels], np.eye(3, dtype="f")[labels]
    before[0], after[0], after[99] = before[99], before[99], before[1]
    np.savez("data.npz", before=before, after=after, y=labels)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--require accuracy>=0.98", 0),
        ("--require accuracy>0.98", 1),
        ("--require Accuracy>=98%", 0),
        ("--require recall[1]>=0.6", 1),
        ("--require recall[*]>=0.6 --min-support 3", 0),
        ("--require recall[2]>=0", 1),
        ("--require recall[2]<=1", 1),
        ("--max-drop accuracy=0.01", 0),
        ("--max-drop accuracy=0.0099", 1),
        ("--max-drop accuracy=1%", 1),
        ("--max-drop accuracy=1.02%", 0),
        ("--max-drop ece=0.005", 1),
        ("--max-class-drop recall=0.05", 1),
        ("--max-class-drop recall=0.5", 0),
        ("--max-class-drop recall=0.05 --min-support 3", 0),
        ("--max-class-drop recall=100% --min-support 0", 1),
        ("--max-class-drop recall=100% --min-support 1000", 1),
        ("--require acuracy>=0.9", 2),
        ("--require recall>=0.9", 2),
        ("--require recall[7]>=0.9", 2),
        ("--require accuracy", 2),
        ("--require accuracy>=nan", 2),
        ("--require latency_p50_ms<1", 2),
        ("--max-drop agreement=0.1", 2),
        ("--max-class-drop accuracy=0.1", 2),
    ],
)
def test_gates_set_the_exit_code(one_point_down, options, code):
    cli("compare", "before", "after", "data.npz", *options.split(), code=code)


def test_gates_from_python():
    report = gm.evaluate(
        toys.passthrough(), (np.eye(3, dtype="f"), np.full(3, 9)), ignore_index=9, require={"accuracy": 0}
    )
    assert not report.passed
    assert math.isnan(report["gates"][0]["value"])
    assert gm.evaluate(
        "model.onnx", (np.eye(3, dtype="f"), np.arange(3)), require="latency_p99_ms<60000"
    ).passed
    with pytest.raises(ValueError, match="needs a baseline"):
        gm.evaluate(np.eye(3), np.arange(3), max_drop="accuracy=0.1")
    with pytest.raises(ValueError, match="Did you mean 'require'"):
        gm.evaluate(np.eye(3), np.arange(3), requires="accuracy>0")


def test_the_demo_compares_its_two_models_and_writes_the_page(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "LICENSE").write_text("mine")  # as in a clone, or in any project's folder
    report = cli_json("demo", "--copy-to", "files")
    assert (tmp_path / "files" / "LICENSE").read_text() == "mine"
    assert ["labels", "data.npz:y"] in [[each["what"], each["value"]] for each in report["read_as"]]
    assert (report["samples"], report["baseline"]["correct"]) == (1000, 913)
    assert 0.8 < report["candidate"]["metrics"]["accuracy"] < 0.913
    assert "data:image/jpeg" in (tmp_path / "graphmetrics-demo.html").read_text()
    assert sum(file.stat().st_size for file in (tmp_path / "files").iterdir()) < 1_500_000
    assert "Zalando" in (tmp_path / "files" / "LICENSE.fashion-mnist").read_text()
    (tmp_path / "files" / "model.onnx").write_text("mine")
    assert "not written over" in refusal("demo", "--copy-to", "files")
