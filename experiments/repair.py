"""``inpaint`` beside MNE's spline, on one recording of each of some unlocked people."""

import re

import mne
import numpy as np
import pandas as pd

import bfm2
from bfm2._base import Json
from bfm2._base.devices import CPU
from bfm2.data.channels import PAPER_CHANNELS, canonical
from bfm2.tasks import LOCKED_SUBJECTS, TASKS
from book.scaffolding.results import write_table

HIDDEN = 8  # Channels, one at a time.
MI = r"S0(4[1-9]|[5-7]\d|80)R04"
#: The task, a pattern for its files, and the channels, if not all of them.
COHORTS = {
    "PhysioNet-MI 41–80, 64 channels": ("mi-left-right", MI, None),
    "SAM-40 13–32, 32 channels": ("sam-40", r"Relax_sub_(1[3-9]|[23]\d)_trial1", None),
    "PhysioNet-MI 41–80, 19 channels": ("mi-left-right", MI, PAPER_CHANNELS),
    "ADHD, 19 channels": ("adhd", "", None),
}


def errors(raw: mne.io.BaseRaw, models: dict[str, bfm2.Model], seed: int) -> Json:
    raw.crop(0, min(60, raw.times[-1])).load_data().filter(0.5, 40)
    raw.set_montage("colin27_1005", match_case=False)
    rows = []
    for name in np.random.default_rng(seed).choice(raw.ch_names, HIDDEN, False):
        truth, given = raw.get_data(name), raw.copy()
        given[name, :], given.info["bads"] = 0, [str(name)]
        filled = {title: bfm2.inpaint(model, given) for title, model in models.items()}
        filled["Spline"] = given.interpolate_bads()
        gaps = {title: one.get_data(name) - truth for title, one in filled.items()}
        rows.append({k: np.linalg.norm(gaps[k]) / np.linalg.norm(truth) for k in gaps})
    return pd.DataFrame(rows).mean().to_dict()


def measure(title: str, models: dict[str, bfm2.Model]) -> Json:
    name, pattern, channels = COHORTS[title]
    task, people = TASKS[name], list[Json]()
    for file in task.find(None):
        if (
            re.match(pattern, file.name)
            and task.subject_of(file) not in LOCKED_SUBJECTS
        ):
            raw = (task.read or mne.io.read_raw)(file)
            raw.rename_channels(canonical).pick([*(channels or raw.ch_names)])
            people.append(errors(raw, models, len(people)))
    table = pd.DataFrame(people)
    wins = (table[[*models]].max(axis=1) < table["Spline"]).sum()
    case = f"{title}: both beat it in {wins} of {len(table)} people"
    return {"case": case, **table.mean().to_dict()}


if __name__ == "__main__":
    mne.set_log_level("error")
    shipped = {
        f"`{name}`": bfm2.load(name, CPU) for name in ("bfm2-small", "bfm2-base")
    }
    write_table("repair", CPU, [measure(title, shipped) for title in COHORTS], digits=2)
