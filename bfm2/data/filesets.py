"""Which files are recordings, and which others belong to one."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path

import mne

from bfm2._base.hashing import EDF_SUFFIXES
from bfm2.data import bids
from bfm2.data.limits import check_limit

logger = logging.getLogger("bfm2")

EPOCHS_SUFFIXES = ("epo.fif", "epo.fif.gz")
READABLE = (
    ".edf", ".bdf", ".rec", ".gdf", ".vhdr", ".ahdr", ".fif", ".fif.gz", ".set", ".cnt",
    ".mff", ".raw", ".mefd", ".nxe", ".cdt", ".nedf", ".lay", ".ns3", ".eeg", ".dat",
    ".data", ".ds", ".con", ".sqd",
)  # fmt: skip
#: EEG that MNE cannot read by itself. In a folder it is reported, not passed over.
FOREIGN = {
    ".trc": "Micromed", ".e": "NicoletOne", ".erd": "Natus", ".xdf": "XDF",
    ".nwb": "NWB", ".sig": "Stellate", ".ncs": "Neuralynx",
}  # fmt: skip
#: The file through which another of the same stem is read.
OPENED_BY = {
    ".eeg": (".vhdr", ".ahdr"), ".vmrk": (".vhdr",), ".amrk": (".ahdr",),
    ".dat": (".vhdr", ".lay"), ".fdt": (".set",), ".head": (".data",),
    ".dap": (".dat",), ".rs3": (".dat",), ".cef": (".dat", ""), ".dpa": ("",),
    ".dpo": ("",),
}  # fmt: skip
_FOLDERS = (".mff", ".mefd", ".ds")
_PAPERWORK = (
    "", ".json", ".tsv", ".csv", ".txt", ".md", ".rst", ".pdf", ".html", ".xml", ".log",
    ".xls", ".xlsx", ".doc", ".docx", ".png", ".jpg", ".py", ".m", ".ipynb", ".cff",
)  # fmt: skip


def is_tree(path: Path) -> bool:
    """Tell a folder of recordings from a recording that is a folder."""
    return path.is_dir() and path.suffix.lower() not in _FOLDERS


def beside(path: Path, *suffixes: str) -> Path | None:
    """The file with the same stem and one of these suffixes, in either case."""
    for suffix in suffixes:
        for other in map(path.with_suffix, (suffix, suffix.upper())):
            if other.is_file():
                return other
    return None


def main_file(path: Path) -> Path:
    """The file to open for this one, such as the header of a BrainVision ``.eeg``."""
    return beside(path, *OPENED_BY.get(path.suffix.lower(), ())) or path


def companions(path: Path) -> list[Path]:
    """Return a file and those that may hold its samples, marks or header."""
    found = {path, *bids.sidecars(path)}
    if path.suffix.lower() not in EDF_SUFFIXES[:2]:
        main = main_file(path)
        found.update(path.parent.glob(f"{escape(main.stem)}.*"))
        found.update(path.parent.glob(f"{escape(main.stem)}-[0-9]*.fif"))
        found.update(path.parent / name for name in brainvision(main, r"\w+File"))
    return sorted(other for other in found if other == path or other.is_file())


def brainvision(path: Path, key: str) -> list[str]:
    """Return the values of a key in a BrainVision header; none for other files."""
    if path.suffix.lower() != ".vhdr" or not path.is_file():
        return []
    text = path.read_text("utf-8", errors="replace")
    return [value.strip() for value in re.findall(rf"(?m)^{key}=(.+)$", text)]


def scan(root: Path) -> list[Path]:
    """Every recording below a folder. A warning names other files that may be EEG."""
    found: list[Path] = []
    unknown: list[Path] = []
    for files in _walk(root):
        named = {name for file in files for name in brainvision(file, r"\w+File")}
        files = [file for file in files if file.name not in named]
        recordings = [file for file in files if _is_recording(file)]
        found += recordings
        check_limit("recordings", len(found), "Pass one part of it.", f"{root}: ")
        stems = {file.name.partition(".")[0] for file in recordings}
        unknown += [
            file
            for file in files
            if file.name.partition(".")[0] not in stems and not _is_paperwork(file)
        ]
    if unknown:
        logger.warning(
            "%d files (%s) are in no format that bfm2 knows, and were left out, such "
            "as %s. If they hold EEG, list each as a Recording with a read function.",
            len(unknown),
            ", ".join(sorted({file.suffix.lower() for file in unknown})),
            unknown[0].relative_to(root),
        )
    return [path for path in sorted(found) if not _is_later_part(path)]


def _walk(root: Path) -> Iterator[list[Path]]:
    """The files of each folder, but for hidden ones and BIDS's other versions."""

    def unreadable(error: OSError) -> None:
        logger.warning("%s was left out: %s.", error.filename, error.strerror)

    seen, in_bids = set(), set()
    for name, subfolders, files in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in seen:  # Links can form a loop.
            subfolders.clear()
            continue
        seen.add(real)
        inside = [folder / name for name in sorted(subfolders) if name[0] != "."]
        extras = [path for path in inside if path.name in bids.EXTRAS]
        if folder.parent in in_bids or bids.is_root(folder):
            in_bids.add(folder)
        # BIDS also lets derivatives/ lie beside the root, or a root go undescribed.
        others = (path for path in inside if path not in extras)
        if folder in in_bids or (
            extras and any(bids.is_root(p) or p.name[:4] == "sub-" for p in others)
        ):
            for path in extras:
                logger.info("%s was left out, as it is no part of the raw data.", path)
                inside.remove(path)
        subfolders[:] = [path.name for path in inside if is_tree(path)]
        yield [folder / name for name in sorted(files) if name[0] != "."] + [
            path for path in inside if not is_tree(path)
        ]


def _is_recording(path: Path) -> bool:
    """A part whose main file is absent counts too, so that the report names it."""
    if path.suffix.lower() == ".rec" and beside(path, ".edf"):
        return False  # TUEV's labels
    known = path.name.lower().endswith((*READABLE, *FOREIGN, *OPENED_BY))
    return known and main_file(path) == path


def _is_paperwork(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".txt") and path.is_file():
        return path.stat().st_size < 1e6  # Some headsets save their samples so.
    return path.suffix.lower() in _PAPERWORK or path.name.endswith(".tsv.gz")


def _is_later_part(path: Path) -> bool:
    """Tell whether MNE reads this file along with the first part of a split FIF."""
    name = re.sub(r"_split-\d+", "_split-01", re.sub(r"-\d+\.fif$", ".fif", path.name))
    first = path.with_name(name)
    if path.suffix != ".fif" or first == path or not first.exists():
        return False
    if name.endswith(EPOCHS_SUFFIXES):
        return True
    with suppress(Exception):  # a damaged first part is reported in its own turn
        parts = mne.io.read_raw_fif(first, verbose="error").filenames
        return any(path.samefile(part) for part in parts)
    return False
