"""What a speech model must be given: each clip without its padding, at the scale it was trained on."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data import clips
from graphmetrics.data.columns import Array, Column, Files
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.recipes import FILES, is_of_audio, read_recipe
from graphmetrics.data.sources import is_path
from graphmetrics.data.text import read_yaml
from graphmetrics.model import Model, Port
from graphmetrics.tasks.options import Settings
from graphmetrics.tasks.source import Source


def stated_beside(path: Path) -> dict[str, Any]:
    """The steps for waveforms in the Hugging Face file that lies beside this one."""
    file = path.with_name(FILES[0])
    of_waveforms = file.is_file() and is_of_audio(found := read_yaml(file)) and found.get("feature_size") == 1
    return read_recipe(file, None, classifies=False) if of_waveforms else {}


def stated_rates(models: Sequence[Any], settings: Settings) -> set[int]:
    """The option, or else those of Hugging Face's files: the one to preprocess by, and beside each model."""
    if settings.heads[0].sampling_rate:
        return {settings.heads[0].sampling_rate}
    files = [Path(each).parent / FILES[0] for each in models if is_path(each)]
    files += [Path(given, name) for given in filter(None, [settings.preprocess]) for name in ("", FILES[0])]
    stated = (read_yaml(file) for file in files if file.is_file() and file.suffix == ".json")
    return {each["sampling_rate"] for each in stated if is_of_audio(each)}


def require_scale(sources: Sequence[Source], dataset: Dataset, alphabet: Path | None) -> None:
    """Stops where a model would get the values as they are, against the evidence."""
    beside = [*(each.model.path for each in sources if each.model), *filter(None, [alphabet])]
    for source in (each for each in sources if each.model and "preprocessing" not in each.read_as):
        for path in (path for path in beside if "standardize" in stated_beside(path)):
            raise ValueError(
                f"{path.with_name(FILES[0])} standardizes each clip, and does not lie beside {source.name}; "
                "follow it with --preprocess standardize, or keep the values with --preprocess raw"
            )
        column, dtype = source.columns(dataset)[0], source.feeders[0].port.dtype
        if column.dtype == np.int16 and dtype is not None and dtype.kind == "f":
            raise ValueError(
                f"{column.source} holds 16-bit samples, and {source.name} takes floats; bring them to "
                "[-1, 1] with --scale 1/32768, or pass --preprocess standardize or --preprocess raw"
            )


def _time_axis(port: Port) -> int | None:
    """The one axis of a clip whose size the model leaves open."""
    sizes = (port.shape or ())[1:]
    free = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    return free[0] if len(free) == 1 and len(sizes) <= 2 else None


def side_inputs(model: Model) -> dict[str, Callable[[Array], Array]]:
    """A clip comes without padding, so all of its mask is ones, and its length is its size."""
    for clip, side in permutations(model.inputs) if len(model.inputs) == 2 else ():
        if side.name == "attention_mask" and _time_axis(side) == 0:
            return {side.name: partial(_ones, side.dtype)}
        if holds_lengths(side) and (axis := _time_axis(clip)) is not None:
            return {side.name: partial(_sizes, side.dtype, axis)}
    return {}


def holds_lengths(port: Port) -> bool:
    """As NeMo's `length` and `encoded_lengths` do, or icefall's `x_lens`."""
    return "len" in port.name.lower() and "int" in port.type and len(port.shape or ()) == 1


def _sizes(dtype: Any, axis: int, values: Array) -> Array:
    return np.full(len(values), values.shape[axis + 1], dtype)


def _ones(dtype: Any, values: Array) -> Array:
    return np.ones(values.shape[:2], dtype)


class Padding:
    """Cuts the data set's clips to their lengths, for models that take any. `given` is the option."""

    def __init__(self, sources: Sequence[Source], dataset: Dataset, given: str | None) -> None:
        self.read_as: ReadAs = {}
        self._given, self._checked = given, dataset
        supplied = (name for each in sources if each.model for name in side_inputs(each.model))
        self._keys = *clips.LENGTH_KEYS, *supplied
        self._axes = {
            name: axis
            for source in sources
            for feeder, column in zip(source.feeders[:1], source.columns(dataset), strict=False)
            for name in dataset.columns
            if column is dataset.columns[name] and not (isinstance(column, Files) or column.is_ragged)
            if (axis := _time_axis(feeder.port)) is not None
            and len(column.shape) == len(feeder.port.shape or ())
        }
        if given and not self._axes and any(each.model for each in sources):
            raise ValueError("--lengths is for an array of padded clips, and a model that takes any length")
        for name, axis in () if dataset.is_piece else self._axes.items():
            column = dataset.columns[name]
            lengths, evidence = self._lengths(dataset, column, axis)
            is_padded = lengths is not None and (lengths < column.shape[axis + 1]).any()
            self.read_as["clips"] = "each cut to its length" if is_padded else "whole rows", evidence
            if lengths is not None and is_padded:
                dataset.columns[name] = clips.cut_to(column, lengths, axis)
        if dataset.is_piece:
            self._checked = Dataset("", {})

    def _lengths(self, dataset: Dataset, column: Column, axis: int) -> tuple[Array | None, str]:
        if (given := self._given) in ("full", "nonzero"):
            return (None if given == "full" else clips.before_zeros(column, axis)), "given"
        named = dataset.require(given, "for the lengths") if given else dataset.find(*self._keys)
        if named is not None:
            return clips.stated_lengths(named, column, axis), named.source
        if padded := np.count_nonzero(clips.ends_in_zeros(column, axis)):
            raise ValueError(
                f"{padded:,} of the clips in {column.source} end in zeros, which may be silence, or "
                "padding that would change their transcripts; save an array `lengths` beside them, cut the "
                "zeros off with --lengths nonzero, or keep them with --lengths full"
            )
        return None, "none ends in zeros"

    def check(self, dataset: Dataset) -> None:
        """An iterable's batches are not cut, so they must hold no padding."""
        if dataset is self._checked or self._given == "full":
            return
        for name, axis in self._axes.items():
            column = dataset.columns[name]
            if self._given or dataset.find(*self._keys) is not None:
                lengths = self._lengths(dataset, column, axis)[0]
                is_padded = np.any(lengths != column.shape[axis + 1])
            else:
                is_padded = np.ptp(clips.ends_in_zeros(column, axis)) > 0
            if is_padded:
                raise ValueError(
                    "the iterable's clips look padded, which would change their transcripts; give each clip "
                    "alone and at its own length, or keep the zeros with --lengths full"
                )
        self._checked = dataset
