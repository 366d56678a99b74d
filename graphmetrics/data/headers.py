"""pandas heads unnamed columns 0, 1, ... Above whole numbers, that row may as well be a sample."""

from collections.abc import Iterable
from pathlib import Path

from graphmetrics.data.columns import Text
from graphmetrics.data.dataset import Dataset


def settle_header(dataset: Dataset, given: bool | None, others: Iterable[Dataset]) -> Dataset:
    """The reading that is given, or else the one that has as many rows as the run's other files."""
    if dataset.headed is None:
        if given is not None and not any(other.headed for other in others):
            raise ValueError(
                f"--{'no-' * (not given)}header is for a first row 0,1,... that may be a header or a sample, "
                "and no file has one; remove the option, and head the columns with words such as 'label'"
            )
        return dataset
    if given is not None:
        return _read_as(dataset, given, "given")
    doubtful = [dataset]
    for other in others:
        fitting = _lengths(dataset) & _lengths(other)
        if len(fitting) == 1:
            return _read_as(dataset, dataset.size not in fitting, f"the length of {other.source}")
        if not fitting and len(dataset.columns) == 1:  # the run goes on to name both lengths
            return dataset
        doubtful += [other] * len(fitting)
    if any(Path(each.source).suffix.lower() == ".txt" for each in doubtful) and any(map(_has_0, doubtful)):
        return _read_as(dataset, False, "a .txt file is a plain list, and 0 is among the values")
    raise ValueError(
        f"{dataset.source} starts with {','.join(dataset.headed.columns)}, which may be the header that "
        "pandas writes or a sample; choose with --header or --no-header"
    )


def beside(file: Dataset, dataset: Dataset) -> Dataset:
    """The reading of a second file that has a row for each of the data set's."""
    if file.headed is None:
        return file
    return _read_as(file, file.headed.size == dataset.size, f"the length of {dataset.source}")


def _has_0(file: Dataset) -> bool:
    columns = (file.headed or file).columns.values()
    return any(isinstance(each, Text) and "0" in each.distinct for each in columns)


def _lengths(file: Dataset) -> set[int]:
    return {each.size for each in (file, file.headed) if each is not None}


def _read_as(file: Dataset, has_header: bool, evidence: str) -> Dataset:
    assert file.headed is not None
    assert file.lines is not None
    reading, file.headed = file.headed if has_header else file, None
    what = f"line {file.lines[0]} of {file.source}"
    reading.read_as[what] = "a header" if has_header else "a sample", evidence
    return reading
