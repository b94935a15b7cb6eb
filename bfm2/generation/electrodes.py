"""The channels of a recording that a repair can use, and where they lie."""

from dataclasses import dataclass

import mne
import numpy as np

from bfm2.checkpoint.model import Model
from bfm2.data.channels import find_channels
from bfm2.data.labels import canonical, is_pair, sites, sockets
from bfm2.data.montage import standard_sites

_NOWHERE, _EARS = np.full(3, np.nan), {"A1", "A2"}


@dataclass(frozen=True)
class Electrodes:
    """First the channels that the model knows, then any other EEG with a position."""

    labels: list[str]  # As the recording spells them.
    sites: list[str]  # As bfm2 does.
    in_model: list[int]  # Where the first ones are among the model's channels.
    positions: np.ndarray  # (channels, 3), in any unit, and NaN where unknown.

    @classmethod
    def of(cls, raw: mne.io.BaseRaw, model: Model) -> "Electrodes":
        known = _model_labels(model, raw.ch_names)
        names = {label: model.channels[index] for index, label in known.items()}
        kinds, measured = raw.get_channel_types(), sites(raw.ch_names)
        for label, kind, ends in zip(raw.ch_names, kinds, measured, strict=True):
            if kind == "eeg" and not is_pair(ends[0]) and {*ends} != _EARS:
                names.setdefault(label, ends[0])
        positions = _positions(names, raw.info)
        labels = [*dict.fromkeys([*known.values(), *positions])]
        xyz = np.array([positions.get(label, _NOWHERE) for label in labels])
        return cls(labels, [names[label] for label in labels], [*known], xyz)

    @property
    def referential(self) -> np.ndarray:
        return np.array([not is_pair(site) for site in self.sites])


def _model_labels(model: Model, labels: list[str]) -> dict[int, str]:
    """The recording's label for each of the model's channels that it has."""
    # A socket named C3 is the model's C3 only if the model's are sockets too.
    numbered = {canonical(label): label for label in sockets(labels)}
    found: dict[int, str] = {}
    for index, name in enumerate(model.channels):
        if name in numbered:
            found |= {index: numbered[name]} if sockets(model.channels) else {}
            continue
        try:
            ((plus, minus),) = find_channels([name], labels)
        except ValueError:
            if name in map(canonical, labels):  # Not missing, but ambiguous.
                raise
            continue
        if plus is not None and minus is None:
            found[index] = labels[plus]
    return found


def _positions(names: dict[str, str], info: mne.Info) -> dict[str, np.ndarray]:
    """The recording's own, unless the 10-05 system places more of these labels."""
    numbered, own, usual = sockets(info.ch_names), {}, {}
    for label, site in names.items():
        xyz = info["chs"][info.ch_names.index(label)]["loc"][:3]
        if np.linalg.norm(xyz) > 0 and not is_pair(site):
            own[label] = xyz
        if site in standard_sites() and label not in numbered:
            usual[label] = standard_sites()[site]
    return max(own, usual, key=len)
