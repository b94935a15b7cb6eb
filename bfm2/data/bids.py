"""The layout of a BIDS data set: its subjects, and the sidecars of a recording.

It follows the inheritance principle of https://bids-specification.readthedocs.io.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

#: The folders of a data set that hold other versions of its recordings, or none.
EXTRAS = ("derivatives", "sourcedata", "code", "stimuli")
_NAME = re.compile(r"(sub-[^_.]+(?:_[^_.]+){0,9})_(eeg|ieeg|meg)\..+", re.IGNORECASE)


def is_root(folder: Path) -> bool:
    """Tell whether a folder is the top of a data set."""
    return os.path.lexists(folder / "dataset_description.json")


def subjects(files: Sequence[Path]) -> list[str | None]:
    """The subject, such as "sub-01", that each absolute path's name begins with.

    An id that several data sets use gets the folder of its own: "ds1/sub-01".
    """
    found = (re.match(r"sub-[A-Za-z0-9+]+(?=[_.])", file.name) for file in files)
    ids = [match[0] if match else None for match in found]
    homes = [subject and _root(file) for file, subject in zip(files, ids, strict=True)]
    roots = defaultdict(set)
    for subject, home in zip(ids, homes, strict=True):
        roots[subject].add(home)
    # A file outside any data set may be either person, so then the id stays one.
    shared = {s for s, found in roots.items() if len(found) > 1 and None not in found}
    if not shared:
        return ids
    top = os.path.commonpath([home.parent for home in {*homes} if home])
    return [
        (home.relative_to(top) / subject).as_posix()
        if home and subject and subject in shared
        else subject
        for subject, home in zip(ids, homes, strict=True)
    ]


def sidecars(file: Path, ending: str = "") -> list[Path]:
    """The sidecars that apply to a recording, from the most general to its own.

    The ``ending`` is "channels.tsv", "events.tsv" or "json"; by default, all three.
    """
    if not (name := _NAME.fullmatch(file.name)):
        return []
    endings = [ending] if ending else ["channels.tsv", "events.tsv", "json"]
    entities = name[1].split("_")
    names = [
        "_".join([*some, f"{name[2]}.json" if end == "json" else end])
        for count in range(len(entities) + 1)
        for some in combinations(entities, count)
        for end in endings
    ]
    folders = [*Path(os.path.normpath(file.absolute())).parents]
    own = [i for i, folder in enumerate(folders) if folder.name == entities[0]]
    levels = folders[: own[0] + 2 if own else 1][::-1]  # The root is above sub-01/.
    paths = (f"{folder}{os.sep}{name}" for folder in levels for name in names)
    return [Path(path) for path in paths if os.path.lexists(path)]


def _root(file: Path) -> Path | None:
    """The data set whose people these are. Its derivatives have the same ones."""
    for folder in reversed(file.parents):
        if folder.name in EXTRAS and is_root(folder.parent):
            return folder.parent.resolve()
    if "derivatives" in file.parts:  # of a data set that lies elsewhere
        return None
    return next((folder.resolve() for folder in file.parents if is_root(folder)), None)
