"""A reader's page: one HTML file that holds its pictures, style and script."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template

from bfm2.study import display


def equal_sized(pictures: Mapping[str, bytes]) -> dict[str, str]:
    """Encode PNGs at one length: a tidier trace would otherwise be a shorter string."""
    size = max(map(len, pictures.values()))
    # Decoders stop at the PNG's end. The filler looks like more compressed data.
    return {
        segment: base64.b64encode(
            png + hashlib.shake_256(png).digest(size - len(png))
        ).decode()
        for segment, png in pictures.items()
    }


def page(
    reader: str,
    name: str,
    trials: list[tuple[str, str]],
    seconds: float,
    mains_hz: float | None,
) -> str:
    """The page called ``name``, from each trial's segment id and encoded picture."""
    notch = "50 and 60" if mains_hz is None else mains_hz
    filters = "{:g}–{:g} Hz".format(*display.BAND)
    study = {
        "reader": reader,
        "name": name,
        "filters": f"{filters}, notch {notch} Hz" if notch else filters,
        "seconds": seconds,
        "mmPerSecond": display.MM_PER_SECOND,
        "uvPerMm": display.UV_PER_MM,
        "heightMm": display.HEIGHT_MM,
        "baselinesMm": display.BASELINES_MM,
        "trials": [{"segment": segment, "png": png} for segment, png in trials],
    }
    # Names the saved progress, since a browser gives all local files one storage.
    study["id"] = hashlib.sha256(json.dumps(study).encode()).hexdigest()[:24]
    html, style, script = (
        files("bfm2.study").joinpath(f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    data = json.dumps(study).replace("<", r"\u003c")  # No name can end the element.
    return Template(html).substitute(style=style, script=script, study=data)
