"""The report as one HTML file that loads nothing."""

import base64
import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from graphmetrics.reports import sections
from graphmetrics.reports.escaping import printable
from graphmetrics.reports.sections import Json
from graphmetrics.reports.strict_json import finite

_PAGE = Path(__file__).with_name("page")
_MOST_THUMBNAILS = 48
_MOST_SAMPLES = 200
_THUMBNAIL_SIZE = (128, 128)


@dataclass(frozen=True)
class Figures:
    """What the page shows beyond the JSON report."""

    curves: Callable[[str], dict[str, Json]]  # output -> role -> "roc", "pr" and "reliability" points
    picture: Callable[[int], "Image.Image | NDArray[Any] | None"]  # by a sample's index


def _thumbnail(picture: Image.Image | NDArray[Any]) -> str:
    if not isinstance(picture, Image.Image) or picture.mode.startswith(("I", "F")):
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8:
            values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
            pixels = ((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    small = picture.convert("RGBA").convert("RGB")
    small.thumbnail(_THUMBNAIL_SIZE)
    # A fresh image leaves the source's metadata, such as a GPS position, out of the page.
    Image.fromarray(np.asarray(small)).save(file := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _gallery(head: Json, figures: Figures) -> Json:
    title, samples = next(iter(sections.examples(head).items()), ("", []))
    pictures = ((sample, figures.picture(sample["index"])) for sample in samples[:_MOST_THUMBNAILS])
    return {
        "title": title,
        "pictures": [(sample, _thumbnail(found)) for sample, found in pictures if found is not None],
    }


def _plots(head: Json, figures: Figures) -> Json:
    sides = sections.sides(head)
    classes = next(iter(sides.values()))["classes"]
    ranked = head.get("class_changes") or sorted(classes, key=lambda row: np.nan_to_num(row["f1"], nan=2))
    return {
        "names": [printable(row["name"]) for row in classes],
        "worst": printable(ranked[0]["name"]) if ranked else None,
        "confusion": {role: side["confusion"] for role, side in sides.items() if side.get("confusion")},
        "curves": figures.curves(head["output"]),
    }


def render(report: Json, figures: Figures) -> str:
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
            "sections": [
                section.shortened(_MOST_SAMPLES if section.kind == "samples" else None)
                for section in sections.findings({key: head[key] for key in head if key != "outputs"})
            ],
            "gallery": _gallery(head, figures),
            "plots": finite(_plots(head, figures)),
        }
        for head in sections.heads(report)
    ]
    return environment.get_template("report.html").render(
        title=sections.title(report),
        subtitle=sections.subtitle(report),
        verdict=sections.verdict(report),
        passed=report["passed"],
        alerts=[*sections.gates(report), *sections.warnings(report)],
        heads=heads,
        most_pictures=_MOST_THUMBNAILS,
        run=sections.run(report),
        style=Markup((_PAGE / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
