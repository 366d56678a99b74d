"""The values of a mask file, the way round that its image is."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.images import ORIENTATION, Decoded, decoding
from graphmetrics.data.preprocessing import Frame
from graphmetrics.data.text import (
    INDEX_TITLES,
    NAME_TITLES,
    as_integer,
    cell_under,
    is_yaml,
    read_text,
    read_yaml,
    titled_rows,
)

ORIENTATIONS = ("upright", "stored")

# What each EXIF tag asks for: whether to transpose, then the steps down and across.
TURNS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}
_GAP = r"[\s,;:|]+"
_COLOR = re.compile(
    rf"(?i)#([0-9a-f]{{6}})\b|(?<![\w.])(\d{{1,3}}){_GAP}(\d{{1,3}}){_GAP}(\d{{1,3}})(?![\w.])"
)
_CHANNEL_TITLES = ("r", "red"), ("g", "green"), ("b", "blue")
_COLOR_TITLES = "rgb", "hex", "color", "colour"

_Entry = tuple[int, str, int | None]  # a colour, its label and its row's id


def read_mask(
    path: Path, frame: Frame | None, *, colors: Sequence[int] | None, orientation: str | None
) -> Array:
    """[H, W]: the values that a grey or palette image stores, or each pixel's place among `colors`."""
    with decoding(path) as decoded:
        _require_exact(path, decoded.image)
        mask = _stored_ids(decoded) if colors is None else _places(decoded.image, colors)
        has_tag = decoded.image.info[ORIENTATION] != 1
    if frame is None or frame.orientation == 1 or has_tag:
        return mask
    transposes, down, across = TURNS[frame.orientation]
    turned = (mask.T if transposes else mask)[::down, ::across]
    if orientation is not None:
        return mask if orientation == "upright" else turned
    fitting = [each for each in (mask, turned) if frame.fits(each.shape)]
    if len(fitting) == 2 and not np.array_equal(mask, turned):
        raise ValueError(
            f"its image is turned by an EXIF tag and {path} has none, so the mask may be drawn on the image "
            "as it is shown or as it is stored; choose with --mask-orientation upright or stored"
        )
    return fitting[0] if fitting else mask


def _require_exact(path: Path, image: Any) -> None:
    lossy = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
    if image.format == "WEBP":
        lossy = b"VP8L" not in path.read_bytes()[:4096]
    if lossy:
        kind = "JPEG" if image.format in ("JPEG", "MPO") else f"lossy {image.format}"
        raise ValueError(f"it is a {kind}, whose compression alters ids; save masks as PNG")
    if getattr(image, "is_animated", False):
        raise ValueError(f"it is a {image.format} of several pages; save each mask as one PNG, or as arrays")


def _stored_ids(decoded: Decoded) -> Array:
    image, ids = decoded.image, decoded.stored()
    if decoded.inverted:
        raise ValueError("it is a TIFF that stores white as 0, so its ids may run either way; save it as PNG")
    if image.mode == "P":
        _require_plain_palette(image, ids)
    if ids.ndim == 3:
        colours = ids[..., : 3 if ids.shape[2] > 2 else 1]
        if (colours != colours[..., :1]).any():
            raise ValueError("it holds colours, not class ids; give their table with --mask-colors FILE")
        if ids.shape[2] in (2, 4) and np.ptp(ids[..., -1]) and not np.ptp(colours):
            raise ValueError("it is drawn in its alpha channel alone; save that channel as a grey PNG")
        ids = ids[..., 0]
    return ids.astype(np.uint8) if ids.dtype == bool else ids


def _require_plain_palette(image: Any, ids: Array) -> None:
    """PNG optimisers and GIF encoders store a grey image's few values as a palette, under other indices."""
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    used = np.flatnonzero(np.bincount(ids.ravel(), minlength=256)[: len(palette)])
    colours = palette[used]
    levels = colours[:, 0]
    # Nobody chooses near-black to show classes by.
    as_ids = (colours == levels[:, None]).all() and ((levels <= 32) | (levels == 255)).all()
    moved = (levels != used) & ((levels != 255) | (used != 1))
    if as_ids and len(set(levels)) == len(used) and moved.any():
        raise ValueError(
            f"its ids may be its palette's indices, {used[:4].tolist()}, or its grey levels, "
            f"{levels[:4].tolist()}; save it as a grey PNG, or name each level with --mask-colors FILE"
        )


def _places(image: Any, colors: Sequence[int]) -> Array:
    pixels = np.asarray(image.convert("RGBA").convert("RGB"), np.int32)
    packed = pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2]
    order = np.argsort(colors)
    places: Array = order.take(np.searchsorted(np.take(colors, order), packed), mode="clip")
    if (unknown := packed[np.take(colors, places) != packed]).size:
        raise ValueError(
            f"{unknown.size:,} of its pixels have a colour that the table lacks, such as "
            f"{tuple(int(unknown[0]).to_bytes(3, 'big'))}; add it, or save the mask without smoothing"
        )
    return places


def read_colors(source: Any) -> dict[int, str]:
    """Each colour, as 0xRRGGBB, with its label, in the order of the table's ids, or else of its rows.

    From a mapping either way round, or a file whose rows each hold a label and `r,g,b` or `#rrggbb`.
    """
    if is_yaml(source):
        table = read_yaml(Path(source), as_text=True)
    else:
        table = source if isinstance(source, Mapping) else read_text(Path(source)).splitlines()
    rows: list[_Entry]
    if isinstance(table, Mapping):
        rows = [(*_color_and_label(str(key), str(value)), None) for key, value in table.items()]
    else:
        lines = [str(line) for line in table or ()]
        rows = _by_header(Path(source), "\n".join(lines)) or [*filter(None, map(_split_line, lines))]
    if None not in (row[2] for row in rows):
        rows.sort(key=lambda row: row[2] or 0)
    found: dict[int, str] = {}
    for color, label, _ in rows:
        if found.setdefault(color, label) != label:
            raise ValueError(f"{source}: {found[color]!r} and {label!r} have the same colour; keep one")
    if not found:
        raise ValueError(f"expected a table of colours in {source}, with rows such as cat,255,0,0")
    return found


def _packed(match: re.Match[str]) -> int:
    if match[1]:
        return int(match[1], 16)
    if max(map(int, match.groups()[1:])) > 255:
        raise ValueError(f"expected a colour of three values from 0 to 255, got {match[0]!r}")
    return int.from_bytes(bytes(map(int, match.groups()[1:])), "big")


def _color_and_label(key: str, value: str) -> tuple[int, str]:
    for color, label in ((value, key), (key, value)):
        if match := _COLOR.fullmatch(re.sub(r"[\[\]()']", "", color).strip()):
            return _packed(match), label
    raise ValueError(f"expected a label and a colour such as [255, 0, 0] or '#ff0000', got {key}: {value}")


def _by_header(path: Path, text: str) -> list[_Entry]:
    """Empty where no header shows which columns hold the colour."""
    if rows := titled_rows(path, text, *_CHANNEL_TITLES):
        colors = [",".join(cell_under(row, titles) for titles in _CHANNEL_TITLES) for row in rows]
    else:
        rows = titled_rows(path, text, _COLOR_TITLES) or []
        colors = [cell_under(row, _COLOR_TITLES).strip("[]()") for row in rows]
        if not all(map(_COLOR.fullmatch, colors)):  # r,g,b without quotes, under one title
            return []
    entries = []
    known = {*INDEX_TITLES, *_COLOR_TITLES, *sum(_CHANNEL_TITLES, ("", "a", "alpha"))}
    for row, color in zip(rows, colors, strict=True):
        index, others = cell_under(row, INDEX_TITLES), [row[title] for title in row if title not in known]
        if not (label := cell_under(row, NAME_TITLES)) and len(others) > 1:
            raise ValueError(f"{path} does not show the class of the colour {color}; give it under `name`")
        if not (match := _COLOR.fullmatch(color)):
            raise ValueError(f"{path}: expected a colour of three values from 0 to 255, got {color!r}")
        entries.append((_packed(match), label or "".join(others) or index, as_integer(index)))
    return entries


def _split_line(line: str) -> _Entry | None:
    """None for a title, a header or a comment."""
    if re.search(r"(?i)(?<![a-z])b\W*g\W*r(?![a-z])", line) and not _COLOR.search(line):
        raise ValueError(f"the colour table has {line!r}; give it a header of single columns, as name,b,g,r")
    if line.startswith("# "):
        return None
    line = re.sub(r"""["\[\]()]""", "", line).strip(" \t,;:|")
    if (match := _COLOR.search(line)) is None:
        return None
    label = (line[: match.start()] + "," + line[match.end() :]).strip(" \t,;:|")
    # Of four numbers in a row, the label may be the first or the last; names can hold digits.
    if re.match(rf"{_GAP}\d+\b", line[match.end() :]) and not match[1]:
        raise ValueError(
            f"the colour table's row {line!r} has four numbers, so the colour may be the first three or the "
            "last; keep a class's name and its colour alone, or add a header such as name,r,g,b,id"
        )
    numbered = re.fullmatch(r"(\d+)\s*[,;:|\t]\s*(\D.*)", label)
    return (_packed(match), numbered[2], int(numbered[1])) if numbered else (_packed(match), label, None)
