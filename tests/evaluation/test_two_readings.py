"""Input that fits two readings is settled by evidence, or asked about."""

import numpy as np
import pytest
import toys
from toys import arrays, cli_json, read_as, refusal, save_image, write

import graphmetrics as gm

PREDS, TRUTH = [1, 2, 0, 1], [1, 2, 0, 2]


def scored(*arguments):
    report = cli_json(*arguments)
    return report["correct"], report["samples"]


@pytest.mark.parametrize("arguments", [("a.csv", "b.csv"), ("a.csv", "--labels", "b.csv")])
def test_two_series_that_start_with_0_are_asked_about(arguments):
    write("a.csv", 0, *PREDS), write("b.csv", 0, *TRUTH)
    assert "--header or --no-header" in refusal("eval", *arguments)
    assert scored("eval", *arguments, "--header") == (3, 4)
    assert scored("eval", *arguments, "--no-header") == (4, 5)
    found = read_as(cli_json("eval", *arguments, "--header"))
    assert found["line 1 of a.csv"] == found["line 1 of b.csv"] == "a header"


@pytest.mark.parametrize(
    "arguments", [("a.csv", "b.csv"), ("b.csv", "a.csv"), ("a.csv", "--labels", "b.csv")]
)
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, *PREDS], ["y", *TRUTH], (3, 4)),
        ([0, *PREDS], TRUTH, (3, 4)),
        ([0, 0, *PREDS], [0, *TRUTH], (4, 5)),
        ([0, *PREDS], ["y", 0, *TRUTH], (4, 5)),
        ([0, *PREDS], [1, *TRUTH], (3, 5)),
        ([0, "cat", "dog"], [0, "cat", "cat"], (1, 2)),
        ([0, True, False], [0, True, True], (1, 2)),
    ],
)
def test_the_other_file_shows_whether_0_is_a_header(arguments, first, second, expected):
    write("a.csv", *first), write("b.csv", *second)
    assert scored("eval", *arguments) == expected


def test_arrays_and_third_files_show_it_too():
    write("a.csv", 0, *PREDS), write("b.csv", 0, *TRUTH), write("c.csv", "pred", *PREDS)
    assert gm.evaluate("a.csv", np.array(TRUTH))["samples"] == gm.evaluate(PREDS, "b.csv")["samples"] == 4
    assert gm.compare("a.csv", "c.csv", "b.csv")["baseline"]["samples"] == 4
    assert "has 5 samples" in refusal("eval", "a.csv", write("d.csv", 0, 1))


def test_plain_lists_that_start_with_0_need_no_option():
    assert scored("eval", write("a.txt", 0, *PREDS), write("b.txt", 0, *TRUTH)) == (4, 5)


def test_plain_lists_whose_only_0_is_the_first_line_are_asked_about():
    files = write("a.txt", 0, 1, 2, 2), write("b.txt", 0, 1, 2, 1)
    assert "--header or --no-header" in refusal("eval", *files)
    assert scored("eval", *files, "--header") == (2, 3)


def test_without_labels_a_regressors_figures_do_not_depend_on_the_task():
    values = np.random.default_rng(0).normal(size=(50, 3)).astype("f4")
    assumed, stated = (gm.compare(values, values * 0.9, task=task) for task in (None, "regression"))
    for key in "snr_db", "cosine_similarity", "max_error":
        assert assumed["similarity"][key] == stated["similarity"][key]
    assert "assumed" in next(each for each in assumed["read_as"] if each["what"] == "task")["evidence"]


def test_the_option_is_not_passed_over():
    files = write("a.csv", 2020, *PREDS), write("b.csv", 2021, *TRUTH)
    assert "no file has one" in refusal("eval", *files, "--header")


def test_a_frame_of_whole_numbers():
    write("a.csv", "0,1", "1,1", "0,1", "2,2")
    arguments = "eval", "a.csv:0", "--labels", "1"
    assert "starts with 0,1" in refusal(*arguments)
    assert scored(*arguments, "--header") == (2, 3)
    write("votes.csv", "0,1,2", "0,9,1", "0,1,2", "7,2,1")
    assert scored("eval", "votes.csv", write("y.csv", "y", 1, 2, 1), "--dequantize", "0.1,0") == (2, 3)


def test_a_bar_may_be_part_of_a_name():
    write("run.csv", "label,prediction", "A|B,A|B", "C,C", "C,A|B")
    assert "'A|B' may be one class or several" in refusal("eval", "run.csv")
    assert scored("eval", "run.csv", "--task", "multiclass") == (2, 3)
    assert len(cli_json("eval", "run.csv", "--task", "multilabel")["classes"]) == 3


def test_saved_predictions_take_no_preprocessing():
    write("run.csv", "label,prediction", "1,1", "2,0")
    assert "--mean prepares a model's" in refusal("eval", "run.csv", "--task", "regression", "--mean", 2)
    warnings = cli_json("compare", "run.csv", "run.csv", "--mean", 2)["warnings"]
    assert sum("Passed over --mean" in each for each in warnings) == 1


def test_a_short_end_of_saved_masks_may_be_a_side():
    random = np.random.default_rng(0)

    def saved(labels):
        return "eval", arrays(preds=labels * np.float32(0.8) + 0.1, y=labels)

    regions = random.integers(2, size=(4, 4, 4, 3)).repeat(16, 2).repeat(16, 3)
    assert len(cli_json(*saved(regions))["classes"]) == 4
    strips = random.integers(2, size=(4, 1, 4, 20)).repeat(8, 1).repeat(16, 2)
    assert "20 classes (--class-axis 3)" in refusal(*saved(strips))
    volumes = random.integers(2, size=(4, 1, 4, 4)).repeat(8, 1).repeat(8, 2).repeat(8, 3)
    assert "--task binary" in refusal(*saved(volumes))
    assert "--class-axis 3" in refusal(*saved(random.integers(2, size=(4, 4, 64, 8))))


def test_ade20k_is_not_scored_one_class_off():
    text = "(float[N, 3, 8, 8] x) => (float[N, 150, 8, 8] y) { y = Conv(x, w) }"
    model = toys.model(text, w=np.eye(150, 3, dtype="f")[..., None, None])
    ids = np.arange(64).reshape(8, 8) % 3
    save_image("data/images/ADE_val_00000001.png", toys.paint(ids))
    save_image("data/annotations/ADE_val_00000001.png", (ids + 1).astype(np.uint8))
    assert "--label-offset -1 --ignore-index 0" in refusal("eval", model, "data")
    assert cli_json("eval", model, "data", "--label-offset", -1, "--ignore-index", 0)["correct"] == 64
