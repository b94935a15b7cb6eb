"""The default classifier on EEG that was processed otherwise than its training EEG.

It takes six epochs from the first minute of each recording of MAT, and of Mumtaz with
closed eyes, without the locked subjects. ``bfm2-small`` was pretrained on most of these
people, without labels.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import mne
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import balanced_accuracy_score
from torch import Tensor

import bfm2
from bfm2._base import Json
from bfm2._base.devices import pick_device
from bfm2._base.hashing import digest_files
from bfm2.data.channels import PAPER_CHANNELS, canonical
from bfm2.data.convert import to_array
from book.scaffolding.results import write_table

FOLDS, REPEATS = 5, 3
AS_THEY_ARE = "As they are"
#: What is done to each recording, and the length of its epochs in seconds.
CHANGES: dict[str, tuple[Callable[[mne.io.BaseRaw], Any], float]] = {
    AS_THEY_ARE: (lambda raw: raw, 5),
    "`filter(1, 30)`": (lambda raw: raw.filter(1, 30), 5),
    "`resample(64)`": (lambda raw: raw.resample(64), 5),
    "`set_eeg_reference()`": (lambda raw: raw.set_eeg_reference(), 5),
    "A gain of 4": (lambda raw: raw.apply_function(lambda x: 4 * x), 5),
    "Epochs of 0.8 s": (lambda raw: raw, 0.8),
}


def cohort(name: str, change: str) -> bfm2.Windows:
    """Epochs as windows, which keep nothing of what MNE's ``info`` says was done."""
    task, (process, seconds) = bfm2.tasks.TASKS[name], CHANGES[change]
    files = [file for file in task.find(None) if file.exists()]
    locked = bfm2.tasks.LOCKED_SUBJECTS
    files = [
        f for f in files if task.subject_of(f) not in locked and "EO" not in f.name
    ]
    settings, data, rows = bfm2.Preprocessing(seconds=seconds), [], list[Json]()
    for recording, file in {digest_files([file]): file for file in files}.items():
        raw = mne.io.read_raw(file).crop(0, 60, include_tmax=False)
        raw.pick(
            [label for label in raw.ch_names if canonical(label) in PAPER_CHANNELS]
        )
        events = mne.make_fixed_length_events(
            raw := process(raw.load_data()), duration=10
        )
        epochs = mne.Epochs(raw, events, None, 0, seconds, None, preload=True)
        data.append(to_array(epochs, settings)[:, :, : settings.n_times])
        row = {"file": file.name, "subject": task.subject_of(file), "clean": True}
        row |= {
            "recording": recording,
            "label": "MDD" in file.name or "_2" in file.name,
        }
        rows += [row | {"onset": 10 * i} for i in range(len(epochs))]
    table = pd.DataFrame(rows)
    return bfm2.Windows(np.concatenate(data), settings, table, pd.DataFrame(), change)


def remembering(model: bfm2.Model) -> bfm2.Model:
    """The same model, which reads a window only once however many folds hold it."""
    pooled, known = model.pooled, dict[int, Tensor]()

    def once(x: Tensor, pooling: str, channels: Sequence[str] | None = None) -> Tensor:
        keys = [hash(window.tobytes()) for window in x.cpu().numpy()]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            for row, features in zip(
                new, pooled(x[new], pooling, channels), strict=True
            ):
                known[keys[row]] = features
        return torch.stack([known[key] for key in keys])

    model.pooled = once  # type: ignore[method-assign]
    return model


def measure(name: str, model: bfm2.Model) -> list[Json]:
    windows = {change: cohort(name, change) for change in CHANGES}
    tested = [
        {*test.table["subject"]}
        for seed in range(REPEATS)
        for _, test in bfm2.grouped_folds(windows[AS_THEY_ARE], FOLDS, seed)
    ]

    def part(change: str, people: set[str], inside: bool) -> bfm2.Windows:
        return windows[change][windows[change].table["subject"].isin(people) == inside]

    @cache
    def fitted(change: str, invariant: bool | None) -> list[bfm2.Classifier]:
        return [
            bfm2.Classifier(model, invariant=invariant).fit(part(change, people, False))
            for people in tested
        ]

    def scored(train: str, test: str, invariant: bool | None = None) -> list[Any]:
        """Balanced accuracy in percent, and the median confidence."""
        parts = [part(test, people, True) for people in tested]
        pairs = zip(fitted(train, invariant), parts, strict=True)
        try:
            said = np.vstack([one.predict_proba(own) for one, own in pairs])
        except ValueError as refusal:
            print(f"{name}, {test}: {refusal}")
            return [None, None]
        truth = np.concatenate([own.table["label"] for own in parts])
        score = balanced_accuracy_score(truth, said.argmax(1))
        return [100 * score, 100 * float(np.median(said.max(1)))]

    title, rows = bfm2.tasks.TASKS[name].title, []
    columns = ["case", "Balanced accuracy", "Median confidence", "Fitted on such EEG"]
    rows.append(
        [f"{title}: `invariant=False`", *scored(AS_THEY_ARE, AS_THEY_ARE, False), None]
    )
    for change in CHANGES:
        refitted = None if change == AS_THEY_ARE else scored(change, change)[0]
        rows.append([f"{title}: {change}", *scored(AS_THEY_ARE, change), refitted])
        print(rows[-1], flush=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", default="bfm2-small")
    asked = parser.parse_args()
    device = pick_device(asked.device)
    mne.set_log_level("error")
    network = remembering(bfm2.load(asked.model, device))
    table = [row for name in ("mat", "mumtaz") for row in measure(name, network)]
    write_table("invariance", device, table, digits=1)
