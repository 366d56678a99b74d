"""A run's state never passes for that of other data, and is never lost to another run."""

import os
from pathlib import Path

import numpy as np
import pytest
import toys
from toys import arrays, cli, cli_json, counts_of, refusal, write

import graphmetrics as gm


def interrupted(*arguments, **options):
    def stop(done, _total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gm.evaluate(*arguments, state="state", progress=stop, **options)


@pytest.mark.parametrize("options", [["--state", "state"], ["--shard", "1/3"], []])
def test_a_damaged_archive_gives_no_figure(options):
    scores, labels = toys.noisy_scores(5000)
    data = Path(arrays(preds=scores, y=labels))
    whole, plain = data.read_bytes(), cli_json("eval", data)
    data.write_bytes(whole[:2000] + bytes(3000) + whole[5000:])
    assert "copy it again" in refusal("eval", data, *options)
    data.write_bytes(whole)
    assert counts_of(cli_json("eval", data, "--state", "state", "--resume")) == counts_of(plain)


@pytest.mark.parametrize("changed", ["x", "y", "site"])
@pytest.mark.parametrize("form", ["npy", "memory", "iterable"])
def test_resuming_checks_every_sample_that_was_counted(form, changed):
    scores, labels = toys.noisy_scores(3000)
    columns = {"x": scores, "y": labels, "site": labels % 2}

    def arguments():
        if form == "npy":
            for name in "xy":
                np.save(name, columns[name])
            return ("x.npy", arrays(y=columns["y"], site=columns["site"])), {"slices": "site"}
        pieces = (
            {name: values[at : at + 100] for name, values in columns.items()} for at in range(0, 3000, 100)
        )
        return (toys.passthrough(), columns if form == "memory" else pieces), {"slices": "site"}

    def resumed():
        given, options = arguments()
        return counts_of(gm.evaluate(*given, **options, state="state", resume=True).to_dict())

    given, options = arguments()
    interrupted(*given, **options)
    original = columns[changed][501].copy()
    columns[changed][501] = (original + 1) % 2
    with pytest.raises(ValueError, match="changed since"):
        resumed()
    columns[changed][501] = original
    columns[changed][2900] = (columns[changed][2900] + 1) % 2  # not counted yet
    given, options = arguments()
    assert resumed() == counts_of(gm.evaluate(*given, **options).to_dict())


def test_resuming_checks_every_image():
    toys.class_folders({"ant": 40, "cat": 40})
    for path in Path("data").glob("*/*"):
        toys.save_image(path.with_suffix(".bmp"), toys.Image.open(path))
        path.unlink()
    arguments = "eval", toys.colours(), "data", "--state", "state", "--resume"
    cli(*arguments)
    victim = Path("data/ant/1.bmp")
    times = victim.stat()
    victim.write_bytes(Path("data/cat/1.bmp").read_bytes())
    os.utime(victim, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "changed since" in refusal(*arguments)


def test_a_damaged_state_is_refused():
    cli("eval", arrays(preds=[0, 1, 1], y=[0, 1, 0]), "--state", "state")
    whole, random = Path("state").read_bytes(), np.random.default_rng(0)
    for at in random.integers(2000, len(whole), 20):
        for damaged in (
            whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :],
            whole[:at] + bytes(len(whole) - at),
        ):
            Path("state").write_bytes(damaged)
            assert "damaged" in refusal("report", "state")
    assert "damaged" in refusal("eval", "data.npz", "--state", "state", "--resume")


@pytest.mark.parametrize("mend", ["a label", "a prediction", "a row less", "the order"])
def test_two_runs_over_the_same_samples_do_not_add_up(mend):
    scores, labels = toys.noisy_scores(600)
    cli("eval", arrays(preds=scores, y=labels), "--state", "before")
    labels[7] = (labels[7] + (mend == "a label")) % 3
    scores[7] += mend == "a prediction"
    rows = {"a row less": slice(1, None), "the order": slice(None, None, -1)}.get(mend, slice(None))
    cli("eval", arrays(preds=scores[rows], y=labels[rows]), "--state", "after")
    assert "count twice" in refusal("report", "before", "after")
    assert cli_json("report", "before", "after", "--distinct")["samples"] == 600 + len(labels[rows])


def test_a_mended_table_does_not_add_up_but_devices_with_equal_totals_do():
    pairs = [
        f"{label},{prediction}" for label, prediction in np.random.default_rng(0).integers(2, size=(300, 2))
    ]
    for state, lines in {
        "first": pairs,
        "device": pairs[::-1],
        "mended": [f"{1 - int(pairs[0][0])}{pairs[0][1:]}", *pairs[1:]],
    }.items():
        cli("eval", write("run.csv", "label,prediction", *lines), "--state", state)
    assert cli_json("report", "first", "device")["samples"] == 600
    assert "count twice" in refusal("report", "first", "mended")


def test_a_finished_state_gives_way_only_to_the_same_samples():
    scores, labels = toys.noisy_scores(100)
    data = arrays(preds=scores, y=labels)
    for _ in range(2):
        cli("eval", data, "--shard", "1/2", "--state", "state")
    saved = Path("state").read_bytes()
    np.savez("other.npz", preds=-scores, y=labels)
    for arguments in ([data, "--shard", "2/2"], [data], ["other.npz", "--shard", "1/2"]):
        assert "its own --state" in refusal("eval", *arguments, "--state", "state")
    assert Path("state").read_bytes() == saved


def test_a_state_has_one_writer():
    data, messages = arrays(preds=[0, 1], y=[0, 1]), []

    def second_run(*_):
        with toys.process("eval", data, "--state", "state", "--resume") as run:
            messages.append((run.stderr.read(), run.wait()))

    gm.evaluate(data, state="state", progress=second_run)
    assert [("another run is writing" in text, code) for text, code in messages] == [(True, 2)]
    cli("eval", data, "--state", "state")


@pytest.mark.parametrize(("batch", "options"), [(8, []), ("N", ["--batch-size", 8])])
def test_a_model_that_mixes_its_batch_gets_the_same_batches_in_any_run(batch, options):
    text = f"""(float[{batch}, 3] x) => (float[{batch}, 3] y) {{
        q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }}"""
    scores, labels = toys.noisy_scores(203)
    scores[::11] *= 100
    np.save("x.npy", scores)
    np.save("y.npy", labels)
    arguments = "eval", toys.model(text), "x.npy", "--labels", "y.npy", *options
    plain = counts_of(cli_json(*arguments))
    for shard in (1, 2, 3):
        cli(*arguments, "--shard", f"{shard}/3", "--state", shard)
    assert counts_of(cli_json("report", 1, 2, 3)) == plain
    np.save("y.npy", np.where(np.arange(203) == 101, 9, labels))
    assert "#101" in refusal(*arguments, "--state", "state")
    np.save("y.npy", labels)
    assert counts_of(cli_json(*arguments, "--state", "state", "--resume")) == plain


@pytest.mark.parametrize("form", ["{at},{label},{label}", "0,{label},0.{at}"])
def test_a_table_in_another_order_does_not_add_up(form):
    lines = [form.format(at=at, label=at % 2) for at in range(1, 300)]
    for state, rows in (("first", lines), ("sorted", sorted(lines, reverse=True))):
        cli("eval", write("run.csv", "id,label,prediction", *rows), "--state", state)
    assert "count twice" in refusal("report", "first", "sorted")


def test_shards_of_data_that_changed_between_them_are_asked_about():
    scores, labels = toys.noisy_scores(90)
    for shard in (1, 2, 3):
        data = arrays(preds=np.roll(scores, shard, 0), y=np.roll(labels, shard))
        cli("eval", data, "--shard", f"{shard}/3", "--state", shard)
    assert "may have moved" in refusal("report", 1, 2, 3)
    assert cli_json("report", 1, 2, 3, "--distinct")["samples"] == 90
