"""A chapter's data and trained models, made on first use and then found on disk."""

import os
import re
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import mne
import pandas as pd
import pooch
import torch
from filelock import FileLock
from IPython import get_ipython
from IPython.display import Markdown, display

import bfm2
from bfm2.book import plots
from bfm2.book.profiles import Profile, get_profile
from bfm2.data.hashing import digest, digest_files
from bfm2.evaluation.splits import Split
from bfm2.hardware import describe, pick_device
from bfm2.training.run_folder import software

PARAMETERS = ("profile", "device", "steps", "batch_size")
PRETRAINING_WINDOWS = 36_895


def start(
    profile: str, device: str, steps: int | None, batch_size: int | None
) -> "Run":
    """Check a chapter's parameters, set the figures' style, and say what runs where."""
    shell = get_ipython()
    # Papermill only warns about a name that the notebook does not declare.
    for cell in shell.user_ns["In"] if shell else ():
        names = (
            re.findall(r"^(\S+) =", cell, re.M)
            if cell.startswith("# Parameters")
            else ()
        )
        if unknown := [name for name in names if name not in PARAMETERS]:
            raise ValueError(f"Unknown parameters {unknown}; use {list(PARAMETERS)}.")
    chosen = pick_device(device)
    given: dict[str, Any] = {"batch_size": batch_size}
    given |= dict.fromkeys(
        ["steps", "shaped_steps", "rival_steps", "ablation_steps"], steps
    )
    changes = {name: value for name, value in given.items() if value is not None}
    run = Run(replace(get_profile(profile, chosen), **changes), chosen, bool(changes))
    mne.set_log_level("WARNING")
    plots.use_style()
    versions = software()
    changed = f", with {changes}" if changes else ""
    display(
        Markdown(
            f"> Profile `{profile}`{changed}: {run.profile.data}. "
            f"Run on {describe(chosen)}, torch {versions['torch']}, "
            f"bfm2 {versions['commit'] or versions['bfm2']}."
        )
    )
    return run


class Run:
    """Everything heavy that more than one chapter needs."""

    def __init__(self, profile: Profile, device: torch.device, changed: bool) -> None:
        self.profile, self.device, self.changed = profile, device, changed
        self.simulated = profile.name == "demo"
        root = os.environ.get("BFM2_RUNS") or pooch.os_cache("bfm2") / "runs"
        self.root = Path(root).expanduser() / profile.name
        # Results lie under a digest of the code that made them, and so cannot be stale.
        package = Path(bfm2.__file__).parent
        code = [
            p for p in package.rglob("*.py") if p.parent.name not in ("book", "study")
        ]
        self.results = self.root / digest_files(sorted(code))[:10]

    def folder(self, name: str, *settings: Any) -> Path:
        """Where the result that depends on these settings and inputs belongs."""
        return self.results / f"{name}-{digest(self.device.type, *settings)[:10]}"

    def expect(self, value: float, demo: float, within: float) -> None:
        """Check a number that varies a little between processors, for nbval."""
        pinned = self.simulated and not self.changed and self.device.type == "cpu"
        if pinned and not abs(value - demo) <= within:
            raise AssertionError(f"The demo gave {value:.4g}, not {demo} ± {within}.")

    def records(self, name: str) -> Path:
        """A folder of ``book/results``, in the checkout that the chapter runs from."""
        places = [Path.cwd(), *Path.cwd().parents, Path(bfm2.__file__).parents[1]]
        for place in places:
            if (folder := place / "book" / "results" / name).is_dir():
                return folder
        raise FileNotFoundError(f"Run this in a checkout that has book/results/{name}.")

    @cached_property
    def cohort(self) -> Path:
        """The simulated cohort's manifest."""
        folder = self.results / "cohort"
        with FileLock(f"{folder}.lock"):
            if not (folder / "manifest.csv").exists():
                shutil.rmtree(folder, ignore_errors=True)
                bfm2.simulate_cohort(folder, n_subjects=12, seconds=30)
        return folder / "manifest.csv"

    def split(self, task: str, seconds: float | None = None) -> Split:
        """A task's published split, or the simulated cohort's grouped one."""
        if not self.simulated:
            return bfm2.tasks.load(task, self.root / task).published_split()
        seconds = seconds or self.profile.seconds
        out = self.root / f"cohort-{seconds}s"
        windows = bfm2.prepare(self.cohort, out, seconds=seconds, mains_hz=50)
        return bfm2.grouped_split(windows)

    def corpus(self, seconds: int | None = None) -> tuple[bfm2.Windows, bfm2.Windows]:
        """Clean training and validation windows for pretraining."""
        seconds = seconds or self.profile.seconds
        if self.simulated:
            train, validation, _ = self.split("simulated", seconds)
            return train.select(train.table["clean"]), validation.select(
                validation.table["clean"]
            )
        tueg = self.profile.name == "paper"
        return bfm2.tasks.pretraining_corpus(
            "tueg" if tueg else "open",
            self.root / f"corpus-{seconds}s",
            seconds=seconds,
            max_windows=PRETRAINING_WINDOWS if tueg else None,
            n_jobs=-1 if tueg else 1,
        )

    def pretrained(
        self, family: str = "splitunet", seconds: int | None = None, **options: Any
    ) -> tuple[bfm2.Model, Path]:
        """``bfm2.pretrain`` at this profile's size: the model, and its run's folder."""
        profile, (train, validation) = self.profile, self.corpus(seconds)
        defaults = {"steps": profile.steps, "batch_size": profile.batch_size}
        if family == "shaped":
            defaults["steps"] = profile.shaped_steps
        elif family != "splitunet":
            defaults = {"steps": profile.rival_steps}
        options = {"model": family + profile.size, **defaults, **options}
        out = self.folder(family, options, train.identity, validation.identity)
        with FileLock(f"{out}.lock"):  # Another chapter may be training it.
            model = bfm2.pretrain(
                train, out, validation=validation, device=self.device, **options
            )
        return model, out

    def generator(self) -> tuple[bfm2.Model, Path]:
        """The model of the default recipe, which makes the book's synthetic EEG."""
        return self.pretrained("shaped")

    def with_and_without_pretraining(self, model: bfm2.Model) -> pd.DataFrame:
        """Test scores on the first task, after the model's own fine-tuning."""
        train, validation, test = self.split(self.profile.tasks[0])
        blank = bfm2.untrained(model.card.preset, model.card.preprocessing)
        epochs, scores = self.profile.rival_epochs, {}
        for name, start in {"Pretrained": model, "Untrained": blank}.items():
            out = self.folder(
                "tuned", epochs, start.identity, train.identity, validation.identity
            )
            tuned = bfm2.finetune(
                start, train, validation, out, epochs=epochs, device=self.device
            )
            scores[name] = bfm2.evaluate(tuned, test)
        return pd.DataFrame(scores).T

    def recordings(self) -> pd.DataFrame:
        """Files of people in no pretraining or test set: (file, subject, label)."""
        if self.simulated:
            _, *unseen = self.split("simulated")
            people = pd.concat(part.table for part in unseen)["subject"]
            files = pd.read_csv(self.cohort).loc[
                lambda rows: rows["subject"].isin(people)
            ]
            return files.assign(
                file=[self.cohort.parent / name for name in files["file"]]
            )
        task = bfm2.tasks.TASKS["mumtaz"]
        people = ["H3", "H4", "H29", "H30", "MDD3", "MDD30", "MDD31", "MDD32"]
        rows = [
            (file, subject, "closed" if file.stem.endswith("EC") else "open")
            for file in task.find(None)
            if (subject := task.subject_of(file)).removeprefix("mumtaz-") in people
        ]
        return pd.DataFrame(rows, columns=["file", "subject", "label"])
