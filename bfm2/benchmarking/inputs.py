"""Which electrodes of a source an estimator reads."""

import re
from contextlib import suppress
from pathlib import Path

import mne
import numpy as np

from bfm2.data.channels import PAPER_CHANNELS, find_channels
from bfm2.data.convert import EEG
from bfm2.data.filesets import EPOCHS_SUFFIXES
from bfm2.data.formats import open_signals
from bfm2.data.labels import canonical, is_pair
from bfm2.data.montage import arrange, standard_sites

_NUMBERED = r"(EEG|CH|[A-Z])?[ _]?\d+"  # As E17, B32 and EEG 001 are.


def scalp_channels(source: EEG) -> tuple[str, ...]:
    """The scalp electrodes of a source, without those that are marked bad."""
    source = source[0] if isinstance(source, list) and source else source
    placed = []
    if isinstance(source, mne.io.BaseRaw | mne.BaseEpochs):
        eeg = [source.info["chs"][i] for i in mne.pick_types(source.info, eeg=True)]
        labels = [channel["ch_name"] for channel in eeg]
        placed = [c["ch_name"] for c in eeg if np.nan_to_num(c["loc"][:3]).any()]
    elif isinstance(source, str | Path) and Path(source).expanduser().is_file():
        signals = open_signals(Path(source).expanduser())
        labels = [name for name in signals.labels if name not in signals.bad_labels]
    else:  # Converting it will say what is wrong.
        return PAPER_CHANNELS
    sites = {*standard_sites()}
    names = {*map(canonical, placed)}
    for site in sites:
        with suppress(ValueError):
            find_channels([site], labels, lambda first, second: True)
            names.add(site)
    # Files call every signal EEG, so names decide: sites, or pairs, or a cap's numbers.
    every = {*map(canonical, filter(None, labels))}
    pairs = {name for name in every if is_pair(name) and {*name.split("-")} <= sites}
    numbered = {name for name in every if re.fullmatch(_NUMBERED, name)}
    names -= {"A1", "A2"}
    if 2 * len(names) < len(pairs):
        names = pairs
    if 2 * len(names) < len(numbered):
        names |= numbered
    return arrange(sorted(names or every), PAPER_CHANNELS)[1] or PAPER_CHANNELS


def opened(source: EEG) -> EEG:
    """A file of epochs as ``Epochs``, with their metadata. Any other source stays."""
    if isinstance(source, str | Path) and str(source).endswith(EPOCHS_SUFFIXES):
        return mne.read_epochs(source, verbose="error")
    return source
