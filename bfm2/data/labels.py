"""Reading a label: its electrode, its reference, and whether it is only a socket."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

SYNONYMS = {"T7": "T3", "T8": "T4", "P7": "T5", "P8": "T6", "M1": "A1", "M2": "A2"}
_EARS = ("A1", "A2")
_SITE = r"[A-Z]{1,3}(?:\d{1,2}|Z)H?"
_COMMON = r"REF\d?|LER?|CLE|RE|AR|AV|AVE|AVG|CAR|G2|CS2|A12|A1\+?A2|M1\+?M2"
_PREFIX = r"(?:(?:EEG|POL)[ _:-]*)?"
_LABEL = re.compile(
    rf"{_PREFIX}(?P<site>{_SITE})\.*"
    rf"(?: *[-_: ] *(?:(?P<common>{_COMMON})|(?P<minus>{_SITE})))?\.*"
    r"(?:-\d)?"  # MNE numbers repeated labels: T8-P8-0, T8-P8-1
)
_AGAINST = re.compile(rf"{_PREFIX}({_SITE}) *[-_:] *(.+)")
#: The highest number that the 10-20 system has for each letter that BioSemi also uses.
_LAST_SITE = {"A": 2, "B": 0, "C": 6, "D": 0, "F": 10}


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
    site, reference, bipolar = parse(label)
    return f"{site}-{reference}" if bipolar else site


def is_pair(name: str) -> bool:
    """Tell whether a channel is the difference of two electrodes, such as Fp1-F7."""
    return parse(name)[2]


def is_site(label: str) -> bool:
    """Tell whether a label is spelled like an electrode or a pair of them."""
    return _LABEL.fullmatch(_tidy(label)) is not None


def sites(labels: Sequence[str]) -> list[tuple[str, str]]:
    """The electrode that each label measures, and the reference that it names.

    An ear is a reference, and so is whatever most labels name, as in Fp1-CPz, Fp2-CPz
    and so on. Any other label stands for itself, with no reference.

    Examples
    --------
    >>> sites(["EEG T7-CPz", "EEG T8-CPz", "Fp1-F7"])
    [('T3', 'CPz'), ('T4', 'CPz'), ('Fp1-F7', '')]
    """
    split = [_split(label) for label in labels]
    votes = Counter(other for _, other in {*split} - {("", "")})
    shared = [name for name, n in votes.items() if n > max(votes.total() / 2, 1)]
    return [
        (site, other)
        if site and (other in (*_EARS, *shared) or site == canonical(label))
        else (canonical(label), "")
        for label, (site, other) in zip(labels, split, strict=True)
    ]


def sockets(labels: Sequence[str]) -> set[str]:
    """The labels that number an amplifier's sockets, as BioSemi's A1 to D32 do.

    C3 is a socket if the file also has C7, C8 and so on, which no scalp has.
    """
    banks = {label: place[0] for label in labels if (place := _socket(label))}
    beyond = Counter(bank for label, bank in banks.items() if is_only_socket(label))
    return {label for label, bank in banks.items() if beyond[bank] >= 3}


def is_only_socket(label: str) -> bool:
    """Tell whether a label, such as B12, names a socket and could name no site."""
    bank, number = _socket(label) or ("A", 0)
    return number > _LAST_SITE[bank]


def _tidy(label: str) -> str:
    return " ".join(label.replace("\0", " ").upper().split())


@lru_cache(maxsize=4096)
def _socket(label: str) -> tuple[str, int] | None:
    match = re.match(rf"{_PREFIX}([ABCDF])(\d\d?)(?![A-Z\d])", _tidy(label))
    return (match[1], int(match[2])) if match else None


@lru_cache(maxsize=4096)
def _split(label: str) -> tuple[str, str]:
    """An electrode and whatever the label measures it against, or two blanks."""
    if is_site(label):
        return parse(label)[:2]
    match = _AGAINST.fullmatch(_tidy(label))
    return (_spell(match[1]), match[2]) if match else ("", "")


@lru_cache(maxsize=4096)
def parse(label: str) -> tuple[str, str, bool]:
    """Split a label into electrode, reference and whether that is an electrode too."""
    text = _tidy(label)
    match = _LABEL.fullmatch(text)
    if match is None:
        return text, "", False
    if match["minus"]:
        return _spell(match["site"]), _spell(match["minus"]), True
    return _spell(match["site"]), match["common"] or "", False


def _spell(site: str) -> str:
    site = re.sub(r"Z$", "z", re.sub(r"(?<=\d)H$", "h", site)).replace("FP", "Fp")
    return SYNONYMS.get(site, site)
