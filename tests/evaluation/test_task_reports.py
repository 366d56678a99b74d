"""What each task adds to a report, and what it must not get wrong."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import toys
from sklearn import metrics as sk
from toys import cli, cli_json, refusal

import graphmetrics as gm


def test_no_run_report_or_command_names_a_task():
    package = Path(gm.__file__).parent
    files = [
        file
        for folder in ("evaluation", "diagnosis", "reports", "cli")
        for file in (package / folder).rglob("*.*")
    ]
    named = re.compile(r"""["'](binary|multiclass|multilabel|regression|detection)["']""")
    found = {file.name for file in files if file.suffix != ".pyc" and named.search(file.read_text("utf-8"))}
    # It lists the parameters that another library gives its metrics.
    assert found == {"luxonis.py"}


@pytest.mark.parametrize("shape", [(12,), (6, 6)])
def test_ignored_positions_count_in_no_likeness(shape):
    random = np.random.default_rng(0)
    before, labels = random.normal(size=(20, 4, *shape)).astype("f"), random.integers(4, size=(20, *shape))
    labels[:, ::2], labels[3] = -100, -100
    after = np.where(labels[:, None] == -100, -before, before)
    report = gm.compare(before, after, labels, ignore_index=-100, class_axis=1)
    alike = report["similarity"]
    assert (alike["agreement"], alike["changed"], alike["max_error"]) == (1, 0, 0)
    assert alike["cosine_similarity"] == pytest.approx(1)
    assert report["unit"] == ("pixels" if len(shape) == 2 else "positions")


def test_ignored_pixels_of_a_larger_mask_count_in_no_likeness():
    before, labels = np.random.default_rng(0).normal(size=(5, 3, 8, 8)).astype("f"), np.ones((5, 32, 32), int)
    labels[:, :16], labels[:, -1] = 255, 2
    after = before.copy()
    after[:, :, :3] += 9
    assert gm.compare(before, after, labels, ignore_index=255)["similarity"]["max_error"] == 0


def test_tokens_are_not_called_pixels():
    scores, labels = toys.noisy_scores(240, 7)
    report = gm.evaluate(scores.reshape(20, 12, 7), labels.reshape(20, 12))
    assert report["wrong_samples"][0]["wrong_positions"] > 0
    assert not any("pixel" in report.render(each) for each in ("terminal", "markdown", "json"))


def test_slices_hold_regression_and_users_metrics():
    random = np.random.default_rng(0)
    site, labels = random.integers(3, size=500), random.normal(size=(500, 2))
    preds = labels + random.normal(size=(500, 2)) * (1 + site[:, None]) / 4
    report = gm.evaluate(None, {"preds": preds, "y": labels, "site": site}, task="regression", slices="site")
    for at, row in enumerate(report["slices"]["site"]):
        pair = labels[site == at], preds[site == at]
        oracle = sk.mean_absolute_error(*pair), sk.mean_squared_error(*pair) ** 0.5, sk.r2_score(*pair)
        assert row["metrics"] == pytest.approx(dict(zip(("mae", "rmse", "r2"), oracle, strict=True)))
        assert all(low < row["metrics"][name] < high for name, (low, high) in row["intervals"].items())
    worst = report["worst_samples"][0]
    assert (worst["index"], worst["error"]) == (
        abs(preds - labels).mean(1).argmax(),
        pytest.approx(abs(preds - labels).mean(1).max()),
    )

    scores, labels = toys.noisy_scores(500, 8, seed=1)
    own = {"f1": gm.F1Score(average="macro"), "loss": gm.LogLoss(), "each": gm.Specificity(average="none")}
    for values in (scores, np.exp(scores) / np.exp(scores).sum(1, keepdims=True)):
        data = {"preds": values, "y": labels, "site": site}
        report = gm.evaluate(
            None, data, metrics={k: type(m)(**m.given) for k, m in own.items()}, slices="site"
        )
        rows, odds = site == 2, np.exp(scores.astype(float))
        found = report["slices"]["site"][2]["metrics"]
        assert found["f1"] == pytest.approx(
            sk.f1_score(labels[rows], scores[rows].argmax(1), average="macro")
        )
        assert found["loss"] == pytest.approx(
            sk.log_loss(labels[rows], odds[rows] / odds[rows].sum(1, keepdims=True))
        )
        assert found["top5_accuracy"] == pytest.approx(
            sk.top_k_accuracy_score(labels[rows], scores[rows], k=5)
        )
        assert report["intervals"].keys() >= {"f1", "loss", "top5_accuracy"}
        assert report["classes"][0]["intervals"].keys() >= {"f1", "each"}


def test_a_metric_that_takes_a_figures_name_takes_its_interval_too():
    scores, labels = toys.noisy_scores(300)
    report = gm.evaluate(scores, labels, metrics={"accuracy": gm.AUROC(), "f1_macro": gm.HammingDistance()})
    low, high = report["intervals"]["f1_macro"]
    assert "accuracy" not in report["intervals"]
    assert low < report["metrics"]["f1_macro"] < high < 0.5


def test_a_gate_is_refused_by_the_figures_declared_range():
    scores, labels = toys.noisy_scores(100)
    both = scores, scores, labels
    for gate in ({"max_drop": "DiceScore=1"}, {"max_drop": "MatthewsCorrCoef=2"}, {"require": "ece<=5"}):
        with pytest.raises(ValueError, match="could never fail"):
            gm.compare(*both, metrics=["DiceScore", "MatthewsCorrCoef"], **gate)
    assert gm.compare(
        *both, metrics=["LogLoss", "MatthewsCorrCoef"], max_drop=["LogLoss=3", "MatthewsCorrCoef=1"]
    ).passed


def test_two_models_share_a_batch_size_or_are_timed_by_the_sample():
    scores, labels = toys.noisy_scores(100)
    free, one, eight = (toys.passthrough(f"{batch}.onnx", batch=batch) for batch in ("N", 1, 8))
    for models, size in (((free, one), 1), ((eight, free), 8)):
        report = gm.compare(*models, (scores, labels))
        assert [report[role]["model"]["batch_size"] for role in ("baseline", "candidate")] == [size, size]
        assert not report["warnings"]
    (warning,) = gm.compare(eight, one, (scores, labels))["warnings"]
    assert "A sample takes" in warning


def test_a_language_models_batch_and_report_follow_its_output():
    random = np.random.default_rng(0)
    text = "(int64[N, 128] x) => (float[N, 128, 32000] y) { z = Gather(embedding, x) y = MatMul(z, head) }"
    weights = {
        "embedding": random.normal(size=(50, 4)).astype("f"),
        "head": random.normal(size=(4, 32000)).astype("f"),
    }
    tokens = random.integers(50, size=(6, 128))
    labels = (weights["embedding"] @ weights["head"]).argmax(1)[tokens]
    model = toys.model(text, **weights)
    tracemalloc.start()
    report = gm.evaluate(model, (tokens, labels))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report["metrics"]["accuracy"], report["model"]["batch_size"]) == (1, 1)
    assert {row["name"] for row in report["classes"]} == set(map(str, labels.ravel()))
    assert peak < 200 << 20


def test_warnings_blame_what_the_evidence_blames():
    random = np.random.default_rng(0)
    words = np.minimum(random.zipf(1.3, 5000), 2000) - 1
    guessed = np.where(words < 3, words, 0)
    assert not gm.evaluate(guessed, words, classes=[f"w{at}" for at in range(2000)])["warnings"]

    labels = random.integers(2, size=400)
    (warning,) = gm.evaluate(np.clip(0.8 - 0.6 * labels + random.normal(size=400) / 5, 0, 1), labels)[
        "warnings"
    ]
    assert "inverted" in warning

    toys.class_folders({"ant": 5, "bee": 5, "cat": 5})
    collapsed = toys.colours("int8.onnx", mix=np.zeros((3, 3)))
    (warning,) = cli_json("compare", toys.colours(), collapsed, "data")["warnings"]
    assert "suspect the candidate" in warning
    assert "preprocessing" not in warning


def test_each_model_takes_its_own_preprocessing():
    toys.class_folders({"ant": 5, "bee": 5, "cat": 5})
    text = """(uint8[N, 8, 8, 3] image) => (float[N, 3] logits) {
        real = Cast<to=1>(image)
        means = ReduceMean<axes=[1, 2], keepdims=0>(real)
        logits = Div(means, top) }"""
    models = toys.colours(), toys.model(text, "npu.onnx", top=np.array(255, "f"))
    report = cli_json("compare", *models, "data", "--baseline-scale", "1/255", "--scores", "logits")
    assert report["similarity"]["max_error"] == pytest.approx(0, abs=1e-6)
    swapped = cli_json(
        "compare", *models, "data", "--baseline-preprocess", "imagenet", "--candidate-color", "bgr"
    )
    assert [swapped[role]["metrics"]["accuracy"] for role in ("baseline", "candidate")] == [
        1,
        pytest.approx(1 / 3),
    ]


def test_maps_of_different_parts_of_an_image_are_not_compared():
    toys.save_image("data/0.png", toys.paint(np.zeros((8, 16), int)))
    models = toys.segmenter(), toys.segmenter("other.onnx")
    assert "do not line up" in refusal("compare", *models, "data", "--no-labels", "--candidate-letterbox")
    cli("compare", *models, "data", "--no-labels", "--letterbox")


def test_the_gallery_leads_with_the_worst_class():
    toys.class_folders({"ant": 150, "bee": 300, "cat": 4})
    for at in range(120):
        Path(f"data/bee/{at}.png").rename(f"data/ant/wrong{at}.png")
    report = gm.evaluate(toys.colours(mix=np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0]])), "data")
    assert {each["label"] for each in report["wrong_samples"]} == {"ant"}
    assert re.search(r"<figure.*?(ant|cat)/", report.render("html"), re.S)[1] == "cat"


@pytest.mark.parametrize("void", [0, 255])
def test_metric_objects_ignore_what_the_run_ignores(void):
    scores, labels = toys.noisy_scores(300)
    labels[::4] = void
    own = gm.F1Score(average="macro")
    for run in (1, 2):
        report = gm.evaluate(scores, labels, ignore_index=void, metrics={"own": own})
        assert report["metrics"]["own"] == pytest.approx(report["metrics"]["f1_macro"]) == own.compute()
        assert own.state()["0.labelled"].sum() == run * (labels != void).sum()
    with pytest.raises(ValueError, match=r"threshold 0\.5, and the run 0\.8"):
        gm.evaluate(scores[:, 0], labels == 1, threshold=0.8, metrics=[gm.F1Score()])


@pytest.mark.parametrize("shape", [(1, 16, 12), (16, 12)])
def test_r2_of_a_map_is_over_all_its_pixels(shape):
    random = np.random.default_rng(0)
    depth = np.arange(16.0)[:, None] + random.normal(size=(30, *shape))
    preds = depth + random.normal(size=depth.shape)
    report = gm.evaluate(preds, depth, task="regression")
    assert report["metrics"]["r2"] == pytest.approx(sk.r2_score(depth.ravel(), preds.ravel()))


def test_scores_compare_with_class_indices_either_way():
    scores, labels = toys.noisy_scores(200, 8)
    for models in ((scores, scores.argmax(1)), (scores.argmax(1), scores)):
        assert gm.compare(*models, labels)["similarity"]["agreement"] == 1


@pytest.mark.parametrize("alias", ["recall", "f1", "accuracy", "f1_macro", "agreement", "snr_db"])
@pytest.mark.parametrize(("classes", "average"), [(2, "micro"), (3, "micro"), (3, "none")])
def test_an_alias_may_be_any_figures_name(alias, classes, average):
    scores, labels = toys.noisy_scores(120, classes)
    scores = scores[:, 1] - scores[:, 0] if classes == 2 else scores
    data = {"a": scores, "b": scores + 0.3, "y": labels, "site": np.arange(120) % 2}
    own = [{"name": "Specificity", "alias": alias, "params": {"average": average}}]
    report = gm.compare("a", "b", data, metrics=own, slices="site", require="f1[*]>0.1")
    assert report.passed
    assert all(report.render(each) for each in ("terminal", "markdown", "html"))
    low, high = report["baseline"]["intervals"][alias]
    assert low < report["baseline"]["metrics"][alias] < high


@pytest.mark.parametrize("alias", ["support", "_mine"])
def test_an_alias_that_the_report_needs_is_refused(alias):
    with pytest.raises(ValueError, match="another alias"):
        gm.evaluate(*toys.noisy_scores(20), metrics=[{"name": "Recall", "alias": alias}])


def test_a_few_samples_give_no_certainty_and_no_interval_out_of_range():
    labels = np.arange(10) % 3
    found = gm.evaluate(labels, labels, metrics=["ExactMatch", "MatthewsCorrCoef"])["intervals"]
    assert found["ExactMatch"] == pytest.approx(found["accuracy"], abs=0.08)
    assert found["MatthewsCorrCoef"][1] == 1
    assert np.isnan(gm.evaluate([1.5, 2.5], [1.0, 2.0], task="regression")["intervals"]["mae"]).all()


@pytest.mark.parametrize("shape", [(30,), (2, 3, 5)])
def test_a_metric_that_cannot_ignore_labels_is_refused_once_one_is_ignored(shape):
    labels = np.arange(30).reshape(shape) % 2
    scores, options = labels * np.float32(0.5) + 0.25, {"ignore_index": 9, "metrics": ["MaxError"]}
    assert gm.evaluate(scores, labels, task="binary", **options)["metrics"]["MaxError"] == 0.25
    labels.flat[-1] = 9
    with pytest.raises(ValueError, match=f"#{len(labels) - 1}: .* the metric MaxError cannot leave out"):
        gm.evaluate(scores, labels, task="binary", **options)
