"""Ship ``bfm2-base``, and measure it on unlocked people whom it has never seen."""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

import bfm2
from bfm2._base import SFREQ, Json
from bfm2._base.devices import pick_device
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.recordings import Recording
from bfm2.evaluation.metrics import balancing_weights
from bfm2.tasks import LOCKED_SUBJECTS, TASKS
from book.scaffolding.results import write_table
from experiments.base_runs import cohort, pretrained
from experiments.ship import ship

MI = TASKS["mi-left-right"]


def unlocked(task: bfm2.tasks.Task, out: Path) -> bfm2.Windows:
    windows = bfm2.tasks.load(task, out, partial=True).windows
    return windows[~windows.table["subject"].isin(LOCKED_SUBJECTS)]


def scores(out: Path, device: torch.device) -> list[Json]:
    model = bfm2.load("bfm2-base", device)
    estimators = {
        "Band power": bfm2.Classifier("band-power"),
        "Riemannian": bfm2.Classifier("riemann"),
        "Plain": bfm2.Classifier("plain"),
        "Waveform": bfm2.Classifier("waveform"),
        '`Classifier("bfm2-small")`': bfm2.Classifier("bfm2-small"),
        '`Classifier("bfm2-base")`': bfm2.Classifier(model),
        "Its network alone": bfm2.Classifier(model, plain=False),
    }
    blank = bfm2.untrained("patch").to(device)
    estimators["With an untrained network"] = bfm2.Classifier(blank)
    estimators["That network alone"] = bfm2.Classifier(blank, plain=False)
    adhd = unlocked(TASKS["adhd"], out / "adhd")
    found = bfm2.benchmark(estimators, adhd, out / "adhd-scores", folds=5)
    table = pd.DataFrame({"ADHD": found.table()["score"]}, [*estimators])

    rhythms = unlocked(replace(MI, band=(8, 30)), out / "mi-rhythms")
    x = rhythms.data[:, :, SFREQ // 2 :]
    later = replace(rhythms.preprocessing, seconds=3.5)
    both = {
        "MI": unlocked(MI, out / "mi"),
        "MI, 8–30 Hz": replace(rhythms, data=x, preprocessing=later),
    }
    for title, trials in both.items():
        seen = trials.table["subject"].isin(model.card.subjects)
        train, test = trials[seen], trials[~seen]
        weights = balancing_weights(test.table["label"].to_numpy(int))
        table[title] = [
            one.fit(train).score(test, sample_weight=weights)
            for one in estimators.values()
        ]
    return (100 * table).rename_axis("case").reset_index().to_dict("records")


def samples(out: Path, device: torch.device) -> list[Json]:
    """Against PhysioNet-MI's people 41 to 80, artefacts and all."""
    model, name = bfm2.load("bfm2-base", device), "physionet-mi"
    settings: Json = {"seconds": 5, "band": MI.band, "mains_hz": MI.mains_hz}
    files = [file for file in MI.find(None) if 40 < int(file.name[1:4]) <= 80]
    unseen = [Recording(file, MI.subject_of(file)) for file in files]
    held_out = bfm2.prepare(unseen, out / "mi-unseen", **settings)
    seen = cohort(name, out / "windows")
    x = seen.data[:, : len(PAPER_CHANNELS)]
    seen = replace(seen, data=x, preprocessing=held_out.preprocessing)
    generated = {"bfm2-base": bfm2.sample(model, 256, label=name)}
    every = (replace(w, table=w.table.assign(clean=True)) for w in (seen, held_out))
    table = bfm2.audit(generated, *every, device=device).drop(columns="windows")
    return table.rename_axis("case").reset_index().to_dict("records")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", choices=["ship", "scores", "samples"])
    parser.add_argument("--out", type=Path, default="runs/base")
    parser.add_argument("--device", default="auto")
    asked = parser.parse_args()
    steps = asked.steps or ["ship", "scores", "samples"]
    where = pick_device(asked.device)
    if "ship" in steps:
        ship(pretrained("all", asked.out, asked.device), "bfm2-base")
    if "scores" in steps:
        write_table("base-scores", where, scores(asked.out, where), digits=1)
    if "samples" in steps:
        write_table("base-samples", where, samples(asked.out, where), digits=3)
