"""A chapter's data and trained models, made on first use and then found on disk."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import mne
import pandas as pd
import pooch
import torch
from IPython import get_ipython
from IPython.display import Markdown, display

import bfm2
from bfm2._base import Json
from bfm2._base.derived import code_digest
from bfm2._base.devices import describe, pick_device
from bfm2._base.files import locked
from bfm2._base.hashing import digest
from bfm2._base.versions import software
from bfm2.evaluation.splits import Split
from book.scaffolding import plots
from book.scaffolding.profiles import Profile, get_profile

PARAMETERS = ("profile", "device", "steps", "batch_size")
PRETRAINING_WINDOWS = 36_895
COHORT = {"n_subjects": 12, "seconds": 30}


def start(
    profile: str, device: str, steps: int | None, batch_size: int | None
) -> "Chapter":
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
    sizes = replace(get_profile(profile, chosen), **changes)
    mne.set_log_level("WARNING")
    plots.use_style()
    versions = software()
    changed = f", with {changes}" if changes else ""
    display(
        Markdown(
            f"> Profile `{profile}`{changed}: {sizes.data}. "
            f"Run on {describe(chosen)}, torch {versions['torch']}, "
            f"bfm2 {versions['commit'] or versions['bfm2']}."
        )
    )
    return Chapter(sizes, chosen, bool(changes))


class Chapter:
    """Everything heavy that more than one chapter needs."""

    def __init__(self, profile: Profile, device: torch.device, changed: bool) -> None:
        self.profile, self.device, self.changed = profile, device, changed
        self.simulated = profile.name == "demo"
        root = os.environ.get("BFM2_RUNS") or pooch.os_cache("bfm2") / "runs"
        self.root = Path(root).expanduser() / profile.name

    def folder(self, name: str, call: Callable[..., Any], *settings: object) -> Path:
        """Where ``call`` keeps its work: by its code, its settings and its inputs."""
        key = digest(code_digest(call.__module__), self.device.type, *settings)
        return self.root / f"{name}-{key[:10]}"

    def alone(self, name: str) -> AbstractContextManager[None]:
        """Wait for any other chapter that is making the same thing."""
        return locked(self.root / "locks" / name)

    @property
    def pinned(self) -> bool:
        """Whether this is the demo as it stands, whose results are known."""
        return self.simulated and not self.changed and self.device.type == "cpu"

    def expect(self, value: float, demo: float, within: float) -> None:
        """Check a number that varies a little between processors, for nbval."""
        if self.pinned and not abs(value - demo) <= within:
            raise AssertionError(f"The demo gave {value:.4g}, not {demo} ± {within}.")

    def claim(
        self,
        what: str,
        value: float,
        *,
        by: float,
        above: dict[str, float] | None = None,
        below: dict[str, float] | None = None,
    ) -> None:
        """Say whether a value beats its controls ``by`` a margin. The demo's must."""
        for sign, controls in [(1, above or {}), (-1, below or {})]:
            for control, theirs in controls.items():
                holds = sign * (value - theirs) >= by
                verdict = "Better" if holds else "NOT better"
                line = f"{what}: {value:.3f}, against {theirs:.3f} for {control}."
                print(f"{line} {verdict} by {by:g} or more.")
                if self.pinned and not holds:
                    raise AssertionError(line)

    @cached_property
    def cohort(self) -> Path:
        """The simulated cohort's manifest."""
        folder = self.folder("cohort", bfm2.simulate_cohort, COHORT)
        with self.alone(folder.name):
            if not (folder / "manifest.csv").exists():
                shutil.rmtree(folder, ignore_errors=True)
                bfm2.simulate_cohort(folder, **COHORT)
        return folder / "manifest.csv"

    def split(self, task: str) -> Split:
        """A task's published split, or half of the simulated cohort's grouped one."""
        if self.simulated:
            parts = self._simulated_split(self.profile.seconds)
            return Split(*(part[::2] for part in parts))
        with self.alone("downloads"):
            return bfm2.tasks.load(task, self.root / task).published_split()

    def _simulated_split(self, seconds: int) -> Split:
        out = self.root / f"cohort-{seconds}s"
        windows = bfm2.prepare(self.cohort, out, seconds=seconds, mains_hz=50)
        return bfm2.grouped_split(windows)

    def corpus(self, seconds: int | None = None) -> tuple[bfm2.Windows, bfm2.Windows]:
        """Clean training and validation windows for pretraining."""
        seconds = seconds or self.profile.seconds
        if self.simulated:
            train, validation, _ = self._simulated_split(seconds)
            return train[train.table["clean"]], validation[validation.table["clean"]]
        tueg = self.profile.name == "paper"
        with self.alone("downloads"):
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
        out = self.folder(
            family, bfm2.pretrain, options, train.identity, validation.identity
        )
        with self.alone(out.name):
            model = bfm2.pretrain(
                train, out, validation=validation, device=self.device, **options
            )
        return model, out

    def generator(self) -> tuple[bfm2.Model, Path]:
        """The model of the default recipe, which makes the book's synthetic EEG."""
        return self.pretrained("shaped")

    def with_and_without_pretraining(self, model: bfm2.Model) -> pd.DataFrame:
        """Mean test scores on the first task, after the model's own fine-tuning."""
        train, validation, test = self.split(self.profile.tasks[0])
        card, scores = model.card, {}
        for seed in range(self.profile.rival_seeds):
            blank = bfm2.untrained(card.preset, card.preprocessing, seed=seed)
            options: Json = {"epochs": self.profile.rival_epochs, "seed": seed}
            for name, start in {"Pretrained": model, "Untrained": blank}.items():
                inputs = start.identity, train.identity, validation.identity
                out = self.folder("tuned", bfm2.finetune, options, *inputs)
                tuned = bfm2.finetune(
                    start, train, validation, out, device=self.device, **options
                )
                scores[name, seed] = bfm2.evaluate(tuned, test)
        return pd.DataFrame(scores).T.groupby(level=0).mean()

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
        with self.alone("downloads"):
            paths = task.find(None)
        rows = [
            (file, subject, "closed" if file.stem.endswith("EC") else "open")
            for file in paths
            if (subject := task.subject_of(file)).removeprefix("mumtaz-") in people
        ]
        return pd.DataFrame(rows, columns=["file", "subject", "label"])
