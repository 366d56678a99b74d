"""Audio files, in a manifest or a folder, as clips."""

import re
import wave
from collections.abc import Collection
from pathlib import Path

import numpy as np

from graphmetrics.data.clips import Clips
from graphmetrics.data.columns import Array, Files, Text
from graphmetrics.data.dataset import Dataset
from graphmetrics.data.manifests import is_audio_name, open_manifest, recordings_in


def open_recordings(folder: Path) -> Dataset | None:
    """By Hugging Face's metadata file, or else with no transcripts. None if the folder has no audio."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*"))
    if not (heard := [*filter(is_audio_name, names)]):
        return None
    listed = [name for name in names if re.fullmatch(r"(?i)(.*/)?metadata\.(csv|jsonl)", name)]
    if len(listed) > 1:
        raise ValueError(f"{folder} holds several data sets; give one of them, such as {folder / listed[0]}")
    if listed:
        return open_manifest(folder / listed[0])
    return Dataset(str(folder), {"path": Files(str(folder), folder, heard)}, is_folder=True)


def with_clips(dataset: Dataset, rates: Collection[int]) -> Dataset | None:
    """With the clips as its input; None if it lists no audio. `rates` are those stated for the models."""
    if not (found := recordings_in(dataset)):
        return None
    if len(found) > 1:
        raise ValueError(f"the audio may be {found[0].source} or {found[1].source}; remove one")
    if len(rates) != 1:
        raise ValueError("nothing states one sampling rate for the audio; give it with --sampling-rate")
    if dataset.find("offset", "start", "starttime"):
        raise ValueError(f"{dataset.source} lists parts of recordings; save each part as a file")
    (rate,), listed = rates, found[0]
    folder = listed.folder if isinstance(listed, Files) else Path(dataset.source).parent
    names = Text(listed.source, listed.cells)
    names.cells.replace("\\", "/")
    clips = Clips(listed.source, len(names), lambda row: _read_wav(folder / names.cells[row], rate))
    others = {title: each for title, each in dataset.columns.items() if each is not listed}
    read_as = dataset.read_as | {"audio": (f"{rate} Hz, from -1 to 1", "the rate is stated")}
    columns = others | {"recording": names, "x": clips}
    return Dataset(dataset.source, columns, dataset.lines, names, notes=dataset.notes, read_as=read_as)


def _read_wav(path: Path, rate: int) -> Array:
    remedy = f"convert it, as with `ffmpeg -i IN -ac 1 -ar {rate} OUT.wav`"
    try:
        with wave.open(str(path)) as file:
            channels, width, own, count, *_ = file.getparams()
            data = file.readframes(count)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (wave.Error, EOFError, RuntimeError):
        raise ValueError(f"{path} is no WAV file of 16-bit samples; {remedy}") from None
    if (channels, width, own) != (1, 2, rate):
        raise ValueError(
            f"{path} is {channels}-channel, {8 * width}-bit audio at {own} Hz; expected 1 channel of 16 bits "
            f"at {rate} Hz, so {remedy}"
        )
    # A writer that streams cannot know the length, and gives about the largest.
    if not data or len(data) < 2 * count < 2**31 - 2**16:
        raise ValueError(f"{path} is empty or cut short: it holds {len(data) // 2:,} of {count:,} samples")
    return np.frombuffer(data, np.int16, len(data) // 2) / np.float32(32768)
