"""Each prediction meets its own label, whatever the order of the files and the names of their columns."""

from pathlib import Path

import numpy as np
import pytest
import toys
from PIL import Image
from toys import NAMES, cli_json, paint, refusal, save_image

import graphmetrics as gm

IDS = np.random.default_rng(0).integers(3, size=14)


def table(path, header, name, rows):
    Path(path).write_text(header + "".join(f"\n{name.format(at)},{NAMES[IDS[at]]}" for at in rows))
    return path


@pytest.mark.parametrize(
    ("column", "name"), [("filename", "{}.png"), ("path", "C:\\set\\images\\{}.png"), ("id", "{}")]
)
def test_a_second_file_pairs_by_name(column, name):
    for at, index in enumerate(IDS):
        save_image(f"images/{at}.png", paint(np.full((8, 8), index)))
    labels = table("labels.csv", f"{column},label", name, range(14))
    saved = table("saved.csv", "file,prediction", "{}.png", reversed(range(14)))
    assert cli_json("eval", toys.colours(), "images", "--labels", labels)["correct"] == 14
    assert cli_json("eval", saved, labels)["correct"] == 14
    assert cli_json("compare", "model.onnx", saved, "images", "--labels", labels)["broken"] == 0


def test_names_that_do_not_pair_are_refused():
    labels = table("labels.csv", "id,label", "{}", range(13))
    assert "no row for '0'" in refusal("eval", table("saved.csv", "id,pred", "{}", range(1, 14)), labels)
    np.savez("saved.npz", ids=np.arange(13)[::-1], preds=IDS[:13][::-1])
    assert cli_json("eval", "saved.npz", labels, "--classes", "ant,bee,cat")["correct"] == 13
    saved = table("saved.csv", "id,pred", "row{}", range(13))
    assert "no name matches" in refusal("eval", saved, labels)
    assert cli_json("eval", saved, labels, "--pair-by", "order")["correct"] == 13


def test_two_saved_runs_must_hold_the_same_labels():
    scores, labels = toys.noisy_scores(50)
    np.savez("a.npz", logits=scores, y=labels)
    np.savez("b.npz", logits=scores, y=labels.astype("f"))
    assert cli_json("compare", "a.npz", "b.npz")["broken"] == 0
    np.savez("b.npz", logits=scores[::-1], y=labels[::-1])
    assert "different labels" in refusal("compare", "a.npz", "b.npz")


@pytest.mark.parametrize(
    "text",
    [
        "true_label,predicted_label\ncat,cat\ndog,cat\ndog,dog",
        "actual,predicted\ncat,cat\ndog,cat\ndog,dog",
        "label,predicted_class,score\n0,0,0.9\n1,0,0.4\n0,0,0.8",
        "label,prediction,truth\n1,0.9,1\n0,0.1,1\n0,0.2,0",
        "label,prob_1,prob_0,prob_2\n0,0.1,0.8,0.1\n1,0.7,0.2,0.1\n2,0.5,0.3,0.2",
    ],
)
def test_the_columns_of_saved_predictions(text):
    Path("saved.csv").write_text(text)
    assert cli_json("eval", "saved.csv")["metrics"]["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "RGBA"])
def test_an_iterables_pictures_keep_their_colours(mode):
    items = [(Image.fromarray(paint(np.full((8, 8), index))).convert(mode), index) for index in IDS]
    assert gm.evaluate(toys.colours(), items).correct == 14


def test_one_colour_image_is_not_three_grey_ones():
    items = [(paint(np.full((8, 8), index)).transpose(2, 0, 1), np.eye(3, dtype=int)[index]) for index in IDS]
    report = gm.evaluate(toys.colours(), items)
    assert (report.samples, report.correct) == (14, 14)


def test_several_inputs_and_plain_lists():
    (a, labels), (b, _) = toys.noisy_scores(40), toys.noisy_scores(40, seed=1)
    model = toys.model("(float[N, 3] a, float[N, 3] b) => (float[N, 3] y) { y = Sub(a, b) }")
    right = ((a - b).argmax(1) == labels).sum()
    assert gm.evaluate(model, ((a, b), labels)).correct == right
    assert gm.evaluate(model, zip(a, b, labels, strict=True)).correct == right
    assert gm.evaluate((a - b).tolist(), labels.tolist()).correct == right


def test_label_options_are_never_passed_over():
    scores, labels = toys.noisy_scores(40)
    for options in ({"label_map": "0=1,1=0"}, {"label_offset": 1}):
        with pytest.raises(ValueError, match="one-hot"):
            gm.evaluate(scores, np.eye(3)[labels], **options)
        with pytest.raises(ValueError, match="real values"):
            gm.evaluate(scores[:, 0], labels, task="regression", **options)
    with pytest.raises(ValueError, match="cannot leave that out"):
        gm.evaluate(scores[:, 0], labels, task="regression", ignore_index=0)
    with pytest.raises(ValueError, match="masked"):
        gm.evaluate(scores, np.ma.masked_equal(labels, 0))


def test_a_label_map_matches_as_class_names_do():
    scores, labels = np.array([0.9, 0.8, 0.1, 0.2]), ["Big Cat", "big_cat", "dog", "fox"]
    assert gm.evaluate(scores, labels, label_map="big cat=1,*=0", classes="cat").correct == 4
    assert gm.evaluate(np.eye(3)[[2, 1]], ["a", "A"], label_map="a=b", classes="a,A,b").correct == 2
    for missing in (["a", "", "b", "b"], [1, np.nan, 0, 0]):
        with pytest.raises(ValueError, match="#1"):
            gm.evaluate(scores, missing, label_map="0=0,*=1")


@pytest.mark.parametrize(
    "text",
    [
        "a b.png 0\nc.png 2",
        "ant,a b.png\ncat,c.png",
        "a b.png 1 0 0\nc.png 0 0 1",
        'path,label\na b.png,"[1, 0, 0]"\nc.png,[0. 0. 1.]',
        "path,x,y,label\na b.png,1,1,ant\nc.png,2,0,cat",
        "path,mask,label\na b.png,c.png,ant\nc.png,c.png,cat",
    ],
)
def test_the_label_in_a_manifests_row(text):
    for name, index in (("a b.png", 0), ("c.png", 2)):
        save_image(name, paint(np.full((8, 8), index)))
    Path("data.txt").write_text(text)
    report = gm.evaluate(toys.colours(), "data.txt")
    assert (report.task, report.correct, report.counted) == ("multiclass", 2, 2)


def test_marks_in_one_cell_are_not_indices():
    Path("labels.csv").write_text("id,labels\na,0 1 1\nb,1 0 0")
    report = gm.evaluate(np.array([[-2.0, 2, 2], [2, -2, -2]]), "labels.csv")
    assert (report.task, report.correct, report.counted) == ("multilabel", 6, 6)


def test_one_of_several_outputs_keeps_its_own_labels():
    model = toys.model("(float[N, 3] x) => (float[N, 3] a, float[N, 3] b) { a = Identity(x) b = Neg(x) }")
    scores, _ = toys.noisy_scores(20)
    data = {"x": scores, "label": scores.argmax(1), "b": scores.argmin(1)}
    Path("run.yaml").write_text("outputs: {a: , b: }")
    for output in "ab":
        assert gm.evaluate(model, data, config="run.yaml", output=output).correct == 20
    del data["label"]
    assert gm.evaluate(model, data, output="b").correct == 20


def test_a_configurations_names_stay_as_typed():
    Path("run.yaml").write_text("classes: [no, 1.10, null]\nlabel_map: {on: no, 010: 2, off: ignore, '*': 1}")
    report = gm.evaluate(np.eye(3)[[0, 2, 1, 1]], ["on", "10", "off", "8"], config="run.yaml")
    assert [row["name"] for row in report.classes] == ["no", "1.10", "null"]
    assert (report.correct, report.counted) == (3, 3)


@pytest.mark.parametrize("text", ['["a", "b, c", "d"]', "{0: 'a',\n 1: 'b, c',\n 2: 'd'}"])
def test_a_class_file_that_holds_a_literal(text):
    Path("names.txt").write_text(text)
    report = gm.evaluate(np.eye(3), [0, 1, 2], classes="names.txt")
    assert [row["name"] for row in report.classes] == ["a", "b, c", "d"]


def test_saved_masks_of_0_and_255():
    preds, masks = np.random.default_rng(0).integers(2, size=(2, 5, 4, 6), dtype=np.uint8) * 255
    with pytest.raises(ValueError, match="--scores probabilities"):
        gm.evaluate(preds, masks)
    report = gm.evaluate(preds, masks, scores="probabilities")
    assert (report.task, report.correct) == ("binary", (preds == masks).sum())


def test_a_score_beside_a_predicted_label_is_not_guessed_at():
    Path("run.csv").write_text("label,score,truth\n0,0.99,0\n1,0.98,1\n0,0.6,1")
    assert "run.csv:score or run.csv:label" in refusal("eval", "run.csv")
    assert cli_json("eval", "run.csv:label")["correct"] == 2


def test_two_columns_that_may_hold_the_labels_are_not_guessed_at():
    Path("run.csv").write_text("prediction,y,label\n0,1,0\n1,0,1")
    assert "--labels" in refusal("eval", "run.csv")
    assert cli_json("eval", "run.csv", "--labels", "label")["correct"] == 2


def test_several_columns_without_a_header_are_not_guessed_at():
    for at in range(2):
        save_image(f"{at}.png", paint(np.full((8, 8), at)))
    Path("list.csv").write_text("0.png,0,1\n1.png,1,2")
    assert "no header" in refusal("eval", toys.colours(), "list.csv")


def test_a_misspelt_key_of_a_label_map_is_named():
    Path("run.csv").write_text("prediction,label\n1,person\n0,street\n0,garden")
    assert "one is 'person'" in refusal("eval", "run.csv", "--label-map", "persn=1,*=0")
    assert cli_json("eval", "run.csv", "--label-map", "person=1,bicycle=1,*=0")["correct"] == 3
