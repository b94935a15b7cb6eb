"""Fetch and verify the open data sets, whose checksums are pinned in a registry."""

import csv
import re
import shutil
import time
from pathlib import Path

import pooch
from tqdm import tqdm

REGISTRY = Path(__file__).with_name("registry.tsv")
STAGING = ".partial"
PAUSES = (1, 2, 4, 8, 16)  # Seconds before each new try.


def registered(name: str) -> list[dict[str, str]]:
    """Return the ``file``, ``checksum`` and ``url`` of each pinned file of a task."""
    with REGISTRY.open(encoding="utf-8", newline="") as lines:
        rows = csv.DictReader(lines, delimiter="\t")
        return [row for row in rows if row["task"] == name]


def fetch(name: str, folder: Path) -> list[Path]:
    """Verify the copy of a data set in a folder, or download one if there is none.

    A folder that holds anything else is never added to or changed. Returns every file
    of the data set, including any that the folder lacks.
    """
    rows = registered(name)
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if STAGING in names or names <= {".DS_Store", "Thumbs.db", "lost+found"}:
        _download(rows, folder)
    files = [folder / row["file"] for row in rows]
    if not any(file.exists() for file in files):
        raise FileNotFoundError(
            f"{folder} holds no file of the data set. Empty it to download them, or "
            + _by_hand(rows, folder)
        )
    for row, file in zip(rows, files, strict=True):
        algorithm, digest = row["checksum"].split(":")
        if file.exists() and pooch.file_hash(str(file), algorithm) != digest:
            raise ValueError(
                f"{file} is damaged or edited: its {algorithm} checksum is not the "
                f"publisher's. Replace it with {row['url']}"
            )
    return files


def _download(rows: list[dict[str, str]], folder: Path) -> None:
    """Fill a folder only once every file has come. Until then, a rerun resumes."""
    # A folder that exists may be a link or a mount, which cannot be replaced.
    real = folder.resolve()
    beside = real.with_name(real.name + STAGING)
    staging = real / STAGING if real.is_dir() else beside
    staging.mkdir(parents=True, exist_ok=True)
    failed: list[tuple[str, Exception]] = []
    reached, in_a_row = False, 0
    for row in tqdm(rows, desc="Downloading", unit="file", disable=None):
        if (real / row["file"]).exists():
            continue
        try:
            _retrieve(row, staging, reached)
            reached, in_a_row = True, 0
        except (OSError, ValueError) as error:
            failed.append((row["url"], error))
            reached, in_a_row = reached or _answered(error), in_a_row + 1
            if not reached or in_a_row == 3:  # The network or the server is down.
                break
    if failed:
        url, cause = failed[0]
        more = f", nor {len(failed) - 1} more" if failed[1:] else ""
        raise (ValueError if isinstance(cause, ValueError) else OSError)(
            f"Could not download {url} ({_reason(cause)}){more}. Run this again to "
            f"resume, or {_by_hand(rows, folder)}"
        ) from cause
    if staging == beside:
        staging.rename(real)
        return
    for row in rows:
        if not (file := real / row["file"]).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            (staging / row["file"]).replace(file)
    shutil.rmtree(staging)


def _retrieve(row: dict[str, str], staging: Path, reached: bool) -> None:
    """Get one file, and try again after whatever may pass by itself."""
    for attempt, pause in enumerate([*PAUSES, None]):
        try:
            pooch.retrieve(
                row["url"], row["checksum"], row["file"], staging, downloader=_get
            )
            return
        except OSError as error:
            response = getattr(error, "response", None)
            status, asked = 500, ""
            if response is not None:
                with response:  # pooch leaves it open.
                    status = response.status_code
                    asked = response.headers.get("Retry-After", "")
            offline = attempt > 0 and not reached and not _answered(error)
            if pause is None or offline or (status < 500 and status not in (408, 429)):
                raise
            time.sleep(min(int(asked), 120) if asked.isdigit() else pause)


def _get(url: str, path: str, keeper: pooch.Pooch | None) -> None:
    pooch.HTTPDownloader()(url, path, keeper)
    with Path(path).open("rb") as stream:
        opening = stream.read(512)
    if not opening or re.search(rb"(?i)<(!doctype|html|head|body|\?xml)", opening):
        raise NotTheFile("a web page" if opening else "nothing")


class NotTheFile(OSError):
    """The server reported success, but sent a page of its own or a proxy's."""


def _answered(error: Exception) -> bool:
    response = getattr(error, "response", None)
    return response is not None or isinstance(error, NotTheFile | ValueError)


def _reason(error: Exception) -> str:
    if isinstance(error, NotTheFile):
        return (
            f"the server sent {error} in its place, as for a login, a proxy or "
            "maintenance; open the address in a browser to see"
        )
    if isinstance(error, ValueError):
        return "what came does not match the publisher's checksum"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    return (
        error.strerror
        if isinstance(error, OSError) and error.strerror
        else type(error).__name__
    )


def _by_hand(rows: list[dict[str, str]], folder: Path) -> str:
    return (
        f"put the {len(rows)} files '{rows[0]['file']}' to '{rows[-1]['file']}' in "
        f"{folder} (BFM2_DATA sets where the data sets are). {REGISTRY} lists each "
        "name and address."
    )
