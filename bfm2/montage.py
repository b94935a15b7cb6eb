"""The order in which a network sees electrodes.

Convolutions across electrodes make the order matter, so it is settled here, from the
names alone, and never by the order in which a user happens to list them.
"""

import re
from collections.abc import Sequence

from bfm2.data.channels import canonical

# Rows of the 10-10 system from front to back; the temporal names share a row each.
_ROWS = ["N", "FP", "AF", "F", "FC FT", "C T", "CP TP", "P", "PO", "O", "I"]
_ROW_OF = {prefix: row for row, names in enumerate(_ROWS) for prefix in names.split()}
_NEWER = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}


def _place(electrode: str) -> tuple[int, int, str]:
    """Front to back, then left to right. Other names go last, alphabetically."""
    name = _NEWER.get(electrode.upper(), electrode.upper())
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
