"""Luxonis NN Archives: a tar file that holds a model and its `config.json`."""

import json
import lzma
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

SUFFIXES = (".tar.xz", ".tar.gz", ".tar.bz2", ".tgz", ".tar")

MAX_BYTES = 4 << 30
MAX_CONFIG_BYTES = 16 << 20
MAX_FILES = 1000


@dataclass(frozen=True)
class ArchiveHead:
    output: str | None
    classes: list[str] | None
    is_softmax: bool | None


@dataclass(frozen=True)
class Archive:
    model: str  # the model's file name
    heads: list[ArchiveHead]
    preprocessing: dict[str, Any]  # in the terms of `Preprocessing`

    def head(self, output: str) -> ArchiveHead | None:
        return next((head for head in self.heads if head.output in (output, None)), None)


def is_archive(source: object) -> bool:
    """An archive, or the `config.json` from one."""
    if not isinstance(source, str | Path):
        return False
    if str(source).lower().endswith(".json") and Path(source).is_file():
        return b'"config_version"' in Path(source).read_bytes()
    return str(source).lower().endswith(SUFFIXES)


def read_archive(path: Path, *, unpack_to: Path | None = None) -> Archive:
    import tarfile

    try:
        config = path.read_bytes() if path.suffix.lower() == ".json" else _unpack(path, unpack_to)
        return _interpret(json.loads(config)["model"])
    except (tarfile.TarError, lzma.LZMAError, zlib.error, EOFError) as error:
        raise ValueError(f"cannot read the archive {path}: it is damaged or cut short ({error})") from None
    except (KeyError, TypeError, AttributeError, IndexError, json.JSONDecodeError) as error:
        raise ValueError(f"the config.json of {path} is not an NN Archive's: {error!r}") from None


def _unpack(path: Path, folder: Path | None) -> bytes:
    """The bytes of config.json. Plain files go into `folder` by their last name, so none lands outside."""
    import tarfile

    config, total = None, 0
    with tarfile.open(path, "r|*") as archive:
        for count, member in enumerate(archive):
            name, total = PurePosixPath(member.name.replace("\\", "/")).name, total + member.size
            large_config = name == "config.json" and member.size > MAX_CONFIG_BYTES
            if count >= MAX_FILES or total > MAX_BYTES or large_config:
                raise ValueError(
                    f"the archive {path} is over the limit of {MAX_FILES:,} files, {MAX_BYTES >> 30} GiB "
                    f"unpacked or {MAX_CONFIG_BYTES >> 20} MiB of config.json; "
                    "unpack it, and give the model itself"
                )
            is_plain = member.isfile() and name != ".." and ":" not in name
            if not is_plain or (file := archive.extractfile(member)) is None:
                continue
            if name == "config.json":
                config = file.read()
                if folder is None:
                    break
            elif folder is not None and name:
                with (folder / name).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
    if config is None:
        raise ValueError(f"{path} is not an NN Archive: it holds no config.json")
    return config


def _interpret(model: dict[str, Any]) -> Archive:
    heads = []
    for head in model.get("heads") or []:
        about, outputs = head.get("metadata") or head, head.get("outputs") or [None]
        output = outputs["predictions"] if isinstance(outputs, dict) else outputs[0]
        heads.append(ArchiveHead(output, about.get("classes") or None, about.get("is_softmax")))
    given = (model.get("inputs") or [{}])[0].get("preprocessing") or {}
    # The archive's "scale" divides: pixels become (pixel - mean) / scale.
    steps = {
        ours: given[theirs] for ours, theirs in (("mean", "mean"), ("std", "scale")) if given.get(theirs)
    }
    if (order := str(given.get("dai_type"))[:3].lower()) in ("rgb", "bgr"):
        steps["color"] = order
    elif given.get("reverse_channels") is not None:
        steps["color"] = "rgb" if given["reverse_channels"] else "bgr"
    return Archive(PurePosixPath(model["metadata"]["path"]).name, heads, steps)
