"""Windows with the marks of their processing taken out: band, reference and gain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct, idct

from bfm2._base import MICROVOLTS, SFREQ, WindowArray
from bfm2.data.labels import is_pair
from bfm2.data.windows import Windows

type PassBand = tuple[float, float]
WHOLE: PassBand = (0, SFREQ // 2)
TYPICAL_UV = 10  # The SD to which an invariant view scales each window.


class View(NamedTuple):
    """A ``band`` in Hz, and whether reference and gain are made the same for all."""

    band: PassBand = WHOLE
    invariant: bool = False

    def of(self, windows: Windows) -> Windows:
        """The same windows in this view, computed as they are read."""
        if self == View():
            return windows
        change = partial(self._apply, channels=windows.channels)
        return replace(windows, data=_Changed(windows.data, change, windows.shape))

    def _apply(self, x: np.ndarray, channels: Sequence[str]) -> np.ndarray:
        if self.band != WHOLE:  # Cosines, since they assume no jump between the ends.
            hz = np.linspace(*WHOLE, x.shape[-1], endpoint=False)
            x = idct(dct(x) * ((self.band[0] <= hz) & (hz < self.band[1])))
        if self.invariant:
            x = average_reference(x, channels)
            sd = np.median(x.std(-1, keepdims=True), -2, keepdims=True)
            x = x * (TYPICAL_UV / MICROVOLTS) / (sd + 1e-9)
        return x


def average_reference(x: np.ndarray, channels: Sequence[str]) -> np.ndarray:
    """Subtract the electrodes' mean. Bipolar pairs, and a lone electrode, stay."""
    single = np.array([not is_pair(name) for name in channels])
    if single.sum() < 2:
        return x
    mean = x[..., single, :].mean(-2, keepdims=True)
    return x - (mean if single.all() else single[:, None] * mean)


def pieces(windows: Windows, n_times: int) -> list[Windows]:
    """Longer windows as the evenly spaced pieces of ``n_times`` that cover them."""
    *rest, length = windows.shape
    if length <= n_times:
        return [windows]
    starts = np.linspace(0, length - n_times, round(length / n_times)).astype(int)
    crops = [partial(np.take, indices=s + np.arange(n_times), axis=-1) for s in starts]
    return [
        replace(windows, data=_Changed(windows.data, crop, (*rest, n_times)))
        for crop in crops
    ]


def rows_at_a_time(windows: Windows, most: int = 64) -> int:
    """How many windows to read at once, which is fewer if they are large."""
    return max(1, min(most, 2**23 // (windows.shape[1] * windows.shape[2])))


@dataclass(frozen=True)
class _Changed:
    base: WindowArray
    change: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.change(np.asarray(self.base[rows], np.float32))

    def __array__(self) -> np.ndarray:
        return self[:]
