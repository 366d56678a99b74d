"""From a model's scores for each frame to transcripts: its axes, its blank, and greedy decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from graphmetrics.data import clips
from graphmetrics.data.alphabet import Alphabet
from graphmetrics.data.columns import Array, cells, is_text
from graphmetrics.data.dataset import Dataset, ReadAs
from graphmetrics.data.sources import is_path
from graphmetrics.data.text import as_integer
from graphmetrics.data.transcripts import open_lines
from graphmetrics.graphs.link import Graph
from graphmetrics.model import format_shape
from graphmetrics.options import suggestion
from graphmetrics.runtime.session import shared_session
from graphmetrics.tasks.ctc.audio import holds_lengths
from graphmetrics.tasks.options import HeadOptions, Settings
from graphmetrics.tasks.saved import Saved
from graphmetrics.tasks.source import Decoder, Frames, Output, Predictions, Source

TRANSCRIPTS = "transcripts"


@dataclass(frozen=True)
class Greedy:
    """Takes each frame's best class, and leaves out repeats and blanks."""

    batch_axis: int
    class_axis: int
    blank: int
    spelled: Array  # the text of each class
    read_as: ReadAs

    def transcripts(self, calls: Sequence[Any], lengths: Sequence[Any] = (), *, saved: bool = False) -> Array:
        """Frames past the calls' `lengths` are padding. So are `saved` frames that favour no class."""
        arranged = [np.moveaxis(each, (self.batch_axis, self.class_axis), (0, -1)) for each in calls]
        scores = np.concatenate([each.reshape(len(each), -1, each.shape[-1]) for each in arranged])
        padding = (scores == scores[..., :1]).all(2) if saved else np.zeros(scores.shape[:2], bool)
        if lengths:
            padding = np.arange(scores.shape[1]) >= np.concatenate(lengths)[:, None]
        scores[padding] = np.arange(scores.shape[2]) == self.blank
        feed = {"scores": scores.astype(np.result_type(scores.dtype, np.float32), copy=False)}
        session = shared_session(_decoding_graph(feed["scores"].dtype, self.blank))
        paths, are_numbers = session.run(None, feed)
        if not are_numbers:
            raise ValueError("the scores of its frames hold NaN")
        return np.array(["".join(self.spelled[path[path >= 0]]) for path in paths], str)


@cache
def _decoding_graph(dtype: np.dtype[Any], blank: int) -> bytes:
    graph = Graph()
    scores = graph.input("scores", dtype, ["batch", "frames", "classes"])
    paths = graph.step("GreedyPath", scores, np.int64(blank))
    return graph.serialize({"paths": paths, "are_numbers": graph.step("AllNumbers", scores)})


def read_scores(what: str, scores: Array, declared: Any, options: HeadOptions) -> Greedy:
    """`scores` are those of one sample, which a model with a fixed batch repeats to fill it."""
    alphabet, shape = options.classes, scores.shape
    if scores.ndim < 3:
        raise ValueError(f"{what} is {format_shape(shape)}; expected scores [batch, frames, classes]")
    if not isinstance(alphabet, Alphabet):
        raise ValueError(f"nothing tells what each class of {what} spells; give the alphabet with --classes")
    # The samples lie along the axis that has one entry, or else along the one where they differ least.
    spread = [
        np.mean(~np.isclose(scores, scores.take([0], at), atol=1e-3)) - (shape[at] == 1) for at in (0, 1)
    ]
    batch = int(spread[1] < spread[0] and (scores.ndim == 3 or shape[1] > 1 or spread[0] > 0))
    axes = [axis for axis in range(scores.ndim) if axis != batch]
    # A vocabulary may end in special tokens that the model has no class for.
    fewest = max((at + 1 for at, text in enumerate(alphabet.spelled()) if text), default=1)
    fitting = [axis for axis in axes if fewest <= shape[axis] <= len(alphabet) + 1]
    if options.class_axis is None:
        fitting = [axis for axis in fitting if declared and isinstance(declared[axis], int)] or fitting
    else:
        fitting = [axis for axis in fitting if options.class_axis in (axis, axis - scores.ndim)]
    if len(fitting) > 1:
        raise ValueError(
            f"{what} is {format_shape(shape)}, so its classes may be on axis {fitting[0]} or {fitting[1]}; "
            "choose with --class-axis"
        )
    if not fitting or sum(shape[axis] > 1 for axis in axes) > 2:
        raise ValueError(
            f"{what} is {format_shape(shape)}, and the alphabet has {len(alphabet):,} tokens; expected "
            "frames, and a class for each token and perhaps one for the blank. Check --classes, where a "
            "space is a line of one space, or <space>. PaddleOCR's keys need that as a last line"
        )
    blank, spelled, why = _with_blank(alphabet, shape[fitting[0]], options.blank)
    read_as = {
        "class axis": (str(fitting[0]), "given" if options.class_axis else "it fits the alphabet"),
        "scores": (TRANSCRIPTS, f"decoded greedily, with the samples on axis {batch}"),
        "blank": (f"class {blank}", why),
    }
    return Greedy(batch, fitting[0], blank, np.array(spelled, object), read_as)


def _with_blank(alphabet: Alphabet, count: int, given: str | None) -> tuple[int, list[str], str]:
    """The blank's class, each class's text, and the evidence."""
    spelled, named, is_listed = alphabet.spelled()[:count], alphabet.named_blank(), count <= len(alphabet)
    if given is None and is_listed and named is not None and named < count:
        return named, spelled, f"the alphabet's token {alphabet[named]!r}"
    if given is None:
        ends = f", which are {alphabet[0]!r} and {alphabet[count - 1]!r}" if is_listed else ""
        raise ValueError(
            f"the output has {count:,} classes for an alphabet of {len(alphabet):,}, and the blank may be "
            f"the first or the last{ends}; choose with --blank first, as in PyTorch, or --blank last, as in "
            "Keras"
        )
    index = {"first": 0, "last": -1}.get(given.strip().lower(), as_integer(given))
    index = alphabet.index(given) if index is None and is_listed and given in alphabet else index
    if index is None or not -count <= index < count:
        raise ValueError(
            f"--blank {given} is none of the {count:,} classes; give first, last, an index or a token. "
            + suggestion(given, ["first", "last"])
        )
    index %= count
    return index, [*spelled[:index], "", *spelled[index + is_listed :]], "given"


def open_transcripts(
    source: Source, options: HeadOptions, inputs: list[Array]
) -> tuple[Output, Greedy | None]:
    """Makes the source give transcripts."""
    name, greedy = options.output or "predictions", None
    if source.model is not None:
        raw = source.outputs_for(inputs)
        framed = [name for name in raw if np.ndim(raw[name]) > 2 or len(raw) == 1]
        names = (
            [name for name in raw if options.output in (name, *name.split("/"))] if options.output else framed
        )
        if len(names) != 1:
            raise ValueError(
                f"{source.name} has the outputs {[*raw]}; choose the frames' scores with --output"
            )
        name, declared = names[0], source.model.outputs[[*raw].index(names[0])].shape
        what = f"the output {name!r} of {source.name}"
        greedy = own = read_scores(what, np.asarray(raw[name]), declared, options)
        lengths = [port.name for port in source.model.outputs if holds_lengths(port)][:1]
        source.decoders.append(Decoder([name, *lengths], lambda calls, _: own.transcripts(*calls)))
    elif not isinstance(source, SavedTranscripts):
        if (saved := source.open_output(options, inputs, None)).scores != TRANSCRIPTS:
            raise ValueError(f"{source.name} was saved by a run of the task {saved.task}, not ctc")
        return saved, None
    elif not is_text(inputs[0]):
        greedy = source.greedy = read_scores(source.name, inputs[0], None, options)
    plain = {"class axis": ("none", "text has none"), "scores": (TRANSCRIPTS, "they are text")}
    read_as = greedy.read_as if greedy else plain
    return Output(name, np.array([""]), None, "ctc", TRANSCRIPTS, False, read_as, options.classes), greedy


class SavedTranscripts(Saved):
    """A column of text, which stays text, or an array of scores."""

    greedy: Greedy | None = None

    def __init__(self, reference: Any, settings: Settings, **where: bool) -> None:
        own = open_lines(reference) or clips.uneven("the predictions", reference)
        super().__init__(None if own and not is_path(reference) else reference, settings, real=False, **where)
        if own is not None:
            self._column, self.stands_alone = own, True

    def cut(self, dataset: Dataset, given: str | None, greedy: Greedy) -> None:
        """Leaves out each sample's frames past its length."""
        column, axis = self.columns(dataset)[0], int(greedy.class_axis == 1)
        found = None if given else dataset.find(*clips.LENGTH_KEYS)
        if found and not is_text(found) and (found.first_rows() < column.shape[axis + 1]).any():
            raise ValueError(
                f"{found.source} may count the frames of {self.name}, or something else; cut the scores by "
                "it with --lengths NAME, or decode every frame with --lengths full"
            )
        if given and given not in ("full", "nonzero"):
            lengths = clips.stated_lengths(dataset.require(given, "for the lengths"), column, axis)
            self._column = clips.cut_to(column, lengths, axis)

    def prepare(self, dataset: Dataset) -> None:
        if not dataset.is_piece:
            self._column = self._find(dataset)

    def predict(self, inputs: list[Array], frames: Frames = ()) -> Predictions:
        return Predictions(
            [
                self.greedy.transcripts(inputs, saved=True)
                if self.greedy
                else np.array(cells(inputs[0]), object)
            ]
        )
