"""A probe for each of a few pass bands, so that filtered EEG has one of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np
import torch
from torch import Tensor

from bfm2._base import Json
from bfm2.benchmarking.baselines import band_power_features
from bfm2.benchmarking.probe import Probe, fit_probe, spread_over_classes
from bfm2.checkpoint.views import WHOLE, PassBand, View
from bfm2.data.windows import Preprocessing, Windows

#: In the order of preference. Each lies inside what some common filters pass.
BANDS = (WHOLE, (2, 100), (0, 40), (2, 40), (0, 30), (2, 25), (4, 25), (2, 20), (8, 25))


@dataclass
class ReadOuts:
    """``readouts[band]`` is a probe, which is fitted when it is first needed.

    Most EEG needs only the first. Saving or pickling fits the rest, and then lets go
    of the training windows.
    """

    bands: list[PassBand]
    fit: Callable[[PassBand], Probe] | None = field(default=None, repr=False)
    probes: dict[PassBand, Probe] = field(default_factory=dict, repr=False)

    def __getitem__(self, band: PassBand) -> Probe:
        if self.fit and band not in self.probes:
            self.probes[band] = self.fit(band)
        return self.probes[band]

    def __getstate__(self) -> Json:
        self.probes, self.fit = {band: self[band] for band in self.bands}, None
        return vars(self)

    def tensors(self) -> dict[str, Tensor]:
        """Every probe, for a file."""
        return {"bands": torch.tensor(self.bands)} | {
            f"{name} {number}": torch.tensor(np.asarray(value))
            for number, probe in enumerate(self.__getstate__()["probes"].values())
            for name, value in vars(probe).items()
        }

    @classmethod
    def take_from(cls, tensors: dict[str, Tensor]) -> "ReadOuts | None":
        """Remove from a file's tensors what :meth:`tensors` gave, if it is there."""
        probes = {}
        if "slopes" in tensors:  # Format 1 has one, and no measure of distance.
            slopes, offsets = (tensors.pop(n).numpy() for n in ("slopes", "offsets"))
            zeros = np.zeros(len(slopes))
            probes[WHOLE] = Probe(slopes, offsets, zeros, zeros, penalty=0)
        bands = tensors.pop("bands", torch.empty(0)).tolist()
        for number, (low, high) in enumerate(bands):
            own = (tensors.pop(f"{one.name} {number}") for one in fields(Probe))
            probes[low, high] = Probe(*(tensor.numpy()[()] for tensor in own))
        return cls([*probes], None, probes) if probes else None


def bands_below(top: float) -> list[PassBand]:
    """Those of ``BANDS`` that differ for EEG that holds nothing above ``top`` Hz."""
    return [*dict.fromkeys((low, min(high, top)) for low, high in BANDS if low < top)]


def bands_passed(
    bands: list[PassBand], trained: Preprocessing, given: Preprocessing
) -> list[PassBand]:
    """Those that two stores' filters treat alike. With none, raise a ValueError."""
    (a, b), (c, d) = (
        (low or WHOLE[0], high or WHOLE[1])
        for low, high in (trained.band or WHOLE, given.band or WHOLE)
    )
    low, high = 0 if a == c else max(a, c), WHOLE[1] if b == d else min(b, d)
    if trained.mains_hz != given.mains_hz:
        high = min(high, 45)
    if not (passed := [band for band in bands if low <= band[0] and band[1] <= high]):
        trained.check_same_filters(given)
    return passed


def needs_reference_or_gain(
    windows: Windows, truth: np.ndarray, people: np.ndarray | None
) -> bool:
    """Whether band power tells far less of the labels once those are taken out."""
    codes = truth if truth.ndim == 1 else np.zeros(len(truth), int)
    rows = spread_over_classes(codes, 200)
    recorded, invariant = (
        fit_probe(
            [band_power_features(View(WHOLE, invariant).of(windows[rows]).data)],
            truth[rows],
            None if people is None else people[rows],
        ).skill
        for invariant in (False, True)
    )
    luck = 1 / (5 if people is None else len({*people}))
    return recorded - invariant > max(invariant, luck, 0.15)
