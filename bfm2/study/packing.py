"""Build a blinded study: a page for each reader, and a key that they are not sent."""

import hashlib
import html
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bfm2._base import SFREQ
from bfm2.data.cutting import CLEAN_UV
from bfm2.data.windows import Preprocessing
from bfm2.study.display import picture
from bfm2.study.page import equal_sized, page
from bfm2.study.sheets import POOLED, key_csv
from bfm2.study.stimuli import Source, choose, obvious_fake

# Without digits or vowels, no spreadsheet takes an id for a number, a date or TRUE.
_LETTERS = np.array([*"BCDFGHJKLMNPQRSTVWXZ"])
_ID_SHAPE = (len(_LETTERS),) * 8


@dataclass(frozen=True, eq=False)
class Pack:
    """What :func:`pack` wrote.

    Attributes
    ----------
    pages
        The file to send to each reader.
    key
        The file that says which segment is which. Keep it from the readers.
    selection
        For each kind: the windows ``offered``, those ``chosen``, and those passed over
        on the way as ``too_large``, ``flat`` or ``not_finite``.
    """

    pages: dict[str, Path]
    key: Path
    selection: pd.DataFrame

    def iframe(self, reader: str) -> str:
        """HTML that embeds a reader's whole page, for trying it in a notebook."""
        content = html.escape(self.pages[reader].read_text("utf-8"))
        style = "width: 100%; height: 820px; border: 1px solid #c9ced8"
        frame = f'<iframe title="Rating page" style="{style}" srcdoc="{content}">'
        return f"<div>{frame}</iframe></div>"


def pack(
    real: Source,
    generated: Source,
    out: str | Path,
    readers: Sequence[str] = ("Reader 1", "Reader 2"),
    *,
    n: int = 25,
    checks: int = 0,
    max_uv: float = CLEAN_UV,
    mains_hz: float | None = None,
    key: str | Path | None = None,
    seed: int | None = None,
) -> Pack:
    """Write an offline rating page for each reader, and the key to them.

    Parameters
    ----------
    real, generated
        Windows from :func:`bfm2.prepare` or epochs from :func:`bfm2.sample`, of one
        length and with the same filters.
    out
        A new or empty folder. It gets the pages and nothing else, so it can be sent.
    readers
        Their names. All see the same segments, each in an order of their own.
    n
        Windows of each kind, drawn at random from those that pass the rule.
    checks
        Obvious fakes to mix in, as a check on attention.
    max_uv
        The rule: a window that reaches this amplitude is passed over, as is one with a
        flat channel. The default is that of pretraining; ``np.inf`` lifts it.
    mains_hz
        The display's notch. None notches both 50 and 60 Hz, and 0 neither.
    key
        Where the key goes: by default ``<out>-KEY-DO-NOT-SEND.csv``, beside ``out``.
    seed
        Makes the pack repeatable. Without the samples it does not reveal the key.

    Examples
    --------
    >>> real = bfm2.prepare("cohort/", "real/", seconds=2)
    >>> fake = bfm2.sample("bfm2-small", 4, seconds=2)
    >>> bfm2.study.pack(real, fake, "pack", ["Dr A"], n=2).pages["Dr A"].name
    'eeg-1-Dr-A.html'
    """
    out = Path(out).expanduser().resolve()
    key = Path(key or f"{out}-KEY-DO-NOT-SEND.csv").expanduser().resolve()
    _check_destination(out, key)
    names = _file_names(readers)
    for name, value, least in [("n", n, 1), ("checks", checks, 0)]:
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name}={value!r} must be a whole number from {least}.")
    if not max_uv > 0:
        raise ValueError(f"max_uv={max_uv!r} must be positive.")
    mains_hz = Preprocessing(mains_hz=mains_hz).mains_hz

    rng = np.random.default_rng(seed)
    stimuli, selection = choose({"real": real, "generated": generated}, n, max_uv, rng)
    n_times = stimuli[0].uv.shape[1]
    # A seed can be guessed. From here on chance also depends on the exact samples,
    # which the pictures do not give away.
    secret = hashlib.sha256(rng.bytes(32) + b"".join(s.uv.tobytes() for s in stimuli))
    rng = np.random.default_rng(int.from_bytes(secret.digest()))
    stimuli += [obvious_fake(n_times, rng) for _ in range(checks)]
    segments = dict(zip(_ids(len(stimuli), rng), stimuli, strict=True))
    pictures = equal_sized(
        {id_: picture(s.uv, mains_hz) for id_, s in segments.items()}
    )

    pages = {reader: out / f"{name}.html" for reader, name in names.items()}
    texts = {key: key_csv((id_, s.kind, s.window) for id_, s in segments.items())}
    for reader, path in pages.items():
        trials = [(id_, pictures[id_]) for id_ in rng.permutation(sorted(segments))]
        texts[path] = page(reader, path.stem, trials, n_times / SFREQ, mains_hz)
    _write_all_or_none(texts, private=key)
    return Pack(pages, key, selection)


def _check_destination(out: Path, key: Path) -> None:
    if key.is_relative_to(out):
        raise ValueError(f"key={key} would be sent with the pages. Put it elsewhere.")
    taken = out.exists() and (not out.is_dir() or any(out.iterdir()))
    if taken or key.exists():
        raise FileExistsError(
            f"{out if taken else key} exists, and was left alone: ratings are useless "
            "without the key that they were made for. Choose a new name."
        )


def _file_names(readers: Sequence[str]) -> dict[str, str]:
    """A name for each reader's files that is safe and distinct on every system."""
    if isinstance(readers, str) or not isinstance(readers, Sequence) or not readers:
        raise ValueError(f'readers={readers!r} must list names, such as ["A", "B"].')
    names: dict[str, str] = {}
    for number, reader in enumerate(readers, 1):
        plain = isinstance(reader, str) and reader.isprintable()
        if not plain or reader != reader.strip() or reader in ("", POOLED, *names):
            raise ValueError(
                f"The reader {reader!r} needs another name: one line of text with no "
                f"space around it, used once, and not {POOLED!r}."
            )
        words = "-".join(re.findall(r"\w+", reader))[:40]
        names[reader] = f"eeg-{number}-{words}".rstrip("-")
    return names


def _ids(n: int, rng: np.random.Generator) -> list[str]:
    numbers = rng.choice(np.prod(_ID_SHAPE), n, replace=False)
    digits = np.transpose(np.unravel_index(numbers, _ID_SHAPE))
    return ["".join(letters) for letters in _LETTERS[digits]]


def _write_all_or_none(texts: dict[Path, str], private: Path) -> None:
    with ExitStack() as undo:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600 if path == private else 0o666, exist_ok=False)
            undo.callback(path.unlink)
            path.write_bytes(text.encode())
        undo.pop_all()
