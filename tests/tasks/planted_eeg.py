"""Signals whose frequency gives their class and whose amplitude gives their channel."""

import hashlib
import zlib
from itertools import count

import edfio
import numpy as np

# fmt: off
REF19 = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2",
         "F7", "F8", "T3", "T4", "T5", "T6", "Fz", "Cz", "Pz"]
# fmt: on
TEMPLE_LABELS = [f"EEG {name.upper()}-REF" for name in REF19]
_SAME = {"T7": "T3", "T8": "T4", "P7": "T5", "P8": "T6", "M1": "A1", "M2": "A2"}


def amplitude(label):
    """Microvolts for an electrode, or the difference for a pair."""
    names = label.upper().removeprefix("EEG ").rstrip(".").split("-")
    names = [_SAME.get(name, name) for name in names if name not in ("REF", "LE")]
    first, *second = (10 + zlib.crc32(name.encode()) % 600 / 10 for name in names)
    return first - sum(second)


def frequency(label):
    return 8 + 2 * label


_serial = count()


def plant(labels, rate, seconds, spans):
    """Microvolts: each span's sine, 33 Hz elsewhere, and noise that no file shares."""
    times = np.arange(round(rate * seconds)) / rate
    hertz = np.full(len(times), 33)
    for onset, duration, label in spans:
        hertz[(onset <= times) & (times < onset + duration)] = frequency(label)
    wave = np.sin(2 * np.pi * hertz * times)
    wave += np.random.default_rng(next(_serial)).normal(0, 0.01, len(times))
    return np.outer([amplitude(label) for label in labels], wave)


def write_edf(file, labels, rate, seconds, spans, **header):
    uv = plant(labels, rate, seconds, spans)
    signals = [
        edfio.EdfSignal(
            row, rate, label=label, physical_dimension="uV", physical_range=(-200, 200)
        )
        for label, row in zip(labels, uv, strict=True)
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(signals, **header).write(file)
    return file


def assert_planted(windows, labels, average=False):
    """Fail on a wrong label, onset, channel, sign, rate or unit."""
    gains = np.array([amplitude(name) for name in windows.channels])
    gains = (gains - average * gains.mean()) / 100
    assert len(windows) == len(labels) > 0
    for window, label in zip(np.asarray(windows.data), labels, strict=True):
        times = np.arange(window.shape[1]) / 200
        found = 2 * (window * np.exp(-2j * np.pi * frequency(label) * times)).mean(1)
        strongest = np.abs(gains).argmax()
        phase = found[strongest] / abs(found[strongest]) * np.sign(gains[strongest])
        np.testing.assert_allclose((found / phase).real, gains, rtol=0.015, atol=0.002)


def write_registry(file, task, files, base_url):
    """Pin some files, as the real registry pins the publishers'."""
    header = "" if file.exists() else "task\tfile\tchecksum\turl\n"
    with file.open("a") as registry:
        registry.write(header)
        for path in files:
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            url = f"{base_url}/{path.name}"
            registry.write(f"{task}\t{path.name}\tsha256:{digest}\t{url}\n")
