"""Channels by name: finding each in a recording, against the reference wanted."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from bfm2.data.labels import (
    SYNONYMS,
    canonical,
    is_only_socket,
    is_pair,
    parse,
    sites,
    sockets,
)

PAPER_CHANNELS = (
    "Fp1", "Fp2", "F7", "F3", "Fz", "F4", "F8", "T3", "C3", "Cz",
    "C4", "T4", "T5", "P3", "Pz", "P4", "T6", "O1", "O2",
)  # fmt: skip

#: As recorded, the mean of the electrodes that are read, or the mean of those named.
type Reference = str | tuple[str, ...] | None


class Derivation(NamedTuple):
    """A wanted channel as ``signals[plus] - signals[minus]``.

    None stands for zero, and several rows for their mean.
    """

    plus: int | None
    minus: int | tuple[int, ...] | None = None

    @property
    def rows(self) -> tuple[int, ...]:
        """The signals that it is made of."""
        minus = self.minus if isinstance(self.minus, tuple) else (self.minus,)
        return tuple(row for row in (self.plus, *minus) if row is not None)


def newer_name(name: str) -> str:
    """A canonical name as the 10-10 system spells it: F7-T3 becomes F7-T7."""
    newer = {older: new for new, older in SYNONYMS.items()}
    return "-".join(newer.get(site, site) for site in name.split("-"))


def find_channels(
    wanted: Sequence[str],
    labels: Sequence[str],
    identical: Callable[[int, int], bool] = lambda first, second: False,
    reference: Reference = None,
    bad: Collection[int] = (),
) -> list[Derivation]:
    """Find each wanted electrode ("Fp1") or pair ("Fp1-F7") among a recording's labels.

    A pair is used as stored, or else derived from two electrodes with one reference.
    Two labels may name one channel only if their rows are ``identical``. Electrodes
    get a new ``reference``, and an average leaves out the rows that are ``bad``.
    """
    unplaced = set() if any(map(is_only_socket, wanted)) else sockets(labels)
    measured = sites(labels)
    stored: dict[str, list[int]] = {}
    against: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        if label and label not in unplaced:
            stored.setdefault(canonical(label), []).append(row)
            against.setdefault(measured[row][0], []).append(row)

    def find(name: str) -> int | None:
        rows = stored.get(name) or against.get(name, [])
        if any(not identical(rows[0], row) for row in rows[1:]):
            raise ValueError(
                f"the labels {[labels[row] for row in rows]} name the same channel but "
                "hold different signals. Rename or drop all but one, for example with "
                "raw.drop_channels(), and pass the Raw."
            )
        return rows[0] if rows else None

    def check_one_reference(name: str, rows: Sequence[int]) -> None:
        named = {measured[row][1] for row in rows}
        # The reference itself may be stored, as zeros, under its bare name.
        kinds = {
            other or (site if site in named else "REF"): labels[row]
            for row in rows
            for site, other in [measured[row]]
        }
        if len(kinds) > 1:
            first, second, *_ = kinds.values()
            raise ValueError(
                f"{name} cannot be derived from {first!r} and {second!r}, whose "
                "references differ. Export the recording with one reference."
            )

    def derive(name: str) -> Derivation | None:
        site, other, bipolar = parse(name)
        if (row := find(canonical(name))) is not None:
            return Derivation(row)
        if not bipolar:
            return None
        if (row := find(f"{other}-{site}")) is not None:
            return Derivation(None, row)
        plus, minus = find(site), find(other)
        if plus is None or minus is None:
            return None
        check_one_reference(name, [plus, minus])
        return Derivation(plus, minus)

    electrodes = [name for name in wanted if not is_pair(name)] if reference else []
    named = list(reference) if electrodes and isinstance(reference, tuple) else []
    derived = {name: derive(name) for name in [*wanted, *named]}
    found = {name: source for name, source in derived.items() if source}
    if missing := [name for name in derived if name not in found]:
        raise ValueError(_why_missing(missing, labels, bool(unplaced)))
    if electrodes:
        rows = [found[name].rows[0] for name in electrodes]
        good = [row for row in rows if row not in bad] or rows
        mean = tuple([found[name].rows[0] for name in named] or good)
        check_one_reference(f"reference={reference!r}", [*rows, *mean])
        found |= {name: Derivation(found[name].plus, mean) for name in electrodes}
    return [found[name] for name in dict.fromkeys(wanted)]


def _why_missing(missing: list[str], labels: Sequence[str], has_sockets: bool) -> str:
    names = list(dict.fromkeys(canonical(label) for label in labels if label))
    present = ", ".join(names[:32]) + (", ..." if len(names) > 32 else "")
    advice = (
        "Pass channels= with names that it has, or rename or interpolate them in MNE "
        "and pass the Raw."
    )
    if has_sockets:
        advice = (
            "Its labels number the amplifier's sockets, so C3 among them is not the "
            "10-20 site. Look up the sockets that you need in the cap's layout, keep "
            "those with raw.pick(), name them with raw.rename_channels(), and pass "
            "the Raw."
        )
    elif own := {*missing} & {other for _, other in sites(labels)}:
        advice = (
            f"{min(own)} is the reference of the others. Leave it out of channels=, or "
            "add it with mne.add_reference_channels() and pass reference='average'."
        )
    return f"channels {', '.join(missing)} are missing (it has {present}). {advice}"
