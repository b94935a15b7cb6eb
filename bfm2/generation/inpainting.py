"""Filling the bad channels and bad stretches of a real recording."""

from collections.abc import Sequence
from itertools import pairwise

import mne
import numpy as np
import torch

from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.checkpoint.model import Model
from bfm2.data.channels import canonical, find_channels
from bfm2.data.signals import from_mne
from bfm2.flow.conditioning import channel_weights, mix_channels
from bfm2.generation import span_filling
from bfm2.generation.sampling import shaped_prior

# As a BAD annotation, it is no event, and keeps invented EEG out of epochs and windows.
SPAN_MARK, CHANNEL_MARK = "BAD_FILLED", "Filled by bfm2: "
FEWEST_GOOD = 3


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
        A pretrained shaped model whose montage has the channels to be filled.
    channels
        Channels to replace by what the model's prior expects, given the good ones. By
        default the EEG channels in ``raw.info["bads"]``, from which they are removed.
    spans
        Pairs (start, stop) in seconds, as in ``raw.times``, of at most 10 s. Each is
        replaced by **invented** EEG, with the cross-spectrum of its surroundings, which
        it joins. This needs a recording whose EEG channels are the model's.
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
    model = resolve(model, trained_to="repair")
    prior, names = shaped_prior(model), _labels(model, raw)
    if model.card.target or not model.card.recordings:
        raise ValueError("This needs a model that is pretrained, and not fine-tuned.")
    bad, gaps = _bad_channels(raw, channels, names), span_filling.to_samples(raw, spans)
    if not bad and not gaps:
        raise ValueError(
            "Nothing to fill: give channels or spans, or set info['bads']."
        )
    good = [
        i for i, name in names.items() if name not in raw.info["bads"] and i not in bad
    ]
    if len(good) < FEWEST_GOOD:
        raise ValueError(
            f"Only {len(good)} of the model's channels are good in this recording, and "
            f"at least {FEWEST_GOOD} must be."
        )
    sources, filled = [names[i] for i in good], [names[i] for i in bad]
    _check_projectors(raw, sources, filled)
    if gaps:
        _check_whole_montage(model, raw, sources + filled)

    raw, sfreq = raw.copy().load_data(verbose="error"), raw.info["sfreq"]
    present, usable, pieces = _survey(raw, sources, gaps)
    if bad:
        typical = prior.decode(torch.zeros_like(prior.centres[:1]))[1][0]
        referential = np.array(["-" not in name for name in model.channels])
        weights = channel_weights(typical.real.double().numpy(), referential, good, bad)
        cuts = 1 + np.flatnonzero(np.diff(present) | (np.diff(pieces) != 0))
        for start, stop in pairwise([0, *cuts.tolist(), len(present)]):
            x = raw.get_data(sources, start, stop)
            mixed = mix_channels(x, weights, sfreq) if present[start] else np.nan
            raw[filled, start:stop] = mixed
        raw.info["bads"] = [name for name in raw.info["bads"] if name not in filled]
        lines = raw.info["description"], CHANNEL_MARK + ", ".join(filled)
        raw.info["description"] = "\n".join(filter(None, lines))
    labels = list(names.values())
    for start, stop in gaps:
        left, right = span_filling.context(start, stop, usable, pieces, sfreq)
        x = raw.get_data(labels, start - left, stop + right)
        before, hidden, after = np.split(x, [left, left + stop - start], 1)
        raw[labels, start:stop] = span_filling.invent(
            model, before, after, hidden.shape[1], sfreq, seed
        )
        onset = raw.first_time + start / sfreq
        raw.annotations.append(onset, (stop - start) / sfreq, SPAN_MARK)
    return raw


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


def _labels(model: Model, raw: mne.io.BaseRaw) -> dict[int, str]:
    """The recording's label for each of the model's channels that it has."""
    found = {}
    for index, name in enumerate(model.channels):
        try:
            ((plus, minus),) = find_channels([name], raw.ch_names)
        except ValueError:
            if name in map(canonical, raw.ch_names):  # Not missing, but ambiguous.
                raise
            continue
        if plus is not None and minus is None:
            found[index] = raw.ch_names[plus]
    return found


def _bad_channels(
    raw: mne.io.BaseRaw, asked: Sequence[str] | str | None, names: dict[int, str]
) -> list[int]:
    if asked is None:
        kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
        asked = [name for name in raw.info["bads"] if kinds[name] == "eeg"]
    asked = [asked] if isinstance(asked, str) else asked
    index = {canonical(name): i for i, name in names.items()}
    if unknown := [name for name in asked if canonical(name) not in index]:
        raise ValueError(
            f"Cannot fill {unknown}: the model and the recording share only "
            f"{list(names.values())}. Pass channels= from among those, or pretrain on "
            "this montage."
        )
    return sorted({index[canonical(name)] for name in asked})


def _check_projectors(raw: mne.io.BaseRaw, good: list[str], bad: list[str]) -> None:
    for projector in raw.info["projs"]:
        covered = set(projector["data"]["col_names"])
        if not projector["active"] and covered & {*good} and not covered >= {*bad}:
            raise ValueError(
                f"The projector {projector['desc']!r} leaves out a channel that is to "
                "be filled. Call raw.apply_proj() first, or add it again afterwards."
            )


def _check_whole_montage(model: Model, raw: mne.io.BaseRaw, sound: list[str]) -> None:
    eeg = [raw.ch_names[i] for i in mne.pick_types(raw.info, eeg=True)]
    if others := [name for name in eeg if name not in sound]:
        raise ValueError(
            f"The model does not know {others}, so a span would stay unfilled there. "
            "Drop them, give them their type with raw.set_channel_types(), or pretrain "
            "on this montage."
        )
    if len(sound) < len(model.channels):
        raise ValueError(
            f"Spans need all of {list(model.channels)}, each good or being filled."
        )
