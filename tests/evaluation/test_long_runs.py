import contextlib
import json
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import toys
from toys import cli, cli_json, counts_of, refusal

import graphmetrics as gm
from graphmetrics.evaluation import merge


def comparison(count):
    scores, labels = toys.noisy_scores(count)
    np.savez("data.npz", x=scores, y=labels, site=np.arange(count) % 3)
    models = toys.passthrough(batch=1), toys.passthrough("coarse.onnx", batch=1, op="Floor")
    return "compare", *models, "data.npz", "--slice", "site"


def wait_for_samples(path):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(ValueError):  # there is no file yet, or no sample in it
            return merge(path)
        time.sleep(0.005)
    pytest.fail("the run saved no sample")


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_killed_run_resumes_to_the_plain_runs_report(how):
    arguments = comparison(40_000)
    with toys.process(*arguments, "--state", "state", "--checkpoint-every", 0) as run:
        wait_for_samples("state")
        run.send_signal(how)
        assert run.wait() == (-how if how == signal.SIGKILL else 2)
    part = cli_json("report", "state")
    assert 0 < part["samples"] < 40_000
    assert not part["data"]["complete"]
    assert "--resume" in refusal(*arguments, "--state", "state")
    assert counts_of(cli_json(*arguments, "--state", "state", "--resume")) == counts_of(cli_json(*arguments))


@pytest.mark.parametrize("fault", ["unreadable", "label", "nan"])
def test_a_bad_sample_is_named_and_the_state_so_far_is_kept(fault):
    toys.class_folders({"ant": 5, "cat": 4})
    rows = [f"{path},{path.parent.name}" for path in sorted(Path("data").glob("*/*"))]
    manifest = Path("list.csv")
    manifest.write_text("\n".join(["path,label", *rows]))
    text = """(float[N, 3, 8, 8] x) => (float[N, 3] y) {
        means = ReduceMean<axes=[2, 3], keepdims=0>(x)
        most = ReduceMax<axes=[1]>(means)
        y = Div(means, most) }"""
    arguments = "eval", toys.model(text, names=toys.NAMES), manifest
    plain, victim = cli_json(*arguments), Path("data/cat/1.png")
    originals = {file: file.read_bytes() for file in (victim, manifest)}
    if fault == "unreadable":
        victim.write_bytes(originals[victim][:50])
    elif fault == "label":
        manifest.write_text(manifest.read_text().replace("cat/1.png,cat", "cat/1.png,dog"))
    else:
        toys.save_image(victim, np.zeros((8, 8, 3), np.uint8))
    message = refusal(*arguments, "--state", "state")
    assert "cat/1.png" in message
    assert {"unreadable": "cannot read", "label": "'dog'", "nan": "NaN"}[fault] in message
    assert cli_json("report", "state")["samples"] == 6
    for file, content in originals.items():
        file.write_bytes(content)
    assert counts_of(cli_json(*arguments, "--state", "state", "--resume")) == counts_of(plain)


def test_an_iterable_resumes_too():
    scores, labels = toys.noisy_scores(50)

    def samples(fails_at=None):
        for at in range(50):
            if at == fails_at:
                raise OSError("the camera went away")
            yield scores[at], labels[at]

    with pytest.raises(OSError, match="camera"):
        gm.evaluate(toys.passthrough(), samples(20), state="state")
    assert cli_json("report", "state")["samples"] == 20
    resumed = gm.evaluate("model.onnx", samples(), state="state", resume=True)
    assert counts_of(resumed.to_dict()) == counts_of(gm.evaluate("model.onnx", samples()).to_dict())
    with pytest.raises(ValueError, match="empty"):
        gm.evaluate("model.onnx", iter([]))


def test_resuming_refuses_another_setup_or_other_data_and_no_file_is_lost():
    arguments = *comparison(100), "--state", "state"
    cli(*arguments, "--resume")
    saved = Path("state").read_bytes()
    assert "scale" in refusal(*arguments, "--resume", "--scale", 2)
    assert "--shard" in refusal(*arguments, "--resume", "--shard", "2/2")
    comparison(101)
    assert "not this run's" in refusal(*arguments, "--resume")
    np.savez("data.npz", x=np.zeros((0, 3), "f"), y=[], site=[])
    assert "data.npz is empty" in refusal(*arguments)
    assert Path("state").read_bytes() == saved
    arguments = comparison(10)
    Path("notes.txt").write_text("mine")
    assert "notes.txt" in refusal(*arguments, "--state", "notes.txt")
    assert Path("notes.txt").read_text() == "mine"
    assert "write over" in refusal(*arguments, "--json", "data.npz")
    assert "folder that exists" in refusal(*arguments, "--html", "absent/page.html")
    assert "--state" in refusal(*arguments, "--resume")


def test_shards_merge_in_any_order_to_the_plain_runs_report():
    arguments = comparison(2500)
    for shard in (1, 2, 3):
        cli(*arguments, "--shard", f"{shard}/3", "--state", shard)
    merged = cli_json("report", 3, 1, 2)
    assert counts_of(merged) == counts_of(cli_json(*arguments))
    assert merged["data"]["complete"]
    assert "1,666 of the 2,500" in cli("report", 1, 2, "--html", "page.html").stdout
    cli("report", 1, 2, 3, "--max-drop", "accuracy=0", code=1)

    shutil.copy("1", "copy")
    assert "twice" in refusal("report", 1, 2, "copy")
    cli(*arguments, "--shard", "1/2", "--state", "half")
    assert "samples 833 to 1,249" in refusal("report", "half", 2)
    cli("compare", "coarse.onnx", "model.onnx", *arguments[3:], "--shard", "2/3", "--state", "swapped")
    assert "sha256" in refusal("report", 1, "swapped")
    assert "from 1 to n" in refusal(*arguments, "--shard", "0/3")


def test_devices_with_their_own_data_merge_and_agree_on_the_scale():
    for name, scores in {"a": [0.3, 0.9], "b": [-2, 3]}.items():
        np.savez(f"{name}.npz", preds=np.array(scores, "f"), y=[name == "a", 1])
        cli("eval", f"{name}.npz", "--state", name)
    assert [cli_json("report", *states)["correct"] for states in ("a", "ab", "ba")] == [1, 4, 4]


def test_files_that_are_not_states_name_the_cause():
    cli(*comparison(10), "--state", "state")
    Path("cut").write_bytes(Path("state").read_bytes()[:-9])
    safetensors.numpy.save_file({"w": np.zeros(2)}, "weights")
    safetensors.numpy.save_file({"tree": np.zeros(2)}, "newer", {"graphmetrics.run": "3"})
    for name, cause in {
        "cut": "cut short",
        "weights": "another program",
        "newer": "upgrade",
        "absent": "not exist",
    }.items():
        message = refusal("report", name)
        assert name in message
        assert cause in message


@pytest.mark.parametrize("kind", [gm.Accuracy, gm.ConfusionMatrix])
def test_report_merges_the_states_that_metrics_save(kind):
    scores, labels = toys.noisy_scores(100)
    for name, rows in {"a": slice(40), "b": slice(40, None)}.items():
        suite = gm.MetricCollection({"auc": gm.AUROC(classes=toys.NAMES), "counts": kind(classes=toys.NAMES)})
        suite.update(scores[rows], labels[rows])
        suite.save(name)
    merged = cli_json(
        "report", "a", "b", "--require", "recall[bee]>0.1", "--html", "page.html", "--junit", "out.xml"
    )
    plain = gm.evaluate(scores, labels)
    assert (merged["samples"], merged["metrics"]["auc"]) == (100, plain["metrics"]["auroc"])
    assert [row["f1"] for row in merged["classes"]] == [row["f1"] for row in plain["classes"]]
    assert "twice" in refusal("report", "a", "b", "a")
    gm.Accuracy(num_classes=4).save("other")
    assert "do not match" in refusal("report", "a", "other")


def test_a_binary_metrics_state_has_two_rows():
    metric = gm.F1Score(task="binary")
    metric.update([0.9, 0.8, 0.1, 0.2, 0.3], [1, 0, 1, 0, 0])
    metric.save("state")
    assert [(row["support"], row["recall"]) for row in cli_json("report", "state")["classes"]] == [
        (3, 2 / 3),
        (2, 0.5),
    ]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_plain_runs_report():
    distributed = pytest.importorskip("distributed")
    import psutil

    arguments = comparison(120_000)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        remote = "--scheduler", cluster.scheduler_address
        victim = cluster.workers[0]
        with toys.process(
            *arguments, *remote, "--state", "state", "--checkpoint-every", 0, "--json", "out.json"
        ) as run:
            wait_for_samples("state")
            psutil.Process(victim.pid).kill()
            assert merge("state").samples < 120_000
            assert run.wait(120) == 0, run.stderr.read()
        assert counts_of(json.loads(Path("out.json").read_text())) == counts_of(cli_json(*arguments))

        client.wait_for_workers(1)
        scores, labels = toys.noisy_scores(5000)
        scores[3210] = np.nan
        np.savez("bad.npz", preds=scores, y=labels)
        assert "#3210" in refusal("eval", "bad.npz", *remote, "--state", "kept")
        assert cli_json("report", "kept")["samples"] == 3210
