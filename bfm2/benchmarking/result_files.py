"""A benchmark's folder: a file for each model and track, all of one design."""

import json
import logging
from pathlib import Path

from bfm2._base import Json
from bfm2._base.files import check_format, to_json, write_whole
from bfm2._base.hashing import digest

logger = logging.getLogger("bfm2")


def write_result(folder: Path, result: Json) -> None:
    name, track, result = result["model"], result["track"], json.loads(to_json(result))
    text = json.dumps(result | {"checksum": digest(result)}) + "\n"
    path = folder / f"{track.split()[0]}-{digest(name, track)[:8]}.json"
    write_whole(path, text.encode())


def read_results(folder: Path) -> dict[tuple[str, str], Json]:
    """By (model, track). A damaged file is named and left out."""
    results = {}
    for path in sorted(folder.glob("*.json")):
        version = 0
        try:
            result = json.loads(path.read_bytes())
            version, checksum = int(result["format"]), result.pop("checksum", None)
            unchecked = not checksum and "key" not in result  # As 0.1.0 wrote them.
            if not (result["by_window"] if unchecked else checksum == digest(result)):
                raise ValueError
            results[result["model"], result["track"]] = result
        except (ValueError, KeyError, TypeError):
            logger.warning("%s is damaged, or is no result, and was left out.", path)
        check_format(path, version)
    return results


def design_of(result: Json) -> Json:
    """The settings that the rows of a table must share."""
    if "design" in result:
        return result["design"]
    repeats = len(result["runs"])  # 0.1.0 did not write them down.
    design = {"folds": result["folds"], "repeats": repeats}
    if result["track"] in ("published", "identity"):
        design = {"seeds": repeats} if repeats > 1 else {}
    classes = "hits" in result["by_window"]
    return design | {"score": "balanced accuracy" if classes else "R²"}


def disagreement(first: Json, second: Json) -> str:
    """In words, a setting in which two results of one track differ; or nothing."""
    a, b = ({"windows": r["windows"], **design_of(r)} for r in (first, second))
    for name in a.keys() & b.keys():
        if a[name] != b[name]:
            rows = first["model"], second["model"]
            return f"{name} is {a[name]} for {rows[0]!r} and {b[name]} for {rows[1]!r}"
    return ""


def check_fits_in(out: Path, earlier: dict[tuple[str, str], Json], new: Json) -> None:
    """Refuse a result that would replace another kind, or stand beside one."""
    for (name, track), old in earlier.items():
        same = old["settings"].items() <= new["settings"].items()
        if old["windows"] != new["windows"]:
            raise ValueError(f"{out} holds results on other windows; use a new folder.")
        if name == new["model"] and not same:
            raise ValueError(f"{out} holds another model as {name!r}; use a new name.")
        if track == new["track"] and (difference := disagreement(old, new)):
            raise ValueError(
                f"In the {track} track of {out}, {difference} in this call. Restore "
                "that setting, or use a new folder."
            )
