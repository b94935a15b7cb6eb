"""MoBI's tab-separated EEG and joint angles, sampled together at 100 Hz."""

import re
from itertools import pairwise
from pathlib import Path

import mne
import numpy as np

from bfm2.tasks import montages
from bfm2.tasks.readers.common import Spans, as_raw

JOINTS = tuple(
    source + joint + side for source in "GP" for side in "RL" for joint in "HKA"
)
# In seconds, after 2 min of standing: the training, validation and test stretches.
STRETCHES = (120, 720, 1020, 1320)


def read_mobi(file: Path) -> mne.io.BaseRaw:
    """Read ``eeg.txt``, whose channel names are in the impedance file."""
    impedances = file.with_name("impedances-before.txt").read_text("latin-1")
    names = re.findall(r"^#\s*\d+\s+(\S+)", impedances, re.MULTILINE)[:64]
    uv = np.loadtxt(file, skiprows=1, usecols=range(1, 65)).T
    return as_raw(uv, [montages.MOBI_MOVED.get(name, name) for name in names], 100)


def mobi_spans(file: Path) -> Spans:
    """Start 2 s every 50 ms, with the angles at its last sample divided by 90°."""
    joints = file.with_name("joints.txt")
    angles = np.loadtxt(joints, skiprows=2, usecols=range(1, 13)) / 90
    # No window crosses from one stretch into the next, so no sample is in two parts.
    return [
        (first / 100, 2, tuple(angles[first + 199].tolist()))
        for start, end in pairwise(STRETCHES)
        for first in range(100 * start, min(100 * end, len(angles)) - 199, 5)
    ]
