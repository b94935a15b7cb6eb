"""Small recordings whose samples are known, in memory and on disk."""

import edfio
import mne
import numpy as np
from scipy.io import savemat

THREE = ("Fp1", "F7", "T3")


def noise(n_channels=3, seconds=20, sfreq=250, seed=0):
    """Return white noise of 10 µV, in µV."""
    shape = (n_channels, round(seconds * sfreq))
    return np.random.default_rng(seed).normal(0, 10, shape)


def signal(x, label, sfreq=250, unit="uV", scale=1):
    """Return an EDF signal whose stored integers do not depend on the unit."""
    limits = (-500 * scale, 500 * scale)
    return edfio.EdfSignal(
        x * scale, sfreq, label=label, physical_dimension=unit, physical_range=limits
    )


def write_edf(path, x=None, labels=THREE, sfreq=250, extra=(), seed=0, **header):
    x = noise(len(labels), sfreq=sfreq, seed=seed) if x is None else x
    signals = [signal(row, label, sfreq) for row, label in zip(x, labels, strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf([*extra, *signals], **header).write(path)
    return path


def patch(path, old, new):
    """Replace bytes of a file with as many others."""
    content = path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))
    return path


def make_raw(x=None, labels=THREE, sfreq=250, **options):
    x = noise(len(labels), sfreq=sfreq) if x is None else x
    info = mne.create_info(list(labels), sfreq, "eeg")
    return mne.io.RawArray(x * 1e-6, info, verbose="error", **options)


def make_epochs(x, labels=THREE, sfreq=250):
    info = mne.create_info(list(labels), sfreq, "eeg")
    return mne.EpochsArray(x * 1e-6, info, verbose="error")


def write_brainvision(path, x, labels=THREE, sfreq=250):
    """Write float32 samples in µV beside a header, and return the header's path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    x.T.astype("<f4").tofile(path.with_suffix(".eeg"))
    lines = [
        "Brain Vision Data Exchange Header File Version 1.0",
        "[Common Infos]",
        f"DataFile={path.stem}.eeg",
        f"MarkerFile={path.stem}.vmrk",
        "DataFormat=BINARY",
        "DataOrientation=MULTIPLEXED",
        f"NumberOfChannels={len(labels)}",
        f"DataPoints={x.shape[1]}",
        f"SamplingInterval={1e6 / sfreq:g}",
        "[Binary Infos]",
        "BinaryFormat=IEEE_FLOAT_32",
        "[Channel Infos]",
        *(f"Ch{i}={label},,1,uV" for i, label in enumerate(labels, 1)),
    ]
    path.write_text("\n".join(lines))
    path.with_suffix(".vmrk").write_text(
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\n"
    )
    return path


def relative_error(x, reference):
    return np.linalg.norm(np.asarray(x) - reference) / np.linalg.norm(reference)


def write_eeglab(path, x, labels=THREE, sfreq=250, cut=None):
    """Write (channels, samples) or (channels, samples, trials) in µV as one file."""
    events = [("cue", 1.0), ("cue", 9.0)] + ([(-99, cut + 0.5)] if cut else [])
    fields = {
        "data": x.astype("f4"),
        "srate": float(sfreq),
        "nbchan": len(labels),
        "pnts": x.shape[1],
        "trials": x[0, 0].size,
        "xmin": 0.0,
        "xmax": (x.shape[1] - 1) / sfreq,
        "chanlocs": np.rec.fromarrays([np.array(labels, object)], names="labels"),
        "event": np.array(events, [("type", object), ("latency", object)]),
    }
    savemat(path, {"EEG": fields}, appendmat=False)
    return path
