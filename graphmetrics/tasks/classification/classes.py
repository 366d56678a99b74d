"""Which classes there are, where no model names them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from graphmetrics.data.columns import Column, Files, cells, is_text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.spelling import commonest_spellings, fold, is_missing
from graphmetrics.data.text import as_integer
from graphmetrics.tasks.options import HeadOptions


def classes_in(
    predictions: Sequence[Column], labels: Column | None, options: HeadOptions, dataset: Dataset
) -> tuple[list[str] | None, int]:
    """The names and the number of the classes of saved indices or names: all in them or in the labels."""
    if dataset.is_piece or not predictions:
        raise ValueError(
            "the predictions are class indices, which do not tell how many classes there are; pass --classes"
        )
    if isinstance(labels, Files):
        raise ValueError(
            "the predictions are class indices, and the masks may hold more classes; pass --classes"
        )
    relabelled = options.label_map or options.label_offset
    predicted, labelled = _counted(predictions), _counted([] if labels is None or relabelled else [labels])
    written = {cell for cell in predicted + labelled if not is_missing(cell)}
    void = "" if options.ignore_index is None else str(options.ignore_index)
    found = _labels_in(written, options.task) - {void, ""}
    indices = [index for label in found if (index := as_integer(label)) is not None]
    if len(indices) < len(found) and is_text(predictions[0]):
        if indices:
            word = min(label for label in found if as_integer(label) is None)
            raise ValueError(
                f"{dataset.source} mixes class indices with {word!r}; correct it, or pass --classes"
            )
        for column in predictions if labelled else ():
            _require_a_shared_name(column, written & set(labelled), found)
        names = sorted(set(commonest_spellings(found).values()))
        return names, max(len(names), 2)
    if not is_text(predictions[0]) and labelled and options.task is None and options.scores is None:
        own = {as_integer(label) for label in _labels_in(set(labelled), None)}
        strangers = {value: count for value, count in predicted.items() if as_integer(value) not in own}
        if None not in own and len(strangers) > 2 and 2 * sum(strangers.values()) > predicted.total():
            raise ValueError(
                f"most of {predictions[0].source}, such as {max(strangers, key=int)}, is none of the labels; "
                "pass --task regression for quantities, --dequantize SCALE,ZERO_POINT for codes or percent, "
                "or --task multiclass for class indices"
            )
    if 255 in indices and not set(indices) & set(range(200, 255)):
        raise ValueError(
            "the labels hold 255; pass --ignore-index 255 if it is void, --classes if it is a class, "
            "or --scores probabilities if the predictions are masks of 0 and 255"
        )
    return None, max(1, *indices, 0) + 1


def _require_a_shared_name(predictions: Column, labelled: set[str], classes: set[str]) -> None:
    """Else each side has names of its own for the classes, as in cat and LABEL_0."""

    def names(written: Iterable[str]) -> set[str]:
        parts = ([cell] if cell in classes else re.split(r"""[|;,\[\]'"]""", cell) for cell in written)
        words = ([part] if part.strip() in classes else part.split() for part in chain.from_iterable(parts))
        return {word.strip() for word in chain.from_iterable(words)} & classes

    own, theirs = names(_counted([predictions])), names(labelled)
    if own and theirs and set(map(fold, own)).isdisjoint(map(fold, theirs)):
        raise ValueError(
            f"{predictions.source} has names such as {min(own)!r} and the labels such as {min(theirs)!r}, "
            f"with none in common; match them with --label-map '{min(theirs)}={min(own)},...', "
            "or list all the classes with --classes if every prediction is wrong"
        )


def _counted(columns: Sequence[Column]) -> Counter[str]:
    found: Counter[str] = Counter()
    for part in (part for column in columns for part in column.scan()):
        if is_text(part):
            found.update(cells(part))
        else:
            values, counts = np.unique(part, return_counts=True)
            found.update(dict(zip(cells(values), counts.tolist(), strict=True)))
    return found


def _labels_in(distinct: set[str], task: str | None) -> set[str]:
    """The labels in these cells. A separator parts labels if its parts stand in other cells too."""
    if task in ("binary", "multiclass"):
        return distinct
    bare = {cell: re.sub(r"""^\[|\]$|['"]""", "", cell) if cell[:1] == "[" else cell for cell in distinct}
    for separator in "|;, ":
        parts = {cell: {part.strip() for part in text.split(separator)} - {""} for cell, text in bare.items()}
        if not (lists := [cell for cell in sorted(parts) if len(parts[cell]) > 1]):
            continue
        uses = Counter(part for each in parts.values() for part in each)
        alone = next((cell for cell in lists if parts[cell] <= set(bare.values())), None)
        # Spaces also part the words of one name, as in "hot dog" and "['hot dog']".
        bracketed, spaced = lists[0].startswith("["), separator == " "
        listed = (task and not bracketed) if spaced else (task or bracketed or alone)
        if listed or None not in map(as_integer, uses):
            return set(uses)
        turned = len({frozenset(parts[cell]) for cell in lists}) < len(lists)
        shared = any(uses[part] > 1 for cell in lists for part in parts[cell])
        if alone or turned or separator == "|" or (shared and not spaced):
            raise ValueError(
                f"the label {alone or lists[0]!r} may be one class or several; "
                "choose with --task multiclass or --task multilabel, or list the classes with --classes"
            )
    return set(bare.values())
