"""Rows of two files pair up by evidence, and numbers and classes are read as tables write them."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import toys
from sklearn import metrics as sk
from toys import NAMES, cli_json, paint, read_as, refusal, save_image, write

import graphmetrics as gm

IDS = np.random.default_rng(0).integers(3, size=14)
SHUFFLED = np.random.default_rng(1).permutation(14)


def rows(header, form, order=range(14)):
    return [
        header,
        *(
            form.format(at=at, number=892 + at, label=IDS[at], name=NAMES[IDS[at]], row=row)
            for row, at in enumerate(order)
        ),
    ]


@pytest.mark.parametrize(
    ("predictions", "truth"),
    [
        (("PassengerId,prediction", "{number},{label}"), ("PassengerId,label", "{number},{label}")),
        (("key,prediction", "{at},{label}"), ("Sample No.,label", "{at},{label}")),
        (("uid,prediction", "S-{at},{name}"), ("label;case", "{name};s-{at}")),
        (("id,prediction", "{number}.0,{label}"), ("id,label", "00{number},{label}")),
        (("time,prediction", "{number}.25,{label}"), ("time,label", "{number}.25,{label}")),
        ((",id,prediction", "{row},{number},{label}"), (",id,label", "{row},{number},{label}")),
        (("row,name,prediction", "{row},n{at},{label}"), ("row,name,label", "{row},n{at},{label}")),
        (("index,id,prediction", "{row},{number},{label}"), ("index,id,label", "{row},{number},{label}")),
        (("id,Survived", "{number},{label}"), ("id,label", "{number},{label}")),
    ],
)
def test_any_column_whose_values_match_pairs_the_rows(predictions, truth):
    report = cli_json("eval", write("a.csv", *rows(*predictions, SHUFFLED)), write("b.csv", *rows(*truth)))
    assert report["correct"] == 14
    assert read_as(report)["pairing of a.csv"].startswith("by a.csv:")


def test_columns_of_any_header_can_be_named():
    write("submission.csv", "Run 7", "", *rows("PassengerId;Survived", "{number};{label}", SHUFFLED))
    write("solution.csv", *rows("PassengerId,Survived,Usage", "{number},{label},Public"))
    assert (
        cli_json("eval", "submission.csv:Survived", "solution.csv", "--labels", "Survived")["correct"] == 14
    )
    assert "--labels" in refusal("eval", "submission.csv", "solution.csv")


@pytest.mark.parametrize(
    ("predictions", "truth", "cause"),
    [
        (("id,prediction", "val_{at},{label}"), ("id,label", "test_{at},{label}"), "no name matches"),
        (("a,prediction", "{at},{label}"), ("b,label", "{number},{label}"), "no name matches"),
        (
            ("row,id,prediction", "{row},a{at},{label}"),
            ("row,id,label", "{row},b{at},{label}"),
            "no name matches",
        ),
        (("id,prediction", "{at}0,{label}"), ("id,label", "{at},{label}"), "no row for '1'"),
    ],
)
def test_names_that_do_not_match_are_not_paired_in_order(predictions, truth, cause):
    arguments = "eval", write("a.csv", *rows(*predictions)), write("b.csv", *rows(*truth))
    assert cause in (message := refusal(*arguments))
    assert "--pair-by order" in message
    assert cli_json(*arguments, "--pair-by", "order")["correct"] == 14


def test_repeats_and_rival_columns_are_asked_about():
    truth = write("b.csv", *rows("id,site,label", "{number},{name},{label}"))
    assert "no row for '905'" in refusal(
        "eval", write("a.csv", *rows("id,pred", "{number},{label}", [0, *range(13)])), truth
    )
    message = refusal("eval", write("a.csv", *rows("site,pred", "{name},{label}", SHUFFLED)), truth)
    assert "another order" in message
    assert "--pair-by order" not in message
    write("a.csv", *rows("id,name,pred", "{number},n{row},{label}", SHUFFLED))
    write("b.csv", *rows("id,name,label", "{number},n{row},{label}"))
    assert "--pair-by" in refusal("eval", "a.csv", "b.csv")
    assert cli_json("eval", "a.csv", "b.csv", "--pair-by", "id")["correct"] == 14
    write("a.csv", *rows(",pred", "{row},{label}", SHUFFLED))
    write("b.csv", *rows(",label", "{at},{label}", SHUFFLED))
    assert "only counts the rows" in refusal("eval", "a.csv", "b.csv")


def test_labels_and_scores_that_differ_in_every_row_are_no_names():
    write("a.csv", "prediction,confidence", "2,0.9", "0,0.8", "1,0.7")
    assert (
        cli_json("eval", "a.csv", write("b.csv", "label,weight", "0,0.7", "1,0.9", "2,0.8"))["correct"] == 0
    )
    assert cli_json("eval", write("a.txt", "2", "0", "1"), write("b.txt", "0", "1", "2"))["correct"] == 0


def pictures(name="{}.png", count=14):
    for at in range(count):
        save_image(f"val/{name.format(at)}", paint(np.full((8, 8), IDS[at])))
    return "eval", toys.colours(), "val", "--labels"


@pytest.mark.parametrize("form", ["{label}", "{name}"])
def test_one_label_a_line(form):
    arguments = *pictures("{:02}.png"), write("truth.txt", *rows("", form)[1:])
    assert cli_json(*arguments)["correct"] == 14


@pytest.mark.parametrize("labels", ["truth.txt", "truth.npy"])
def test_an_order_that_numbers_and_text_disagree_on_is_asked_for(labels):
    write("truth.txt", *IDS)
    np.save("truth.npy", IDS)
    arguments = *pictures("frame{}.png"), labels
    assert "row 3 may be frame10.png (names sorted as text) or frame2.png" in refusal(*arguments)
    assert cli_json(*arguments, "--pair-by", "number")["correct"] == 14
    as_text = IDS[sorted(range(14), key=str)]
    assert cli_json(*arguments, "--pair-by", "order")["correct"] == (as_text == IDS).sum()


def test_saved_scores_meet_class_folders_in_either_order():
    toys.class_folders({"ant": 12, "cat": 12})
    np.save("scores.npy", np.eye(3, dtype="f")[[0] * 12 + [2] * 12])
    assert cli_json("eval", "scores.npy", "data", "--classes", "ant,bee,cat")["correct"] == 24


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("image_id,species", "img{at},{name}"),
        ("", "img{at}.png {label}"),
        ("", "img{at} {label}"),
        ("", "img{at},{name}"),
    ],
)
def test_a_label_file_may_list_more_images_than_the_folder_holds(header, form):
    report = cli_json(*pictures("img{}.png", 11), write("all.txt", *rows(header, form, SHUFFLED)))
    assert (report["samples"], report["correct"]) == (11, 11)
    assert "3 of its rows name other samples" in str(report["read_as"])
    assert "no row for" in refusal(*pictures("img{}.png"), write("few.txt", *rows(header, form, range(11))))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('target,prediction\n1250,"1,240"\n980,990\n2300.0,"2,310"', []),
        ('target,prediction\n"1,250","1,240.0"\n980,990\n"2,300","2,310"', []),
        ('target,prediction\n1250,"1,240"\n980,990\n2300,"2,310"', ["--decimal", "point"]),
        ("target;prediction\n1250,5;1240,5\n980;990\n2.300;2.310", []),
        ("target;prediction\n1.250;1.240\n980;990\n2.300;2.310", ["--decimal", "comma"]),
        ("target;prediction\n1 250;1\u00a0240\n-980;\u2212990\n2'300;2'310", []),
        ("id,target,prediction\n1,1250.5,1240.5\n2,980,990\n3,2300,2310\nTotal,4530.5,4540.5", []),
        (
            "id;target;prediction\na;1250;1240\nb;980;990\nc;2300;2310\nSum;4530;4540\nAverage:;1510;1513,3",
            [],
        ),
        ("id,target,prediction\nTOTAL,4530,\n1,1250,1240\n2,980,990\n3,2300,2310", []),
        ("id,target,prediction\n1,1250,1240\n2,980,990\n3,2300,2310\nGesamt,4530,4540", None),
        ("target,prediction\n1250,1240\n980,990\n2300,2310\n4530,4540", None),
        ("id,target,prediction\n1,1250,1240\n2,980,990\nTotal,7,9", None),
        ('target,prediction\n1250,"1,240"\n980,990', None),
        ("target;prediction\n1.250;1.240\n980;990", None),
        ("target;prediction\n1.250;1.240\n12.500;12.510", None),
        ("target\tprediction\n1.250\t1.240\n980\t990", None),
        ("target;prediction\n0.250;10.250\n1.500;11.500\n2.000;12.000", []),
        ("target,prediction\n1250,$1240\n980,$990", None),
    ],
)
def test_numbers_as_spreadsheets_write_them(text, options):
    arguments = "eval", write("run.csv", text), "--task", "regression"
    if options is None:
        assert "run.csv" in refusal(*arguments)
    else:
        report = cli_json(*arguments, *options)
        assert (report["samples"], report["metrics"]["mae"]) == (3, pytest.approx(10))


def test_whole_quantities_are_not_taken_for_classes():
    assert "--task regression" in refusal(
        "eval", write("run.csv", "target,prediction", "275,270", "90,93", "31,30")
    )
    message = refusal("eval", toys.passthrough(classes=1), toys.arrays(x=np.ones((2, 1), "f"), y=[275, 90]))
    assert message.index("--task regression") < message.index("--ignore-index")
    with pytest.raises(ValueError, match="--task regression"):
        gm.evaluate(*np.random.default_rng(0).random((2, 9, 4)))


@pytest.mark.parametrize(
    "cells",
    [
        ["cat|dog", "dog|cat", "cat", "cat", "", "dog", "fox|cat", "fox"],
        ["cat;dog", "dog; cat", "cat", "cat", "", "dog", "fox;cat", "fox"],
        ['"cat, dog"', '"dog,cat"', "cat", "cat", "", "dog", '"fox,cat"', "fox"],
        [
            "\"['cat', 'dog']\"",
            "\"['dog', 'cat']\"",
            "['cat']",
            "['cat']",
            "[]",
            "['dog']",
            "\"['fox', 'cat']\"",
            "['fox']",
        ],
        ["0 1", "1 0", "0", "0", "", "1", "2 0", "2"],
        ["1 1 0", "1 1 0", "1 0 0", "1 0 0", "0 0 0", "0 1 0", "1 0 1", "0 0 1"],
    ],
)
def test_several_labels_in_a_cell_of_saved_predictions(cells):
    pairs = map(",".join, zip(cells[::2], cells[1::2], strict=True))
    report = cli_json("eval", write("run.csv", "label,prediction", *pairs))
    assert (report["task"], report["correct"], report["counted"]) == ("multilabel", 10, 12)


def test_words_of_one_class_are_not_several_labels():
    cells = "sea lion,sea lion", '"tench, Tinca tinca",lion', "lion,lion"
    assert len(cli_json("eval", write("run.csv", "label,prediction", *cells))["classes"]) == 3
    write("run.csv", "label,prediction", "hot dog,hot", "dog,dog")
    assert "--task multilabel" in refusal("eval", "run.csv")
    assert [
        len(cli_json("eval", "run.csv", "--task", task)["classes"]) for task in ("multiclass", "multilabel")
    ] == [3, 2]


@pytest.mark.parametrize("form", ["prob_{}", "P({})", "{}_score", "Probability {}", "conf.{}", "{}"])
@pytest.mark.parametrize("classes", [[], ["--classes", "ant,bee,cat"]])
def test_a_column_of_scores_for_each_class(form, classes):
    scores = np.random.default_rng(0).dirichlet([1] * 3, 14)
    lines = (f"{at},{NAMES[IDS[at]]},{c},{a},{b}" for at, (a, b, c) in enumerate(scores))
    header = ",".join(["id", "label", *(form.format(NAMES[at]) for at in (2, 0, 1))])
    metrics = cli_json("eval", write("run.csv", header, *lines), *classes)["metrics"]
    assert metrics["accuracy"] == pytest.approx(np.mean(scores.argmax(1) == IDS))
    assert metrics["auroc"] == pytest.approx(sk.roc_auc_score(IDS, scores, multi_class="ovr"), abs=1e-3)


def test_the_scores_of_two_models_are_not_two_classes():
    write("run.csv", "label,score_old,score_new", "0,0.2,0.1", "1,0.7,0.9")
    assert "run.csv:score_new" in refusal("eval", "run.csv")
    write("run.csv", "label,a_cat,a_dog,b_cat,b_dog", "cat,.8,.2,.4,.6", "dog,.1,.9,.2,.8")
    assert "run.csv:a_* or run.csv:b_*" in refusal("eval", "run.csv")
    assert cli_json("compare", "run.csv:a_*", "run.csv:b_*")["broken"] == 1


def test_two_columns_of_labels_are_asked_about_only_where_both_fit_and_differ():
    toys.class_folders({"ant": 1, "cat": 1})
    for second, fits in (("0,2", True), ("insect,mammal", True), ("bee,cat", False)):
        lines = (
            f"data/{name}/0.png,{name},{other}"
            for name, other in zip(("ant", "cat"), second.split(","), strict=True)
        )
        arguments = "eval", toys.colours(), write("list.csv", "path,category,label", *lines)
        assert cli_json(*arguments)["correct"] == 2 if fits else "--labels" in refusal(*arguments)


@pytest.mark.parametrize(
    "record",
    [
        lambda at: {"label": int(IDS[at]), "prediction": int(IDS[at])},
        lambda at: {"id": at, "label": NAMES[IDS[at]], "prediction": NAMES[IDS[at]], "extra": {"a": None}},
        lambda at: {"label": int(IDS[at]), "logits": (np.eye(3)[IDS[at]] * 4.5 - 2).tolist()},
        lambda at: {"label": bool(IDS[at]), "score": 0.9 if IDS[at] else 1e-05},
        lambda at: {"labels": NAMES[: IDS[at] + 1], "predictions": NAMES[: IDS[at] + 1][::-1]},
    ],
)
def test_json_lines(record):
    report = cli_json("eval", write("run.jsonl", *(json.dumps(record(at)) for at in range(14)), ""))
    assert (report["samples"], report["metrics"]["accuracy"]) == (14, 1)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.parquet", "Parquet"), ("a.xlsx", "workbook"), ("a.jsonl", "line 1")]
)
def test_formats_that_are_not_read_are_named(name, cause):
    write(name, "PAR1")
    for arguments in ([name], [toys.colours(), name]):
        assert cause in refusal("eval", *arguments)


@pytest.mark.parametrize("line", ["{name} {at}", "{name}\t{at}", "{name} = {at}", "{at}: {name}"])
def test_a_class_file_that_numbers_its_names(line):
    write(
        "classes.txt",
        *(line.format(name=name, at=at) for name, at in (("dog", 1), ("sea cat", 0), ("fox", 2))),
    )
    report = gm.evaluate(np.eye(3), [0, 1, 2], classes="classes.txt")
    assert [row["name"] for row in report.classes] == ["sea cat", "dog", "fox"]


def test_numbers_that_are_part_of_the_names_stay():
    report = gm.evaluate(np.eye(2), [0, 1], classes=write("classes.txt", "grade 1", "grade 0"))
    assert [row["name"] for row in report.classes] == ["grade 1", "grade 0"]


@pytest.mark.parametrize("prefix", ["", "n0144353{} "])
def test_a_folder_may_have_any_of_a_classs_names(prefix):
    toys.class_folders({"ant": 1, "bee": 1, "cat": 1})
    Path("data/bee").rename("data/Apis_mellifera")
    names = "ant, emmet, pismire", "bee, Apis mellifera", "cat"
    write("classes.txt", *(prefix.format(at) + name for at, name in enumerate(names)))
    assert cli_json("eval", toys.colours(names=None), "data", "--classes", "classes.txt")["correct"] == 3


@pytest.mark.parametrize("options", [[], ["--pair-by", "patient,slice"]])
def test_several_columns_name_a_sample_together(options):
    for name, title, order in (("a.csv", "prediction", SHUFFLED), ("b.csv", "label", range(14))):
        write(name, f"patient,slice,{title}", *(f"P{at // 4},{at % 4},{IDS[at]}" for at in order))
    assert cli_json("eval", "a.csv", "b.csv", *options)["correct"] == 14


def test_a_label_file_may_list_the_same_names_in_other_folders():
    lines = [*rows("file,label", "train/{at}.png,0"), *rows("", "val/{at}.png,{label}", SHUFFLED)]
    assert cli_json(*pictures(), write("all.csv", *lines))["correct"] == 14


def test_predictions_of_only_some_samples_are_scored_on_request():
    write("a.csv", *rows("id,prediction", "{number},{label}", SHUFFLED[:9]))
    assert "--labels b.csv" in refusal("eval", "a.csv", write("b.csv", *rows("id,label", "{number},{label}")))
    assert cli_json("eval", "a.csv", "--labels", "b.csv")["correct"] == 9


def test_files_as_pandas_and_numpy_write_them_by_default():
    np.savetxt("y.txt", IDS)
    scores = [",".join(map(str, row)) for row in np.eye(3)[IDS] * 0.7 + 0.1]
    for lines in (
        [",0,1,2", *(f"{at},{row}" for at, row in enumerate(scores))],
        ["0,1,2", *scores],
        rows(",0", "{at},{label}"),
    ):
        report = cli_json("eval", write("a.csv", *lines), "y.txt")
        assert (report["samples"], report["correct"]) == (14, 14)


def test_two_sets_of_names_for_the_classes_are_asked_about():
    write("run.csv", *rows("y_true,y_pred", "{name},LABEL_{label}"))
    assert "--label-map 'ant=LABEL_0" in refusal("eval", "run.csv")
    assert cli_json("eval", "run.csv", "--label-map", "ant=LABEL_0,bee=LABEL_1,cat=LABEL_2")["correct"] == 14


@pytest.mark.parametrize("cell", ["#N/A", "nan", "NA", "<NA>", "NULL"])
@pytest.mark.parametrize("row", ["{},dog", "dog,{}"])
def test_a_missing_value_is_a_class_only_if_listed(cell, row):
    write("run.csv", "y_true,y_pred", "cat,cat", row.format(cell), "dog,dog")
    assert "missing value" in refusal("eval", "run.csv")
    assert cli_json("eval", "run.csv", "--classes", f"cat,dog,{cell}")["correct"] == 2


def test_none_is_a_name_like_any_other():
    assert cli_json("eval", write("run.csv", "y_true,y_pred", "None,None", "Mild,None"))["correct"] == 1


def test_a_label_map_drops_a_class_only_if_it_says_ignore():
    write("map.json", '{"ant": 0, "bee": null}')
    assert "'ignore'" in refusal("eval", write("run.csv", "y,pred", "ant,0"), "--label-map", "map.json")


def test_the_positive_class_alone_may_be_named():
    write("run.csv", "y_true,score", "No,.1", "Yes,.9", "No,.6")
    report = cli_json("eval", "run.csv", "--classes", "Yes")
    assert ([row["name"] for row in report["classes"]], report["correct"]) == (["No", "Yes"], 2)
    assert "not a class" in refusal("eval", "run.csv", "--classes", "Yse")


def test_a_markdown_fence_is_pointed_at():
    assert "line 5" in refusal("eval", write("run.csv", "```", "label,score", "0,.1", "1,.9", "```"))


def test_a_score_beside_a_label_that_is_not_the_truth_may_be_the_confidence_in_it():
    write("a.csv", "id,label,score", "1,0,.99", "2,1,.98", "3,0,.6")
    write("b.csv", "id,label", "1,0", "2,1", "3,0")
    for labels in (["b.csv"], ["--labels", "b.csv"]):
        assert "a.csv:score or a.csv:label" in refusal("eval", "a.csv", *labels)
        assert cli_json("eval", "a.csv:label", *labels)["correct"] == 3
    assert cli_json("compare", "a.csv", write("c.csv", Path("a.csv").read_text()))["broken"] == 0


@pytest.mark.parametrize(
    ("header", "labels", "options"),
    [
        ("prob_cat", ("cat", "dog"), ["--classes", "cat,dog"]),
        ("Cat", ("cat", "dog"), ["--classes", "cat,dog"]),
        ("cat_score", (0, 1), ["--classes", "cat,dog"]),
        ("prob_0", (0, 1), []),
    ],
)
def test_a_lone_score_that_is_named_after_the_negative_class(header, labels, options):
    write("run.csv", f"y_true,{header}", f"{labels[0]},.9", f"{labels[1]},.1")
    advice = refusal("eval", f"run.csv:{header}", *options).partition("class with ")[2].partition(", or")[0]
    assert cli_json("eval", f"run.csv:{header}", *shlex.split(advice))["correct"] == 2


def test_a_label_file_may_have_a_column_for_each_class():
    marks = (f"{at},{float(IDS[at] == 2)},{int(IDS[at] == 0)},{int(IDS[at] == 1)}" for at in SHUFFLED)
    assert cli_json(*pictures(), write("truth.csv", "image,cat,ant,bee", *marks))["correct"] == 14
