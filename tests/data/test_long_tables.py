"""A long table is read in pieces, some split at once. The result is that of Python's csv on the whole."""

import csv
import io
import random

import numpy as np
import pytest

from graphmetrics.data.manifests import open_manifest
from graphmetrics.data.numbers import as_numbers


def write(path, lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


@pytest.mark.parametrize("separator", ",;\t")
def test_odd_lines_far_down(tmp_path, separator):
    header, draw = ["id", "label", "note"], random.Random(separator)
    odd = [
        [""],
        ["", "", ""],
        header,
        [" id", "label ", "note"],
        ["short"],
        ["", "cat", "x"],
        ["a", " cat\N{NO-BREAK SPACE}", "\fé"],
        ["b", "dog", "x", ""],
        ["c", '"d""og"', '"' + "many\n" * 20_000 + '"'],
    ]
    lines = [separator.join(header)]
    for row in odd:
        lines += [separator.join([f"n{at}", "cat", "x" * 60]) for at in range(draw.randrange(2000, 3000))]
        lines.append(separator.join(row))
    path = write(tmp_path / "long.csv", lines)
    reader = csv.reader(io.StringIO(path.read_text("utf-8")), delimiter=separator, skipinitialspace=True)
    padded = [(reader.line_num, [*(cell.strip() for cell in row), "", "", ""][:3]) for row in reader]
    rows = {line: row for line, row in padded if any(row) and row != header}

    dataset = open_manifest(path)
    assert list(dataset.lines) == list(rows)
    for at, column in enumerate(dataset.columns.values()):
        expected, start = [row[at] for row in rows.values()], draw.randrange(len(rows))
        assert column.values.tolist() == expected
        assert column.read(start, start + 5000).tolist() == expected[start : start + 5000]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (["a.png,1,2", "b.png"], "line 20002: 3 cells under a header of 2"),
        (["7.png,0"], "line 20002, sample 7.png: it is labelled '0' here and '1' above"),
        (["a\0.png,1"], "is not UTF-8 text"),
    ],
)
def test_faults_far_down(tmp_path, odd, message):
    lines = ["path,label", *(f"{at}.png,1" for at in range(20_000)), *odd, "last.png,1"]
    with pytest.raises(ValueError, match=message):
        open_manifest(write(tmp_path / "long.csv", lines))


@pytest.mark.parametrize("mark", ".,")
def test_numbers_keep_every_digit(tmp_path, mark):
    draw = np.random.default_rng(0)
    values = [0.5, *(draw.normal(size=20_000) * 10.0 ** draw.integers(-20, 20, 20_000)).tolist()]
    cells = [repr(value) for value in values]
    for at, cell, value in (5000, "+.5", 0.5), (10_000, "12%", 0.12), (15_000, "", np.nan):
        cells[at], values[at] = cell, value
    path = write(tmp_path / "long.csv", ["label;score", *(f"1;{cell.replace('.', mark)}" for cell in cells)])
    np.testing.assert_array_equal(as_numbers(open_manifest(path).columns["score"], None), values)
