"""Filling the bad channels and bad stretches of a real recording."""

from collections.abc import Sequence
from fractions import Fraction

import mne
import numpy as np
import torch
from scipy.linalg import orth
from scipy.signal import resample_poly

from bfm2.data.channels import canonical, find_channels
from bfm2.data.convert import to_array
from bfm2.data.windows import SFREQ, UNIT_VOLTS
from bfm2.flow.conditioning import bridge, channel_weights, mix_channels
from bfm2.flow.solve import integrate
from bfm2.model import Model
from bfm2.sampling import SHAPED_SOLVER, shaped_prior
from bfm2.training.batches import generator

MARK = "FILLED"
FEWEST_GOOD = 3
#: In seconds: the longest span, and the most and least of each side that informs it.
LONGEST, MOST_CONTEXT, LEAST_CONTEXT = 10, 4, 1


def inpaint(
    model: Model,
    raw: mne.io.BaseRaw,
    channels: Sequence[str] | str | None = None,
    spans: Sequence[tuple[float, float]] = (),
    seed: int = 0,
) -> mne.io.BaseRaw:
    """Return a copy of a recording with bad channels or stretches filled in.

    Every other sample is untouched, and so are the rate, the filters and the reference.
    Each filling gets a ``FILLED`` annotation that names its channels.

    Parameters
    ----------
    model
        A shaped model whose montage has the channels to be filled.
    channels
        Channels to replace by what the model's prior expects, given the good ones. By
        default the EEG channels in ``raw.info["bads"]``, from which they are removed.
    spans
        Pairs (start, stop) in seconds, as in ``raw.times``, of at most 10 s. Each is
        replaced by **invented** EEG, which has the colour of its surroundings and joins
        them smoothly. This needs a recording whose EEG channels are the model's.
    seed
        Decides what is invented.
    """
    if not isinstance(raw, mne.io.BaseRaw):
        raise TypeError(f"Expected an MNE Raw, not {type(raw).__name__}.")
    prior, names = shaped_prior(model), _labels(model, raw)
    bad, gaps = _bad_channels(raw, channels, names), _gaps(raw, spans)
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
    if gaps:
        _check_whole_montage(model, raw, [names[i] for i in good + bad])

    raw = raw.copy().load_data(verbose="error")
    x, sfreq = raw.get_data([names[i] for i in good]), raw.info["sfreq"]
    for start, stop in gaps:
        x[:, start:stop] = 0
    if not np.isfinite(x).all():
        row, sample = np.argwhere(~np.isfinite(x))[0]
        raise ValueError(
            f"{names[good[row]]} is not a number at {sample / sfreq:g} s. Add it to "
            "channels, or that time to spans."
        )
    if bad:
        typical = prior.decode(torch.zeros_like(prior.centres[:1]))[1][0]
        referential = np.array(["-" not in name for name in model.channels])
        weights = channel_weights(typical.real.double().numpy(), referential, good, bad)
        filled = [names[i] for i in bad]
        for start, stop in _between(gaps, raw.n_times):
            raw[filled, start:stop] = mix_channels(x[:, start:stop], weights, sfreq)
        raw.info["bads"] = [name for name in raw.info["bads"] if name not in filled]
        _mark(raw, 0, raw.n_times, filled)
    labels, usable = list(names.values()), _usable(raw, gaps)
    for start, stop in gaps:
        raw[labels, start:stop] = _invent(model, raw, labels, start, stop, usable, seed)
        _mark(raw, start, stop, labels)
    return raw


def _invent(
    model: Model,
    raw: mne.io.BaseRaw,
    labels: list[str],
    start: int,
    stop: int,
    usable: np.ndarray,
    seed: int,
) -> np.ndarray:
    """A free sample, corrected by the bridge over its mismatch on the two sides."""
    sfreq, prior = raw.info["sfreq"], shaped_prior(model)
    left, right = (
        int(side[: round(MOST_CONTEXT * sfreq)].cumprod().sum())
        for side in (usable[:start][::-1], usable[stop:])
    )
    if max(left, right) < LEAST_CONTEXT * sfreq:
        raise ValueError(
            f"The span at {start / sfreq:g} s needs {LEAST_CONTEXT} s beside it that "
            "is in no other span and no BAD annotation. Widen it."
        )
    x, gap = raw.get_data(labels, start - left, stop + right), stop - start
    sides, codes = (x[:, :left], x[:, left + gap :]), []
    for side in sides:
        if (seconds := side.shape[1] // sfreq) >= LEAST_CONTEXT:
            info = mne.create_info(labels, sfreq, "eeg")
            piece = mne.io.RawArray(side, info, verbose="error")
            window = to_array(piece, model.card.preprocessing, seconds)
            codes.append(prior.encode(torch.tensor(window)))
    rate = Fraction(sfreq / SFREQ).limit_denominator(1000)
    code, samples = torch.cat(codes).mean(0, keepdim=True), int(x.shape[1] / rate) + 1
    x_0 = prior.noise(code, samples, generator(seed, start)).to(model.device)
    x_1 = integrate(model.network, x_0, (0, 1), **SHAPED_SOLVER)[-1, 0].cpu().numpy()
    free = UNIT_VOLTS * resample_poly(x_1, *rate.as_integer_ratio(), 1)[:, : x.shape[1]]
    # Stay in the recording's subspace, which an average reference or ICA has narrowed.
    known = np.hstack(sides)
    axes = orth(known - known.mean(1, keepdims=True), 1e-5)
    before, _, after = np.split(
        x - (free := axes @ axes.T @ free), [left, left + gap], 1
    )
    return free[:, left : left + gap] + bridge(before, after, gap)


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


def _gaps(raw: mne.io.BaseRaw, spans: Sequence[tuple[float, float]]) -> list[list[int]]:
    """The spans in samples and in order, merged where they touch."""
    sfreq = raw.info["sfreq"]
    if len(spans) and np.shape(spans)[1:] != (2,):
        raise ValueError(f"spans must be pairs, such as [(10, 12.5)], not {spans}.")
    gaps: list[list[int]] = []
    for first, last in sorted(map(tuple, spans)):
        start, stop = np.round(np.array([first, last]) * sfreq)
        if not 0 <= start < stop <= raw.n_times:
            raise ValueError(
                f"The span ({first}, {last}) is not a (start, stop) within the "
                f"recording's {raw.n_times / sfreq:g} s."
            )
        if gaps and start <= gaps[-1][1]:
            gaps[-1][1] = max(int(stop), gaps[-1][1])
        else:
            gaps.append([int(start), int(stop)])
        if gaps[-1][1] - gaps[-1][0] > LONGEST * sfreq + 1:
            raise ValueError(
                f"The span at {gaps[-1][0] / sfreq:g} s is over {LONGEST} s long. "
                "Annotate it as BAD instead."
            )
    return gaps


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


def _between(gaps: list[list[int]], samples: int) -> list[tuple[int, int]]:
    edges = np.r_[0, np.ravel(gaps), samples].astype(int).reshape(-1, 2)
    return [(start, stop) for start, stop in edges.tolist() if start < stop]


def _usable(raw: mne.io.BaseRaw, gaps: list[list[int]]) -> np.ndarray:
    """Whether each sample is outside the spans and the BAD annotations."""
    usable = ~np.isnan(
        raw.get_data([0], reject_by_annotation="NaN", verbose="error")[0]
    )
    for start, stop in gaps:
        usable[start:stop] = False
    return usable


def _mark(raw: mne.io.BaseRaw, start: int, stop: int, labels: list[str]) -> None:
    onset, duration = np.array([start, stop - start]) / raw.info["sfreq"]
    raw.annotations.append(raw.first_time + onset, duration, MARK, [labels])
