import numpy as np
import pytest

from graphmetrics.data.classes import fit_names, read_names
from graphmetrics.data.labels import Labeller, read_label_map

NAMES = ["ant", "no", "sea lion"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "ant\nno\nsea lion"),
        ("a.txt", "\ufeffant \r\n\r\n no\r\nsea lion\r\n\r\n"),
        ("a.txt", "ant, no, sea lion\n"),
        ("a.txt", "0 ant\n1 no\n2 sea lion\n"),
        ("a.csv", 'name;\n"ant";\nno;\n"sea lion";\n'),
        ("a.csv", "Our classes,\nid,name\n2,sea lion\n0,ant\n1,no\n"),
        ("a.csv", "Name;Notes;Index\nant;small;0\nno;;1\nsea lion;wet;2\n"),
        ("a.tsv", "ant\t0\nno\t1\nsea lion\t2\n"),
        ("a.yaml", "nc: 3\nnames: {0: ant, 1: no, 2: sea lion}"),
        ("a.json", '{"no": 1, "ant": 0, "sea lion": 2}'),
        ("a.json", '["ant", "no", "sea lion"]'),
    ],
)
def test_class_files(tmp_path, file, text):
    (tmp_path / file).write_bytes(text.encode())
    assert fit_names(read_names(tmp_path / file), 3, None, file) == NAMES


@pytest.mark.parametrize(
    ("text", "cause"), [("", "empty"), ("1,ant\n2,bee\n", "from 1 to 2"), ("0,ant\n2,bee", "from 0 to 2")]
)
def test_class_files_that_leave_the_order_open(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_names(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", "7,ant\n8,sea lion\n*,ignore\n"),
        ("a.csv", "Map;\r\n\r\n7.0; ant\r\n8;sea lion;\r\n*;ignore\r\n"),
        ("a.csv", "to,from,notes\nant,7,checked\nsea lion,8\nignore,*,\n"),
        ("a.yaml", "7: ant\n8: sea lion\n'*': ignore"),
        ("a.json", '{"7": "ant", "8": "sea lion", "*": "ignore"}'),
    ],
)
def test_label_maps(tmp_path, file, text):
    (tmp_path / file).write_bytes(text.encode())
    assert read_label_map(tmp_path / file) == read_label_map("7=ant, 8=sea lion, *=ignore")


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i8", "f4", "U3"])
@pytest.mark.parametrize("size", [10, 5000])
def test_labels_mean_the_same_in_any_dtype(dtype, size):
    raw = np.random.default_rng(0).choice([1, 2, 3, 26, 255], size)
    for mapping in ({}, {"26": "no"}):
        labels = raw if mapping else raw[raw != 26]
        labeller = Labeller(NAMES, True, "multiclass", offset=-1, mapping=mapping, ignore_index=255)
        expected = [{26: 1, 255: 255}.get(label, label - 1) for label in labels]
        assert labeller.encode(labels.astype(dtype)).tolist() == expected


def test_names_match_loosely_but_never_ambiguously():
    names = ["n01440764 tench, Tinca tinca", "Sea Lion", "crane", "crane", "A", "a", "caf\u00e9"]
    labeller = Labeller(names, True, "multiclass", by_name=True)
    assert [labeller.index(label) for label in ("n01440764", "sea_lion", "A", "a", "cafe\u0301")] == [
        0,
        1,
        4,
        5,
        6,
    ]
    with pytest.raises(ValueError, match="classes 2 and 3"):
        labeller.index("crane")
