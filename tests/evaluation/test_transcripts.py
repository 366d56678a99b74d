"""`--task ctc`, on models that pass on or look up the scores that their input spells."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import toys
from markdown_it import MarkdownIt

import graphmetrics as gm
from graphmetrics.data.alphabet import read_alphabet

LETTERS, FRAMES = "abc 07NA", 24
LABELS = ["a cab", "007", "NA", "abba c", "", "cab cab a", "b", "70 a", "cc", "a b c"] * 2
HEARD = ["a cab", "07", "NA", "abba", "c", "cab cb a", "", "70 a", "cc", "ab c"] * 2
VOCABULARY = {token: at for at, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C"])}


def path_of(text, letters=LETTERS, frames=FRAMES):
    """Each character twice over, and then a blank, which is class 0."""
    ids = [each for letter in text for each in [letters.index(letter) + 1] * (2 - (len(text) > 7)) + [0]]
    return np.array(ids + [0] * max(0, frames - len(ids)))


def scores(texts, letters=LETTERS):
    return np.eye(len(letters) + 1, dtype="f")[[path_of(each, letters) for each in texts]]


def passing(path="model.onnx", *, order=(0, 1, 2), batch="N", classes=9, mix=None):
    sizes = np.array([batch, FRAMES, classes], str)
    text = f"""(float[{", ".join(sizes)}] x) => (float[{", ".join(sizes[[*order]])}] y) {{
        mixed = MatMul(x, mix) y = Transpose<perm={[*order]}>(mixed) }}"""
    return toys.model(text, path, mix=np.eye(classes, dtype="f") if mix is None else mix)


def run(model, data, **options):
    return gm.evaluate(model, data, **{"task": "ctc", "classes": LETTERS, "blank": 0} | options).to_dict()


def expected(labels=LABELS, heard=HEARD):
    exact = np.mean([a == b for a, b in zip(labels, heard, strict=True)])
    return pytest.approx(
        {"cer": jiwer.cer(labels, heard), "wer": jiwer.wer(labels, heard), "exact_match": exact}
    )


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
@pytest.mark.parametrize("batch", ["N", 1, 3, FRAMES])
def test_every_layout_gives_jiwers_figures(order, batch):
    assert run(passing(order=order, batch=batch), (scores(HEARD), LABELS))["metrics"] == expected()


def test_log_probabilities_may_be_infinite():
    logs = np.where(scores(HEARD), 0, -np.inf).astype("f")
    model = toys.model("(float[N, T, 9] x) => (float[T, N, 9] y) { y = Transpose<perm=[1, 0, 2]>(x) }")
    assert run(model, (logs, LABELS), lengths="full")["metrics"] == expected()


def test_intervals_slices_gates_and_shards():
    np.savez("data.npz", x=scores(HEARD), text=LABELS, site=["near"] * 5 + ["far"] * 15)
    gates = ["cer<=0.1", "exact_match>=0.4"]
    report = run(passing(), "data.npz", slices="site", require=gates)
    assert [gate["passed"] for gate in report["gates"]] == [False, True]
    assert all(low < report["metrics"][key] < high for key, (low, high) in report["intervals"].items())
    assert report["intervals"].keys() == report["metrics"].keys()
    assert report["slices"]["site"][1]["metrics"] == expected(LABELS[:5], HEARD[:5])
    assert (report["correct"], report["wrong"]) == (8, 12)
    assert report["worst_samples"][0]["difference"] == {"label": "abba c", "predicted": "abba"}
    for shard in "12":
        run("model.onnx", "data.npz", slices="site", shard=f"{shard}/2", state=shard)
    merged = toys.cli_json("report", "1", "2")
    assert all(merged[key] == report[key] for key in ("metrics", "intervals", "slices", "worst_samples"))


def test_the_blank_is_asked_for_unless_the_alphabet_names_it():
    last = passing("last.onnx", mix=np.roll(np.eye(9, dtype="f"), -1, 1))
    data = scores(HEARD), LABELS
    for classes in LETTERS, f"-{LETTERS}":
        with pytest.raises(ValueError, match=r"--blank first.*--blank last"):
            run(passing(), data, classes=classes, blank=None)
    for model, classes, blank in (
        (last, LETTERS, "last"),
        (last, LETTERS, -1),
        (last, [*LETTERS, "<blank>"], None),
        ("model.onnx", f"-{LETTERS}", "-"),
        ("model.onnx", ["", *LETTERS], None),
    ):
        assert run(model, data, classes=classes, blank=blank)["metrics"] == expected()
    assert "--blank" in run(last, data)["warnings"][0]


@pytest.mark.parametrize(
    "content",
    [
        "a\n,\n \n7\n",
        "\ufeffa\r\n,\r\n \r\n7\r\n\r\n",
        "a \n\n,\n<space>\n7",
        "7 3\na 0\n, 1\n\N{LOWER ONE EIGHTH BLOCK} 2\n",
    ],
)
def test_an_alphabets_file_keeps_its_space_and_its_comma(content):
    Path("alphabet.txt").write_bytes(content.encode())
    assert read_alphabet("alphabet.txt").spelled() == ["a", ",", " ", "7"]


def test_a_bar_parts_words_only_where_it_is_no_character():
    assert read_alphabet("-,|,E,'").spelled() == ["-", " ", "E", "'"]
    assert read_alphabet("a|!").spelled() == ["a", "|", "!"]
    assert read_alphabet(["<pad>", "|", " "]).spelled() == ["", "|", " "]


def test_case_is_folded_and_other_characters_are_asked_about():
    model, heard = passing(classes=4), scores(["ab c", "cc"], "abc ")[..., :4]
    heard[..., 0] += heard.sum(2) == 0
    report = run(model, (heard, ["ABC", "cC"]), classes="abc")
    assert (report["metrics"]["cer"], toys.read_as(report)["letter case"]) == (0, "transcripts in lower case")
    with pytest.raises(ValueError, match=r"sample #1: .* holds '!', which .*--unknown keep.*--unknown drop"):
        run(model, (heard, ["abc", "cc!"]), classes="abc")
    for options, cer in ({"unknown": "keep"}, 1 / 6), ({"unknown": "drop"}, 0):
        assert run(model, (heard, ["Abc", "cc!"]), classes="abc", **options)["metrics"][
            "cer"
        ] == pytest.approx(cer)
    assert run(model, (heard, ["Abc", "cc"]), classes="abc", fold_case=False, unknown="keep")["wrong"] == 1
    assert run(model, (heard, ["e\u0301bc", "cc"]), classes="ébc")["wrong"] == 0


def reader(letters, texts, output="y"):
    """An OCR model, with its images: a row of pixels for each frame, bright at its class."""
    for at, each in enumerate(scores(texts, letters)):
        toys.save_image(f"line {at}.png", (each * 255).astype(np.uint8))
    sizes = f"{FRAMES}, {len(letters) + 1}"
    nodes = f"{output} = ReduceMax<axes=[1], keepdims=0>(image)"
    return toys.model(f"(float[N, 3, {sizes}] image) => (float[N, {sizes}] {output}) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "file_name,text\n", lambda path, text: f'{path},"{text.replace(chr(34), 2 * chr(34))}"'),
        ("a.csv", "path,label,n\n", lambda path, text: f'{path},"{text.replace(chr(34), 2 * chr(34))}",1'),
        ("a.txt", "", "{}\t{}".format),
        ("a.txt", "", "{} {}".format),
        ("a.tsv", "image\ttranscript\n", "{}\t{}".format),
        ("a.jsonl", "", lambda path, text: json.dumps({"file_name": path, "text": text})),
    ],
)
def test_a_manifests_transcripts_stay_text(name, header, line):
    texts, letters = ["a, b; a", "007", "NA", '"a" b', '"b', "", "0.70", '"ab"'], 'ab 07NA,;".'
    model = reader(letters, texts)
    Path(name).write_text(header + "".join(line(f"line {n}.png", x) + "\n" for n, x in enumerate(texts)))
    report = run(model, name, classes=letters)
    assert (report["samples"], report["wrong"]) == (len(texts), 0)


def test_a_forgotten_scale_is_found():
    reader(LETTERS, HEARD)
    # Pixels of 0 to 255 lie far from every class, and the blank wins.
    text = """(float[N, 3, 24, 9] image) => (float[N, 24, 9] y) {
        grey = ReduceMax<axes=[1], keepdims=0>(image) gaps = Sub(grey, one) far = Abs(gaps) y = Neg(far) }"""
    toys.model(text, one=np.array(1, "f"))
    toys.write("a.txt", *(f"line {n}.png\t{x}" for n, x in enumerate(HEARD)))
    with pytest.raises(ValueError, match="--scale 1/255"):
        run("model.onnx", "a.txt")
    assert run("model.onnx", "a.txt", scale="1/255")["wrong"] == 0


def test_further_columns_need_a_header():
    toys.write("a.txt", "line 0.png\ta\ttrain", "line 1.png\t\ttrain", "line 2.png\tb\ttest")
    with pytest.raises(ValueError, match="may part further columns"):
        run(reader(LETTERS, ["a", "", "b"]), "a.txt")


@pytest.mark.parametrize("drops", [True, False])
def test_luxonis_trains_configuration(drops):
    letters = "0123456789" + "?" * (not drops)
    heard, labels = ["007", "12", "123", "45", "9" + "?" * (not drops)], ["007", "13", "23", "4-5", "9x"]
    model = reader(letters, heard, "output_ocr_ctc")
    Path("a.txt").write_text("".join(f"line {n}.png\t{x}\n" for n, x in enumerate(labels)))
    params = {"alphabet": "numeric", "ignore_unknown": drops}
    config = {"model": {"predefined_model": {"name": "OCRRecognitionModel", "params": params}}}
    Path("ocr.yaml").write_text(json.dumps(config))
    report = gm.evaluate(model, "a.txt", config="ocr.yaml").to_dict()
    ranks = [0.6, 0.2, 0] if drops else [0.4, 0.2, 0.2]
    assert report["metrics"]["OCRAccuracy"] == report["metrics"]["exact_match"] == ranks[0]
    assert list(report["details"]["OCRAccuracy"].values()) == ranks


def listener(*, mask=False):
    """Takes the class nearest to each sample, after the shift that its clip's zeros bring about."""
    Path("vocab.json").write_text(json.dumps(VOCABULARY))
    text = f"""(float[N, T] x{", int64[N, T] attention_mask" * mask}) => (float[N, T, 8] logits) {{
        least = ReduceMin<axes=[1]>(x) ids = Sub(x, least) column = Unsqueeze(ids, last)
        gaps = Sub(column, classes) far = Abs(gaps) logits = Neg(far) }}"""
    return toys.model(text, last=np.array([2]), classes=np.arange(8, dtype="f"))


SAID = ["a cab", "b", "cab cab", "c a"]
CLIPS = [path_of(each, "123 abc", 0).repeat(8).astype("f") + 1 for each in SAID]
PADDED = np.stack([np.pad(clip, (0, len(CLIPS[2]) - len(clip))) for clip in CLIPS])
AUDIO = {"classes": "vocab.json", "blank": None}


@pytest.mark.parametrize("mask", [False, True])
def test_padding_never_reaches_the_model_unasked(mask):
    model, lengths = listener(mask=mask), [*map(len, CLIPS)]
    np.savez_compressed("clips.npz", audio=PADDED, lengths=lengths, text=SAID)
    for data, options in (
        ("clips.npz", {"state": "state"}),
        ({"x": PADDED, "attention_mask": PADDED > 0, "y": SAID}, {}),
        ((PADDED, SAID), {"lengths": "nonzero"}),
        ((CLIPS, SAID), {}),
        (zip(CLIPS, SAID, strict=True), {}),
    ):
        assert run(model, data, **AUDIO, **options)["metrics"] == expected(SAID, SAID)
    assert run(model, (PADDED, SAID), **AUDIO, lengths="full")["wrong"] == 3
    for data, message in (
        ((PADDED, SAID), r"3 of the clips .* end in zeros"),
        (iter([(PADDED, SAID)]), "look padded"),
        ({"x": PADDED, "lengths": [0.5] * 4, "y": SAID}, "does not give the lengths"),
        (([clip.astype("i2") for clip in CLIPS], SAID), "16-bit samples"),
    ):
        with pytest.raises(ValueError, match=message):
            run(model, data, **AUDIO)


def test_hugging_faces_file_standardizes_each_clip():
    model = listener()
    config = {"do_normalize": True, "feature_size": 1, "sampling_rate": 16000}
    Path("preprocessor_config.json").write_text(json.dumps(config))
    gm.inputs(model, (PADDED, SAID), "fed", lengths="nonzero", task="ctc", classes="vocab.json", format="npy")
    for file, clip in zip(sorted(Path("fed").glob("*.npy")), CLIPS, strict=True):
        np.testing.assert_allclose(np.load(file)[0], (clip - clip.mean()) / clip.std(), atol=1e-6)
    report = run(model, (CLIPS, SAID), **AUDIO)
    assert report["model"]["preprocessing"][0]["standardize"]
    assert "preprocessor_config.json" in toys.read_as(report)["preprocessing"]
    assert run(model, (CLIPS, SAID), **AUDIO, preprocess="raw")["wrong"] == 0
    Path("other").mkdir()
    with pytest.raises(ValueError, match="--preprocess standardize"):
        run(Path(model).rename("other/model.onnx"), (CLIPS, SAID), **AUDIO)


@pytest.mark.parametrize("labelled", [True, False])
def test_compare(labelled):
    mix = np.eye(9, dtype="f")[[0, 1, 1, *range(3, 9)]]
    models, changed = (
        (passing(), passing("b.onnx", mix=mix, order=(1, 0, 2))),
        [x.replace("b", "a") for x in HEARD],
    )
    data = (scores(HEARD), LABELS) if labelled else scores(HEARD)
    gates = {"require": "changed_words<=0.01"} | ({"max_drop": "cer=0.01"} if labelled else {})
    report = gm.compare(*models, data, task="ctc", classes=LETTERS, blank="first", **gates).to_dict()
    alike = report["similarity"]
    own = {"cer": "changed_characters", "wer": "changed_words", "exact_match": "agreement"}
    assert {key: alike[name] for key, name in own.items()} == expected(HEARD, changed)
    assert (alike["changed"], alike["intervals"].keys()) == (8, set(own.values()))
    assert not any(gate["passed"] for gate in report["gates"])
    if labelled:
        assert report["candidate"]["metrics"] == expected(LABELS, changed)
        assert (report["broken"], report["fixed"]) == (8, 0)
        assert all(each["interval"] for each in report["changes"])
    else:
        assert report["changed_samples"][0]["difference"] == {"baseline": "abba", "candidate": "aaaa"}


def test_saved_transcripts_and_saved_scores():
    Path("saved.csv").write_text("text,prediction\n007,7\n1.0,1.0\n010,10\n")
    assert gm.evaluate("saved.csv", task="ctc").to_dict()["metrics"]["cer"] == pytest.approx(3 / 9)
    assert run(scores(HEARD), LABELS)["metrics"] == expected()
    data = CLIPS, ["a\xa0cab", "b", "cab ca", "c a"]
    direct = run(listener(), data, **AUDIO, save_predictions="saved")
    assert gm.evaluate("saved", {"y": data[1]}).to_dict()["metrics"] == direct["metrics"]
    assert direct["wrong"] == 1


def test_every_format_shows_differences_as_text():
    label, heard = "keep <b>*x*</b> | \x1b[31m end", "keep <script>`y` end"
    report = gm.evaluate([heard, "abc"], [label, "axc"], task="ctc")
    text, page = report.render("terminal"), report.render("html")
    assert "keep [-<b>*x*</b> | \\x1b[31m-]{+<script>`y`+} end" in text
    assert "a[-x-]{+b+}c" in text
    shown = "keep <del>&lt;b&gt;*x*&lt;/b&gt; | \\x1b[31m</del><ins>&lt;script&gt;`y`</ins> end"
    assert shown in page
    assert shown in MarkdownIt().enable("table").render(report.render("markdown"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "--classes"),
        ({"classes": "ab"}, "the alphabet has 2 tokens"),
        ({"classes": "absent.txt"}, "does not exist"),
        ({"classes": "a  b"}, "lists the space 2 times"),
        ({"output": "z"}, "has the outputs"),
        ({"blank": 9}, "none of the 9 classes"),
        ({"threshold": 0.3}, "does not apply to transcripts"),
        ({"lengths": "full"}, "takes any length"),
        ({"metrics": ["MeanSquaredError"]}, "does not score transcripts"),
        ({"metrics": [{"name": "OCRAccuracy", "params": {"blank_class": 8}}]}, "--blank 8"),
        ({"task": "regression", "classes": None}, "--blank is for transcripts"),
    ],
)
def test_what_is_refused(options, message):
    labels = scores(LABELS) if "task" in options else LABELS
    with pytest.raises(ValueError, match=message):
        run(passing(), (scores(HEARD), labels), **options)


def test_nan_is_no_transcript():
    heard = scores(HEARD)
    heard[3, 5, 2] = np.nan
    with pytest.raises(ValueError, match=r"sample #3: .*NaN"):
        run(passing(), (heard, LABELS))


def test_a_rate_with_no_error_claims_no_interval():
    report = run(passing(), (scores(LABELS), LABELS))
    assert report["intervals"]["cer"] == [None, None]
    assert report["intervals"]["exact_match"][0] < 0.95
    assert "attach" not in toys.cli("inspect", "model.onnx", "--task", "ctc").output


def test_diagnose_ranks_a_tensor_that_changes_no_transcript():
    head = f"(float[N, {FRAMES}, 9] x) => (float[N, {FRAMES}, 9] y)"
    mix = 4.9 * np.eye(9, dtype="f")
    toys.model(f"{head} {{ z = MatMul(x, mix) y = LogSoftmax(z) }}", "a.onnx", mix=mix)
    rounded = "q = QuantizeLinear(z, step, zero) d = DequantizeLinear(q, step, zero) y = LogSoftmax(d)"
    toys.model(
        f"{head} {{ z = MatMul(x, mix) {rounded} }}", "b.onnx", mix=mix, step=np.float32(3.5), zero=np.int8(0)
    )
    report = gm.diagnose("a.onnx", "b.onnx", (scores(HEARD), LABELS), task="ctc", classes=LETTERS, blank=0)
    p, q = (np.exp(top * np.eye(9)[0]) / (np.exp(top) + 8) for top in (4.9, 3.5))
    assert report.similarity["agreement"] == 1
    assert report.layers[0]["damage"] == pytest.approx(p @ np.log(p / q), 1e-4)
