"""Filling the bad channels and bad stretches of a real recording."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

import mne
import numpy as np
import torch

from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.data.labels import canonical
from bfm2.data.signals import from_mne
from bfm2.flow.conditioning import channel_weights, mix_channels
from bfm2.flow.prior import ShapedPrior
from bfm2.flow.scalp import distance_covariance, extend, fit_covariance
from bfm2.generation import span_filling
from bfm2.generation.electrodes import Electrodes
from bfm2.generation.flows import shaped_prior
from bfm2.generation.limits import check_size
from bfm2.models.patch_flow import PatchFlow

# As a BAD annotation, it is no event, and keeps invented EEG out of epochs and windows.
SPAN_MARK, CHANNEL_MARK = "BAD_FILLED", "Filled by bfm2: "
FEWEST_GOOD = 3
#: Seconds, from all through a piece of recording, that its covariance is fitted to.
MOST_SECONDS = 120


def inpaint(
    model: ModelLike,
    raw: mne.io.BaseRaw,
    channels: Sequence[str] | str | None = None,
    spans: Sequence[tuple[float, float]] = (),
    seed: int = 0,
) -> mne.io.BaseRaw:
    """Return a copy of a recording with bad channels or stretches filled in.

    Every other sample is untouched, and so are the rate, the filters and the reference.
    Filled channels are named in ``info["description"]``, and each filled span gets a
    ``BAD_FILLED`` annotation.

    Parameters
    ----------
    model
        A pretrained shaped or patch model.
    channels
        Channels to replace by what is expected of them, given every good EEG channel
        that the model knows, or that has a position or a 10-05 name. By default the
        EEG channels in ``raw.info["bads"]``, from which they are removed.
    spans
        Pairs (start, stop) in seconds, as in ``raw.times``, of at most 10 s. Each is
        replaced by **invented** EEG, with the cross-spectrum of its surroundings, which
        it joins. A shaped model needs a recording whose EEG channels are its own.
    seed
        Decides what is invented.

    Examples
    --------
    >>> raw = mne.io.read_raw("cohort/sim-00_rest.edf", verbose=False)
    >>> bfm2.inpaint("bfm2-small", raw, channels=["C3"]).info["description"]
    'Filled by bfm2: EEG C3-REF'
    """
    if not isinstance(raw, mne.io.BaseRaw):
        raise TypeError(f"Expected an MNE Raw, not {type(raw).__name__}.")
    values = len(raw.ch_names) * int(raw.n_times)
    check_size("inpaint", channels=len(raw.ch_names), values=values, bytes_per_value=20)
    model = resolve(model, trained_to="repair")
    prior = None if isinstance(model.network, PatchFlow) else shaped_prior(model)
    electrodes = Electrodes.of(raw, model)
    if model.card.target or not model.card.recordings:
        raise ValueError("This needs a model that is pretrained, and not fine-tuned.")
    names, bad = electrodes.labels, _bad_channels(raw, channels, electrodes)
    gaps = span_filling.to_samples(raw, spans)
    if not bad and not gaps:
        raise ValueError(
            "Nothing to fill: give channels or spans, or set info['bads']."
        )
    unsound = {*raw.info["bads"], *(names[i] for i in bad)}
    good = [i for i, name in enumerate(names) if name not in unsound]
    if len(good) < FEWEST_GOOD:
        raise ValueError(
            f"Only {len(good)} channels of this recording are good and have a known "
            f"place, and at least {FEWEST_GOOD} must."
        )
    sources, filled = [names[i] for i in good], [names[i] for i in bad]
    _check_projectors(raw, sources, filled)
    spanned = range(len(electrodes.in_model)) if prior else sorted(good + bad)
    labels, sites = ([one[i] for i in spanned] for one in (names, electrodes.sites))
    if gaps:
        _check_whole_montage(model.channels if prior else sites, raw, labels, filled)

    raw, sfreq = raw.copy().load_data(verbose="error"), raw.info["sfreq"]
    present, usable, pieces = _survey(raw, sources, gaps)
    if bad:
        _fill_channels(raw, prior, electrodes, good, bad, present, usable, pieces)
        raw.info["bads"] = [name for name in raw.info["bads"] if name not in filled]
        lines = raw.info["description"], CHANNEL_MARK + ", ".join(filled)
        raw.info["description"] = "\n".join(filter(None, lines))
    for start, stop in gaps:
        left, right = span_filling.context(start, stop, usable, pieces, sfreq)
        x = raw.get_data(labels, start - left, stop + right)
        before, hidden, after = np.split(x, [left, left + stop - start], 1)
        raw[labels, start:stop] = span_filling.invent(
            model, sites, before, after, hidden.shape[1], sfreq, seed
        )
        onset = raw.first_time + start / sfreq
        raw.annotations.append(onset, (stop - start) / sfreq, SPAN_MARK)
    return raw


def _fill_channels(
    raw: mne.io.BaseRaw,
    prior: ShapedPrior | None,
    electrodes: Electrodes,
    good: list[int],
    bad: list[int],
    present: np.ndarray,
    usable: np.ndarray,
    pieces: np.ndarray,
) -> None:
    """In place, with weights of its own for each unbroken piece of the recording."""
    sources, filled = ([electrodes.labels[i] for i in rows] for rows in (good, bad))
    sfreq, referential = raw.info["sfreq"], electrodes.referential
    extended = field = distance_covariance(electrodes.positions)
    if prior:
        typical = prior.decode(torch.zeros_like(prior.centres[:1]))[1][0].real.double()
        learned = typical.numpy()[:, electrodes.in_model][..., electrodes.in_model]
        extended = extend(learned, field, referential)
    if np.isnan(electrodes.positions).any():  # As in a bipolar montage.
        field = extended
    for first, last in _runs(pieces):
        x = raw.get_data(sources, first, last)
        seconds = _some_seconds(x, usable[first:last], sfreq)
        covariance = fit_covariance(extended, field, referential, good, seconds, sfreq)
        weights = channel_weights(covariance, referential, good, bad)
        mixed = np.full((len(bad), last - first), np.nan)
        for start, stop in _runs(present[first:last]):
            if present[first + start]:
                mixed[:, start:stop] = mix_channels(x[:, start:stop], weights, sfreq)
        raw[filled, first:last] = mixed


def _runs(values: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch of equal values."""
    return pairwise([0, *(1 + np.flatnonzero(np.diff(values))).tolist(), len(values)])


def _some_seconds(x: np.ndarray, usable: np.ndarray, sfreq: float) -> np.ndarray:
    """(seconds, channels, samples), evenly spread over what is usable."""
    size = ceil(sfreq)
    whole = usable[: len(usable) // size * size].reshape(-1, size).all(1)
    starts = size * np.flatnonzero(whole)
    starts = starts[:: 1 + len(starts) // MOST_SECONDS]
    return x[:, starts[:, None] + np.arange(size)].swapaxes(0, 1)


def _survey(
    raw: mne.io.BaseRaw, sources: list[str], gaps: list[list[int]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three facts about each sample of the good channels.

    Whether it is finite and in no span; whether it is also in no BAD annotation; and
    the number of the unbroken piece of recording that it lies in.
    """
    sfreq, finite = raw.info["sfreq"], np.isfinite(raw.get_data(sources))
    blank = mne.io.RawArray(
        [np.zeros(raw.n_times)], mne.create_info(1, sfreq), verbose="error"
    )
    marks = raw.annotations
    blank.annotations.append(
        marks.onset - raw.first_time, marks.duration, marks.description
    )
    usable = blank.get_data(reject_by_annotation="NaN", verbose="error")[0] == 0
    present = finite.all(0)
    for start, stop in gaps:
        present[start:stop] = usable[start:stop] = False
    if (holes := np.flatnonzero(usable & ~present)).size:
        raise ValueError(
            f"{sources[finite[:, holes[0]].argmin()]} is not a number at "
            f"{holes[0] / sfreq:g} s. Add it to channels, or that time to spans, or "
            "annotate that time as BAD."
        )
    starts = [round(piece.stored * sfreq) for piece in from_mne(raw).segments]
    return present, usable, np.searchsorted(starts, np.arange(raw.n_times), "right")


def _bad_channels(
    raw: mne.io.BaseRaw, asked: Sequence[str] | str | None, electrodes: Electrodes
) -> list[int]:
    if asked is None:
        kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
        asked = [name for name in raw.info["bads"] if kinds[name] == "eeg"]
    asked = [asked] if isinstance(asked, str) else asked
    labels = electrodes.labels
    spellings = electrodes.sites, map(canonical, labels), labels  # The last decides.
    index = {name: i for names in spellings for i, name in enumerate(names)}
    asked = [name if name in index else canonical(name) for name in asked]
    if unknown := [name for name in asked if name not in index]:
        raise ValueError(
            f"Cannot fill {unknown}: the recording's EEG channels with a known place "
            f"are {labels}. Pass channels= from among those, or give positions with "
            "raw.set_montage()."
        )
    return sorted({index[name] for name in asked})


def _check_projectors(raw: mne.io.BaseRaw, good: list[str], bad: list[str]) -> None:
    for projector in raw.info["projs"]:
        covered = set(projector["data"]["col_names"])
        if not projector["active"] and covered & {*good} and not covered >= {*bad}:
            raise ValueError(
                f"The projector {projector['desc']!r} leaves out a channel that is to "
                "be filled. Call raw.apply_proj() first, or add it again afterwards."
            )


def _check_whole_montage(
    needed: Sequence[str], raw: mne.io.BaseRaw, known: list[str], filled: list[str]
) -> None:
    left_bad = [name for name in raw.info["bads"] if name not in filled]
    eeg = [
        raw.ch_names[i] for i in mne.pick_types(raw.info, eeg=True, exclude=left_bad)
    ]
    if others := [name for name in eeg if name not in known]:
        raise ValueError(
            f"The model does not know {others}, so a span would stay unfilled there. "
            "Drop them, give them their type with raw.set_channel_types(), or pretrain "
            "on this montage."
        )
    if len({*known} - {*left_bad}) < len(needed):
        raise ValueError(
            f"Spans need all of {list(needed)}, each good or being filled."
        )
