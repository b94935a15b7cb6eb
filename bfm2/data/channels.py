"""Channel names: one spelling for each electrode, and finding it in a recording."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

PAPER_CHANNELS = (
    "Fp1", "Fp2", "F7", "F3", "Fz", "F4", "F8", "T3", "C3", "Cz",
    "C4", "T4", "T5", "P3", "Pz", "P4", "T6", "O1", "O2",
)  # fmt: skip

_SYNONYMS = {"T7": "T3", "T8": "T4", "P7": "T5", "P8": "T6", "M1": "A1", "M2": "A2"}
_EARS = ("A1", "A2")
_SITE = r"[A-Z]{1,3}(?:\d{1,2}|Z)H?"
_COMMON = r"REF\d?|LE|RE|AR|AV|AVE|AVG|CAR|G2|CS2|A12|A1\+?A2|M1\+?M2"
_LABEL = re.compile(
    rf"(?:(?:EEG|POL)[ _:-]*)?(?P<site>{_SITE})\.*"
    rf"(?: *[-_: ] *(?:(?P<common>{_COMMON})|(?P<minus>{_SITE})))?\.*"
    r"(?:-\d)?"  # MNE numbers repeated labels: T8-P8-0, T8-P8-1
)


class Derivation(NamedTuple):
    """A wanted channel as ``signals[plus] - signals[minus]``; None stands for zero."""

    plus: int | None
    minus: int | None = None


def canonical(label: str) -> str:
    """Return the one spelling of a channel label that bfm2 uses.

    Case, padding dots, an ``EEG`` prefix and a common reference are dropped, and T7,
    T8, P7, P8, M1 and M2 become T3, T4, T5, T6, A1 and A2. Any other label is only
    stripped and put in upper case.

    Examples
    --------
    >>> canonical("EEG FP1-REF"), canonical("T7.."), canonical("F7-T7")
    ('Fp1', 'T3', 'F7-T3')
    """
    site, reference, bipolar = _parse(label)
    return f"{site}-{reference}" if bipolar else site


def newer_name(name: str) -> str:
    """A canonical name as the 10-10 system spells it: F7-T3 becomes F7-T7."""
    newer = {older: new for new, older in _SYNONYMS.items()}
    return "-".join(newer.get(site, site) for site in name.split("-"))


def find_channels(
    wanted: Sequence[str],
    labels: Sequence[str],
    identical: Callable[[int, int], bool] = lambda first, second: False,
) -> list[Derivation]:
    """Find each wanted electrode ("Fp1") or pair ("Fp1-F7") among a recording's labels.

    A pair is used as stored, or else derived from two electrodes with one reference.
    Two labels may name one channel only if their rows are ``identical``.
    """
    stored: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        if label:
            stored.setdefault(canonical(label), []).append(row)

    def find(*names: str) -> int | None:
        rows = [row for name in names for row in stored.get(name, [])]
        if any(not identical(rows[0], row) for row in rows[1:]):
            raise ValueError(
                f"the labels {[labels[row] for row in rows]} name the same channel but "
                "hold different signals. Rename or drop all but one, for example with "
                "raw.drop_channels(), and pass the Raw."
            )
        return rows[0] if rows else None

    def electrode(site: str) -> int | None:
        # Against an ear, a channel still counts as referential.
        return find(site) if site in stored else find(*(f"{site}-{e}" for e in _EARS))

    def derive(name: str) -> Derivation | None:
        site, other, bipolar = _parse(name)
        if (row := find(canonical(name)) if bipolar else electrode(site)) is not None:
            return Derivation(row)
        if not bipolar:
            return None
        if (row := find(f"{other}-{site}")) is not None:
            return Derivation(None, row)
        plus, minus = electrode(site), electrode(other)
        if plus is None or minus is None:
            return None
        references = {_parse(labels[row])[1] or "REF" for row in (plus, minus)}
        if len(references) > 1:
            raise ValueError(
                f"{name} cannot be derived from {labels[plus]!r} and "
                f"{labels[minus]!r}, whose references differ. Export the recording "
                "with one reference."
            )
        return Derivation(plus, minus)

    found = {name: derive(name) for name in wanted}
    if missing := [name for name, source in found.items() if source is None]:
        present = ", ".join(list(stored)[:32]) + (", ..." if len(stored) > 32 else "")
        raise ValueError(
            f"channels {', '.join(missing)} are missing (it has {present}). Pass "
            "channels= with names that it has, or rename or interpolate them in MNE "
            "and pass the Raw."
        )
    return [source for source in found.values() if source is not None]


@lru_cache(maxsize=4096)
def _parse(label: str) -> tuple[str, str, bool]:
    """Split a label into electrode, reference and whether that is an electrode too."""
    text = " ".join(label.replace("\0", " ").upper().split())
    match = _LABEL.fullmatch(text)
    if match is None:
        return text, "", False
    if match["minus"]:
        return _spell(match["site"]), _spell(match["minus"]), True
    return _spell(match["site"]), match["common"] or "", False


def _spell(site: str) -> str:
    site = re.sub(r"Z$", "z", re.sub(r"(?<=\d)H$", "h", site)).replace("FP", "Fp")
    return _SYNONYMS.get(site, site)
