"""Pretrain the patch network on four cohorts, and its controls. Each run resumes."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import bfm2
from bfm2.data.channels import PAPER_CHANNELS, canonical
from bfm2.data.recordings import Recording
from bfm2.tasks import LOCKED_SUBJECTS, TASKS, montages
from bfm2.tasks.loading import without_copies

STEPS = 20_000
#: Each cohort's label in the model, its task and its electrodes.
COHORTS = {
    "mat": ("mat", PAPER_CHANNELS),
    "mumtaz": ("mumtaz", PAPER_CHANNELS),
    "sam-40": ("sam-40", montages.SAM_40),
    "physionet-mi": ("mi-left-right", montages.PHYSIONET_MI),
}
#: These stay out too, so that there are people whom the network has never seen.
UNSEEN = LOCKED_SUBJECTS | {f"physionet-mi-{number:03}" for number in range(41, 110)}


class Run(NamedTuple):
    without: str = ""
    seed: int = 0


RUNS = {
    "all": Run(),
    **{f"without-{name}": Run(name) for name in ("mat", "mumtaz", "sam-40")},
    **{f"seed-{seed}": Run(seed=seed) for seed in (1, 2)},
}


def cohort(name: str, folder: Path) -> bfm2.Windows:
    """Every electrode of whole recordings, artefacts and all, labelled by cohort."""
    task, electrodes = TASKS[COHORTS[name][0]], map(canonical, COHORTS[name][1])
    # SAM-40's other two conditions are no part of its task, but are EEG all the same.
    files = task.files.replace("|Arithmetic", "|Arithmetic|Stroop|Mirror_image")
    task = replace(task, files=files)
    recordings = [
        Recording(file, subject, name, read=task.read)
        for file in task.find(None)
        if file.exists() and (subject := task.subject_of(file)) not in UNSEEN
    ]
    windows = bfm2.prepare(
        recordings, folder / name, seconds=5, band=task.band, mains_hz=task.mains_hz,
        channels=[*dict.fromkeys([*PAPER_CHANNELS, *electrodes])],
    )  # fmt: skip
    return without_copies(windows)


def pretrained(name: str, folder: Path, device: str | None = None) -> bfm2.Model:
    without, seed = RUNS[name]
    cohorts = [cohort(one, folder / "windows") for one in COHORTS if one != without]
    return bfm2.pretrain(
        cohorts, folder / name, model="patch", steps=STEPS, validation=0,
        conditional=True, seed=seed, device=device,
    )  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", choices=RUNS, help="by default all of them")
    parser.add_argument("--out", type=Path, default="runs/base")
    parser.add_argument("--device", default="auto")
    asked = parser.parse_args()
    for run in asked.runs or RUNS:
        pretrained(run, asked.out, asked.device)
