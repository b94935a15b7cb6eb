"""The channels of a recording that a repair can use, and where they lie."""

from dataclasses import dataclass
from functools import cache

import mne
import numpy as np

from bfm2.checkpoint.model import Model
from bfm2.data.channels import canonical, find_channels

_NOWHERE = np.full(3, np.nan)


@dataclass(frozen=True)
class Electrodes:
    """First the channels that the model knows, then any other EEG with a position."""

    labels: list[str]  # As the recording spells them.
    sites: list[str]  # As bfm2 does.
    in_model: list[int]  # Where the first ones are among the model's channels.
    positions: np.ndarray  # (channels, 3), in any unit, and NaN where unknown.

    @classmethod
    def of(cls, raw: mne.io.BaseRaw, model: Model) -> "Electrodes":
        """Positions are the recording's, unless the 10-05 system places more of it."""
        known = _model_labels(model, raw)
        sites = {label: model.channels[index] for index, label in known.items()}
        for label, kind in zip(raw.ch_names, raw.get_channel_types(), strict=True):
            if kind == "eeg" and not _is_bipolar(site := _site(label)):
                sites.setdefault(label, site)
        own = {channel["ch_name"]: channel["loc"][:3] for channel in raw.info["chs"]}
        own = {label: xyz for label, xyz in own.items() if np.linalg.norm(xyz) > 0}
        usual = {label: _standard().get(site) for label, site in sites.items()}
        placed = max(
            {k: own[k] for k in sites if k in own and not _is_bipolar(sites[k])},
            {label: xyz for label, xyz in usual.items() if xyz is not None},
            key=len,
        )
        labels = [*dict.fromkeys([*known.values(), *placed])]
        positions = np.array([placed.get(label, _NOWHERE) for label in labels])
        return cls(labels, [sites[label] for label in labels], [*known], positions)

    @property
    def referential(self) -> np.ndarray:
        return np.array([not _is_bipolar(site) for site in self.sites])


def _model_labels(model: Model, raw: mne.io.BaseRaw) -> dict[int, str]:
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


def _site(label: str) -> str:
    """Against an ear, a scalp electrode still counts as referential."""
    ears, (site, _, reference) = ("A1", "A2"), canonical(label).partition("-")
    return site if reference in ears and site not in ears else canonical(label)


def _is_bipolar(site: str) -> bool:
    return "-" in site and all(end in _standard() for end in site.split("-"))


@cache
def _standard() -> dict[str, np.ndarray]:
    montage = mne.channels.make_standard_montage("colin27_1005")
    return {canonical(k): xyz for k, xyz in montage.get_positions()["ch_pos"].items()}
