"""Which windows the readers see: one rule for both kinds, and obvious fakes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import mne
import numpy as np
import pandas as pd
from scipy.signal import square

from bfm2._base import MICROVOLTS, SFREQ, WindowArray
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.convert import stamped_filters, to_array
from bfm2.data.cutting import DEAD_UV
from bfm2.data.windows import Preprocessing, Windows
from bfm2.study.display import MONTAGE, bipolar
from bfm2.study.sheets import CHECK

Source: TypeAlias = Windows | mne.BaseEpochs


class Stimulus(NamedTuple):
    kind: str
    window: int | None  # Its position in its source.
    uv: np.ndarray  # (18, n_times)


def choose(
    sources: Mapping[str, Source], n: int, max_uv: float, rng: np.random.Generator
) -> tuple[list[Stimulus], pd.DataFrame]:
    """Draw ``n`` windows of each kind that pass the rule, and count those that fail."""
    channels, arrays = _comparable(sources)
    stimuli, counts = [], {}
    for kind, data in arrays.items():
        count = dict.fromkeys(["chosen", "too_large", "flat", "not_finite"], 0)
        # In random order and only as far as needed, as a corpus may not fit in memory.
        for window in rng.permutation(len(data)).tolist():
            x = np.asarray(data[window])
            verdict = _judge(x * MICROVOLTS, max_uv)
            count[verdict] += 1
            if verdict == "chosen":
                stimuli.append(Stimulus(kind, window, bipolar(x, channels)))
            if count["chosen"] == n:
                break
        else:
            raise ValueError(
                f"n={n}, but only {count['chosen']} of the {len(data)} {kind} windows "
                f"can be shown: {count['too_large']} reach max_uv={max_uv:g}, "
                f"{count['flat']} have a flat channel and {count['not_finite']} are "
                "not finite. Pass more windows, a smaller n or a larger max_uv."
            )
        counts[kind] = {"offered": len(data), **count}
    return stimuli, pd.DataFrame.from_dict(counts, orient="index")


def obvious_fake(n_times: int, rng: np.random.Generator) -> Stimulus:
    """A steady square wave in every row, which no attentive reader takes for EEG."""
    hz, phase = rng.uniform(1, 3), rng.uniform(size=(len(MONTAGE), 1))
    cycles = hz * np.arange(n_times) / SFREQ + phase
    return Stimulus(CHECK, None, 18 * square(2 * np.pi * cycles))


def _judge(uv: np.ndarray, max_uv: float) -> str:
    if not np.isfinite(uv).all():
        return "not_finite"
    if np.abs(uv).max() >= max_uv:
        return "too_large"
    return "flat" if np.ptp(uv, axis=1).min() < DEAD_UV else "chosen"


def _comparable(
    sources: Mapping[str, Source],
) -> tuple[tuple[str, ...], dict[str, WindowArray]]:
    """The same channels of each source, if nothing but the EEG tells them apart."""
    settings = {kind: _settings(kind, source) for kind, source in sources.items()}
    for name in ("seconds", "band", "mains_hz"):
        values = {kind: getattr(own, name) for kind, own in settings.items()}
        if len({*values.values()}) > 1:
            found = " and ".join(f"the {k} {name}={v}" for k, v in values.items())
            raise ValueError(
                f"The windows differ in a way that readers could see: {found}. "
                "Prepare the real windows like the model's, and sample the same length."
            )
    # The rule is applied to electrodes, as in pretraining, unless a source has none.
    paired = any(all("-" in name for name in s.channels) for s in settings.values())
    channels = tuple(MONTAGE) if paired else PAPER_CHANNELS
    arrays = {}
    for kind, source in sources.items():
        try:
            arrays[kind] = to_array(source, replace(settings[kind], channels=channels))
        except ValueError as error:
            raise ValueError(f"{kind} cannot fill the montage. {error}") from None
    return channels, arrays


def _settings(kind: str, source: Source) -> Preprocessing:
    if isinstance(source, Windows):
        return source.preprocessing
    if not isinstance(source, mne.BaseEpochs):
        raise TypeError(
            f"{kind} must be Windows from bfm2.prepare or Epochs from bfm2.sample, "
            f"not {type(source).__name__}."
        )
    info, stamp = source.info, stamped_filters(source)
    untouched = (SFREQ, 0, SFREQ / 2)
    if not stamp or (info["sfreq"], info["highpass"], info["lowpass"]) != untouched:
        raise ValueError(
            f"The {kind} epochs were not filtered by bfm2 alone, so their filters "
            "cannot be compared. Pass both kinds through bfm2.prepare first."
        )
    seconds = len(source.times) / SFREQ
    return Preprocessing(tuple(source.ch_names), seconds, **stamp)
