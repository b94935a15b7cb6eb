"""The clinic's bipolar montage, and the order in which a network sees electrodes.

Convolutions across electrodes make the order matter, so it is settled here, from the
names alone, and never by the order in which a user happens to list them.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from bfm2.data.channels import canonical, newer_name
from bfm2.data.labels import sockets

# Rows of the 10-10 system from front to back; the temporal names share a row each.
_ROWS = ["N", "FP", "AF", "F", "FC FT", "C T", "CP TP", "P", "PO", "O", "I"]
_ROW_OF = {prefix: row for row, names in enumerate(_ROWS) for prefix in names.split()}

#: The chains of the longitudinal bipolar montage, from left to right, as pairs.
CHAINS = [
    tuple(map("-".join, pairwise(chain.split())))
    for chain in (
        "Fp1 F7 T3 T5 O1", "Fp1 F3 C3 P3 O1", "Fz Cz Pz", "Fp2 F4 C4 P4 O2",
        "Fp2 F8 T4 T6 O2",
    )
]  # fmt: skip
#: The same without the midline, in the order of the Temple corpora's scripts.
DOUBLE_BANANA = CHAINS[0] + CHAINS[4] + CHAINS[1] + CHAINS[3]


def _place(electrode: str) -> tuple[int, int, str]:
    """Front to back, then left to right. Other names go last, alphabetically."""
    name = newer_name(electrode).upper()
    found = re.fullmatch(r"([A-Z]+?)(Z|\d+)", name)
    if not found or found[1] not in _ROW_OF:
        return len(_ROWS), 0, name
    number = 0 if found[2] == "Z" else int(found[2])
    return _ROW_OF[found[1]], -number if number % 2 else number, name


def arrange(
    channels: Sequence[str], trained: Sequence[str]
) -> tuple[list[int], tuple[str, ...]]:
    """Indices that put ``channels`` in a model's order, and their names in that order.

    Channels that were all in training keep the ``trained`` order and spelling. Any
    other montage goes in scalp order, which for the paper's 19 is the paper's order.
    """
    spelling = {canonical(name): name for name in trained}
    names = [spelling.get(canonical(name), canonical(name)) for name in channels]
    if len(set(names)) < len(names):
        raise ValueError(f"A channel is named twice in {list(channels)}.")
    if set(names) <= set(trained):
        ordered = [name for name in trained if name in names]
    else:
        ordered = sorted(names, key=lambda name: [*map(_place, name.split("-"))])
    return [names.index(name) for name in ordered], tuple(ordered)


@cache
def standard_sites() -> dict[str, np.ndarray]:
    """Where each electrode of the 10-05 system lies, in metres."""
    import mne  # Only here, so that the other networks train without it.

    montage = mne.channels.make_standard_montage("colin27_1005")
    return {canonical(k): xyz for k, xyz in montage.get_positions()["ch_pos"].items()}


def positions(channels: Sequence[str]) -> np.ndarray:
    """(channels, 3) in units of 10 cm. What is no 10-05 site is at zero."""
    sites, numbered = standard_sites(), sockets(channels)
    places = np.zeros((len(channels), 3), np.float32)
    for place, name in zip(places, channels, strict=True):
        if name not in numbered:
            place[:] = 10 * sites.get(canonical(name), 0)
    return places
