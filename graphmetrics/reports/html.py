"""The report as one HTML file that loads nothing."""

import base64
import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from graphmetrics.reports import diagnosis, sections
from graphmetrics.reports.cells import Json
from graphmetrics.reports.escaping import abbreviated, printable
from graphmetrics.reports.strict_json import finite

_PAGE = Path(__file__).with_name("page")
_MOST_THUMBNAILS = 48
_MOST_SAMPLES = 200
_MOST_FAILED_CLASSES = 50
_LONGEST_LABEL = 21
_THUMBNAIL_SIZE, _SCENE_SIZE = 128, 384  # a scene has boxes drawn on it
_MOST_SCENES = 24


@dataclass(frozen=True)
class Extras:
    """What the page shows beyond the JSON report."""

    charts: Callable[[str], Sequence[Json] | None]  # by an output's name; see `tasks.charts`
    gallery: Callable[[str], Sequence[Json] | None]  # samples of the output's first list, in turn
    picture: Callable[[int], "Image.Image | NDArray[Any] | None"]  # by a sample's index


def _thumbnail(picture: Image.Image | NDArray[Any], size: int) -> str:
    if not isinstance(picture, Image.Image) or picture.mode.startswith(("I", "F")):
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8:
            values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
            pixels = ((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    small = picture.convert("RGBA").convert("RGB")
    small.thumbnail((size, size))
    # A fresh image leaves the source's metadata, such as a GPS position, out of the page.
    Image.fromarray(np.asarray(small)).save(file := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _gallery(head: Json, extras: Extras) -> Json | None:
    samples = extras.gallery(head["output"]) or ()
    scenes = any("boxes" in sample for sample in samples)
    pictures = [
        {
            "name": sample["name"],
            "described": sections.described(sample),
            "source": _thumbnail(found, _SCENE_SIZE if scenes else _THUMBNAIL_SIZE),
            "size": found.size if isinstance(found, Image.Image) else found.shape[1::-1],
            "boxes": sample.get("boxes", ()),
        }
        for sample in samples[: _MOST_SCENES if scenes else _MOST_THUMBNAILS]
        if (found := extras.picture(sample["index"])) is not None
    ]
    return {"of": next(sections.samples(head)), "pictures": pictures, "scenes": scenes} if pictures else None


def _drawings(head: Json, extras: Extras) -> Json:
    """What the page's script draws from. Classes go by their position."""
    sides = sections.sides(head)
    classes = next(iter(sides.values()))["classes"]
    ranked = head.get("class_changes") or (classes and sections.worst_first(head, classes))
    names = [printable(row["name"]) for row in classes]
    return {
        "names": names,
        "labels": abbreviated(names, _LONGEST_LABEL),
        "worst": next((names.index(printable(row["name"])) for row in ranked if row["support"]), 0),
        "confusion": {role: side["confusion"] for role, side in sides.items() if side.get("confusion")},
        "charts": extras.charts(head["output"]),
    }


def render(report: Json, extras: Extras) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    script = (_PAGE / "report.js").read_text(encoding="utf-8")
    heads = [
        {
            "output": head["output"] if "outputs" in report else None,
            "sections": [section.shortened(None, _MOST_SAMPLES) for section in sections.findings(head)],
            "gallery": _gallery(head, extras),
            "drawings": finite(_drawings(head, extras)),
        }
        for head in sections.heads(report)
    ]
    if own := sections.diagnosis(report, whole=True):
        drawings = {"names": [], "worst": 0, "confusion": {}, "charts": diagnosis.charts(report)}
        heads.insert(0, {"output": None, "sections": own, "gallery": None, "drawings": finite(drawings)})
    return environment.get_template("report.html").render(
        title=sections.title(report),
        subtitle=sections.subtitle(report),
        verdict=sections.verdict(report),
        passed=report["passed"],
        alerts=[*own[:1], *sections.gates(report, _MOST_FAILED_CLASSES), *sections.warnings(report)],
        heads=heads,
        run=sections.run(report),
        style=Markup((_PAGE / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
