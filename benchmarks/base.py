"""``bfm2-base`` beside CBraMod and ``bfm2-small``, and through each kind of input."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import count
from tempfile import TemporaryDirectory
from unittest.mock import patch

import mne
import numpy as np
import pandas as pd
import torch

import bfm2
from benchmarks.networks import braindecode_encoder
from benchmarks.timing import seconds, side_by_side
from bfm2._base import SFREQ, Json
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.montage import standard_sites
from bfm2.training import patch_matching

Call = Callable[[], object]
WINDOW, HOUR = 5, 720  # Seconds, and windows.
#: Channels, and seconds of EEG.
SIZES = [(19, 5), (19, 3600), (19, 36_000), (8, 600), (64, 600), (128, 600)]


def against_others(device: torch.device) -> list[Json]:
    embedding = partial(_embedding, "bfm2-base")
    cases = {
        "`embed` an hour: `bfm2-small`": (embedding, partial(_embedding, "bfm2-small")),
        "`pretrain` on 160 windows: `splitunet-small`": (
            partial(_training, "patch", 10),
            partial(_training, "splitunet-small", 40),
        ),
    }
    if find_spec("braindecode"):
        cases["`embed` an hour: braindecode's CBraMod"] = embedding, partial(_cbramod)
    timed = {case: side_by_side(*pair, 3, 1) for case, pair in cases.items()}
    shown = "ours_s", "baseline_s", "ratio"  # The setup's peak hides the memory.
    return [{"case": c} | {key: row[key] for key in shown} for c, row in timed.items()]


def by_input(device: torch.device) -> list[Json]:
    """Seconds for one call of ``embed``."""
    mne.set_log_level("ERROR")
    model, rows = bfm2.load("bfm2-base", device), []
    bfm2.embed(model, _windows(1))
    for channels, length in SIZES:
        names = [*dict.fromkeys([*PAPER_CHANNELS, *standard_sites()])][:channels]
        noise = np.random.default_rng(0).normal(0, 1e-5, (channels, 256 * length))
        raw = mne.io.RawArray(noise, mne.create_info(names, 256, "eeg"))
        with TemporaryDirectory() as folder:
            raw.export(path := f"{folder}/noise.edf")
            sources = {
                "EDF file": path,
                "`Raw`": raw,
                "`Epochs`": mne.make_fixed_length_epochs(raw, WINDOW, preload=True),
                "`Windows`": bfm2.prepare(
                    raw, f"{folder}/windows", seconds=WINDOW, channels=names
                ),
            }
            embed = partial(bfm2.embed, model, channels=names)
            times = {kind: seconds(partial(embed, x)) for kind, x in sources.items()}
        rows.append({"case": f"{length:,} s of {channels} channels", **times})
    return rows


def _windows(n: int) -> bfm2.Windows:
    shape = n, len(PAPER_CHANNELS), WINDOW * SFREQ
    x = 0.1 * np.random.default_rng(0).standard_normal(shape, np.float32)
    about = {"file": "", "onset": WINDOW * np.arange(n), "clean": True}
    table = pd.DataFrame(about | dict.fromkeys(["subject", "recording", "label"]))
    return bfm2.Windows(x, bfm2.Preprocessing(seconds=WINDOW), table, table[:0], "")


def _embedding(name: str) -> Call:
    return partial(bfm2.embed, bfm2.load(name, "cpu"), _windows(HOUR))


def _cbramod() -> Call:
    """The encoder alone, in batches of 32."""
    x = torch.tensor(_windows(HOUR).data)
    network = braindecode_encoder("cbramod", (32, *x.shape[1:]))[0].eval()  # type: ignore[arg-type]
    return torch.no_grad()(lambda: [network(part).mean((1, 2)) for part in x.split(32)])


def _training(preset: str, steps: int) -> Call:
    windows, scratch, runs = _windows(160), TemporaryDirectory(), count()
    options: Json = {"model": preset, "steps": steps, "device": "cpu"}

    # Whole windows and all channels, so that both sides see as much EEG.
    @patch.multiple(patch_matching, LENGTHS=[1], ELECTRODES=[])
    def train() -> None:
        bfm2.pretrain(windows, f"{scratch.name}/{next(runs)}", **options)

    return train
