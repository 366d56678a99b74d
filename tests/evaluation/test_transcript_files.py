"""`--task ctc` on the files and the models that other tools write."""

import json
import wave
from pathlib import Path

import jiwer
import numpy as np
import onnx
import pytest
import toys
from test_transcripts import (
    AUDIO,
    CLIPS,
    HEARD,
    LABELS,
    LETTERS,
    PADDED,
    SAID,
    expected,
    listener,
    passing,
    reader,
    run,
    scores,
)

import graphmetrics as gm
from graphmetrics.data.alphabet import read_alphabet


def metrics(*given, **options):
    return gm.evaluate(*given, task="ctc", **options).to_dict()["metrics"]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("titles", [("text", "prediction"), ("said", "heard")])
def test_no_transcript_is_taken_for_the_header(titles, separator):
    said, heard = [*"abcdefghijk", "x; y; z", "class", "a|label"], [*"abcdefghijj", "x;y;z", "glass", "a|b"]
    toys.write("a.csv", *map(separator.join, [titles, *zip(said, heard, strict=True)]))
    assert metrics(f"a.csv:{titles[1]}", labels=titles[0]) == expected(said, heard)


def test_quotes_between_tabs_are_text_unless_they_enclose_the_cell():
    said = ['"Yes," he said', '"open', "b", 'shut"', 'a "b"', "two\nlines"]
    cells, heard = [*said[:4], '"a ""b"""', '"two\nlines"'], ["Yes", "open", "b", "shut", "a b", "two"]
    toys.write("a.tsv", "sentence\tprediction", *map("\t".join, zip(cells, heard, strict=True)))
    assert metrics("a.tsv")["cer"] == pytest.approx(jiwer.cer(said, heard))


@pytest.mark.parametrize("title", ["", "Text\r\n"])
def test_a_text_file_has_a_transcript_on_each_line(title):
    said, heard = ['"a, b" c', "", "x; y", "007", "1,5 d"], ["a, b c", "uh", "x; y", "", "1,5 d"]
    for name, lines in ("said.txt", said), ("heard.txt", heard):
        Path(name).write_bytes(("\ufeff" + title + "".join(f"{line}\r\n" for line in lines)).encode())
    assert metrics("heard.txt", "said.txt") == expected(said, heard)
    assert metrics("heard.txt", labels="said.txt") == expected(said, heard)
    assert gm.compare("said.txt", "heard.txt", task="ctc").to_dict()["similarity"]["agreement"] == 0.4


def test_a_first_word_that_may_be_a_name_is_asked_about():
    toys.write("said.txt", "u1 a cab", "u2 b")
    toys.write("heard.txt", "u2 b", "u1 a cb")
    with pytest.raises(ValueError, match="may start with its sample's name"):
        metrics("heard.txt", "said.txt")
    toys.write("said.txt", "id\ttext", "u1\ta cab", "u2\tb")
    toys.write("heard.txt", "id\ttext", "u2\tb", "u1\ta cb")
    assert metrics("heard.txt:text", "said.txt") == expected(["a cab", "b"], ["a cb", "b"])


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_frames_are_not_scored_as_classes_unasked(order):
    model, heard = passing(order=order), scores(HEARD)
    for data in heard, (heard, LABELS), {"x": heard, "text": LABELS}:
        with pytest.raises(ValueError, match="--task ctc"):
            gm.compare(model, model, data)
    with pytest.raises(ValueError, match="--task ctc"):
        gm.evaluate(heard, {"text": LABELS})


def test_paddleocrs_model_holds_its_alphabet():
    model = onnx.load(reader("ab,7 ", ["a b", "7,7"]))
    onnx.helper.set_model_props(model, {"character": "a\nb\n,\n7\n"})
    onnx.save(model, "model.onnx")
    toys.write("a.txt", "line 0.png\ta b", "line 1.png\t7,a")
    assert metrics("model.onnx", "a.txt") == expected(["a b", "7,a"], ["a b", "7,7"])


def test_a_model_of_one_height_gets_lines_in_proportion():
    toys.model("(float[N, 1, 8, W] x) => (float[N, 8, W] y) { y = ReduceMax<axes=[1], keepdims=0>(x) }")
    Path("lines").mkdir()
    for at, size in enumerate([(16, 50), (16, 10), (8, 30)]):
        toys.save_image(f"lines/{at}.png", np.zeros(size, np.uint8))
    gm.inputs("model.onnx", "lines", "fed", format="npy", preprocess="raw")
    assert [np.load(file).shape[2:] for file in sorted(Path("fed").glob("*.npy"))] == [
        (8, 25),
        (8, 5),
        (8, 30),
    ]


def test_word_pieces():
    assert "".join(read_alphabet(["[UNK]", "the", "cat", "##s", "#"]).spelled()[1:]) == " the cats #"


@pytest.mark.parametrize("frames", ["T", 24])
def test_a_model_with_lengths_is_decoded_up_to_them(frames):
    text = f"""(float[N, {frames}, 9] x, int64[N] x_lens) => (float[N, {frames}, 9] y, int64[N] y_lens) {{
        y = Identity(x) y_lens = Sub(x_lens, three) }}"""
    model, data = toys.model(text, three=np.array(3)), {"x": scores(["abc", "cab"]), "y": ["ab", "c"]}
    assert run(model, data | {"x_lens": np.array([9, 6])})["wrong"] == 0
    if frames == "T":
        assert run(model, data | {"x": [data["x"][0, :9], data["x"][1, :6]]})["wrong"] == 0


def test_saved_scores_may_be_padded():
    heard, options = np.roll(scores(["bc", "cab"]), -1, 2), {"classes": LETTERS, "blank": "last"}
    kept, said = (np.arange(24) < [[3], [6]])[..., None], ["b", "ca"]
    for saved in np.where(kept, heard, 0), np.where(kept, heard, -100), [heard[0, :3], heard[1, :6]]:
        assert metrics(saved, said, **options)["cer"] == 0
    data = {"text": said, "lengths": [3, 6]}
    with pytest.raises(ValueError, match=r"--lengths NAME.*--lengths full"):
        metrics(heard, data, **options)
    for saved in heard, heard.swapaxes(1, 2):
        assert metrics(saved, data, lengths="lengths", **options)["cer"] == 0
    assert metrics(heard, data, lengths="full", **options) == expected(said, ["bc", "cab"])


def record(path, clip, channels=1, rate=8000):
    Path(path).parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(clip.astype("<i2").tobytes())


@pytest.fixture
def recorded():
    for at, clip in enumerate(CLIPS):
        record(f"wav/{at}.WAV", clip)
    toys.write("wav/metadata.csv", "file_name,sentence", *(f"{n}.WAV,{x}" for n, x in enumerate(SAID)))
    return listener(), AUDIO | {"scale": 32768, "sampling_rate": 8000}


def test_audio_files(recorded):
    model, options = recorded
    rows = [{"audio_filepath": f"wav/{n}.WAV", "duration": 1, "text": x} for n, x in enumerate(SAID)]
    toys.write("nemo.jsonl", *map(json.dumps, rows))
    toys.write("list.txt", *(f"wav\\{n}.WAV|{x}" for n, x in enumerate(SAID)))
    for data in "wav", "wav/metadata.csv", "nemo.jsonl", "list.txt":
        assert run(model, data, **options, state="state")["metrics"] == expected(SAID, SAID)
    run(model, "wav", **options, save_predictions="saved")
    for task in None, "ctc":
        assert gm.evaluate("saved", "wav", task=task).to_dict()["metrics"] == expected(SAID, SAID)
    with pytest.raises(ValueError, match="only --task ctc reads"):
        gm.evaluate(model, "nemo.jsonl")
    toys.write("nemo.jsonl", *(json.dumps(row | {"offset": 0.5}) for row in rows))
    with pytest.raises(ValueError, match="parts of recordings"):
        run(model, "nemo.jsonl", **options)
    Path("wav/metadata.csv").unlink()
    assert gm.compare(model, model, "wav", task="ctc", **options).to_dict()["samples"] == len(PADDED)


def test_audio_that_the_model_would_mishear_is_refused(recorded):
    model, options = recorded
    with pytest.raises(ValueError, match="--sampling-rate"):
        run(model, "wav", **AUDIO)
    Path("preprocessor_config.json").write_text('{"feature_size": 1, "sampling_rate": 16000}')
    with pytest.raises(ValueError, match=r"8000 Hz; expected .* 16000 Hz"):
        run(model, "wav", **AUDIO)
    file = Path("wav/2.WAV")
    for spoil, message in (
        (lambda: file.write_bytes(file.read_bytes()[:-20]), "cut short"),
        (lambda: record(file, CLIPS[2], channels=2), "2-channel"),
        (lambda: file.write_bytes(b"fLaC" * 20), "no WAV file"),
        (file.unlink, "cannot read"),
    ):
        spoil()
        with pytest.raises(ValueError, match=rf"line 4, sample 2\.WAV: .*{message}"):
            run(model, "wav", **options)


def test_a_missing_transcript_is_named():
    with pytest.raises(ValueError, match="got nan"):
        gm.WordErrorRate().update(["a", float("nan")], ["a", "b"])
