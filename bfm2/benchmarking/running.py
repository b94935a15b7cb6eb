"""One resumable call, from a model and a task to a record."""

import io
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from filelock import FileLock
from sklearn.base import is_regressor
from tqdm import tqdm

from bfm2 import __version__
from bfm2.benchmarking.results import Results, read_benchmark
from bfm2.benchmarking.tallies import summarise
from bfm2.benchmarking.tracks import Design, Trial
from bfm2.data.hashing import digest
from bfm2.data.windows import Windows
from bfm2.estimators import Classifier, Estimator, Regressor
from bfm2.evaluation.splits import hold_out
from bfm2.files import FORMAT, to_json, write_whole
from bfm2.hardware import describe, pick_device
from bfm2.inference import embed, predict
from bfm2.model import Model, Target
from bfm2.tasks.benchmark import Benchmark
from bfm2.training.run_folder import software
from bfm2.training.supervised import encode_labels

FEATURE_ROWS = 512  # Windows between one save of the features and the next.


def benchmark(
    models: dict[str, Any],
    task: Benchmark | Windows,
    out: str | Path,
    *,
    tracks: Sequence[str] | None = None,
    folds: int = 6,
    repeats: int = 3,
    seeds: int = 5,
    every: int = 1,
) -> Results:
    """Score models on the same people, and return every result that ``out`` holds.

    Calling it again resumes, and other models or tracks are added to the folder. A
    model that has seen a test subject is refused before anything runs.

    Parameters
    ----------
    models
        By name. Each is a :class:`Classifier`, a :class:`Regressor`, or the ``model``
        for one with default settings. A frozen network reads each window once.
    task
        From :func:`bfm2.tasks.load`, or labelled windows with subject ids.
    out
        One folder for each task. It gets a small JSON record for each model and track,
        and ``work/``, which is only needed to resume.
    tracks
        By default ``"grouped"`` cross-validation, and the ``"published"`` split if
        there is one. The others are ``"labels"``, ``"permuted"``, ``"identity"``
        and ``"centred"``.
    folds, repeats
        Of the cross-validation.
    seeds
        Of fine-tuning on the published split. A frozen probe has no random part.
    every
        Use only one in this many of each file's windows.
    """
    if not isinstance(models, dict) or not isinstance(task, Benchmark | Windows):
        raise TypeError(
            "Expected benchmark({name: model}, task, out), with a task from "
            "bfm2.tasks.load or bfm2.prepare."
        )
    if min(repeats, seeds, every) < 1:
        raise ValueError("repeats, seeds and every must each be at least 1.")
    out, design = Path(out).expanduser(), Design(task, folds, repeats, seeds, every)
    public = task.task if isinstance(task, Benchmark) else None
    tracks = tracks or (["grouped", "published"] if public else ["grouped"])
    trials = [trial for track in tracks for trial in design.trials(track)]
    default = Regressor if public and public.targets else Classifier
    runners = {
        name: _Runner(
            m if isinstance(m, Estimator) else default(m), design, out / "work"
        )
        for name, m in models.items()
    }
    earlier = read_benchmark(out).records if any(out.glob("*.json")) else {}
    for (name, _), record in earlier.items():
        if record["windows"] != design.windows.identity:
            raise ValueError(f"{out} holds results on other windows; use a new folder.")
        if name in runners and record["settings"] != runners[name].settings:
            raise ValueError(f"{out} holds another model as {name!r}; use a new name.")
    for name, runner in runners.items():
        runner.check(name, trials)
    for name, runner in runners.items():
        by_track = defaultdict(list)
        for trial in trials:
            if runner.estimator.n_epochs or trial.track != "published" or not trial.run:
                by_track[trial.track].append(trial)
        for track, own in by_track.items():
            record = {"format": FORMAT, "model": name, "track": track}
            record |= runner.score(own, f"{name}, {track}")
            path = out / f"{track.split()[0]}-{digest(name, track)[:8]}.json"
            write_whole(path, to_json(record).encode() + b"\n")
    return read_benchmark(out)


class _Runner:
    """Takes one estimator through trials, and keeps each finished step in ``work``."""

    def __init__(self, estimator: Estimator, design: Design, work: Path) -> None:
        self.estimator, self.design, self.work = estimator, design, work
        self.model = estimator.open_model()
        given = estimator.get_params(deep=False)
        named = given["model"] if isinstance(given["model"], str) else None
        self.settings = json.loads(to_json(given | {"model": None})) | {
            "model": self.model.card.preset if self.model else named,
            "network": self.model and self.model.card.settings,
            "weights": self.model and self.model.identity,
        }

    def check(self, name: str, trials: list[Trial]) -> None:
        for trial in trials:
            if self.estimator.n_epochs and trial.track in ("identity", "centred"):
                raise ValueError(f"{name}: {trial.track} needs frozen features.")
            if self.model:
                try:
                    self.model.card.check_unseen(trial.test)
                except ValueError as error:
                    raise ValueError(f"{name}, {trial.track}: {error}") from None

    def score(self, trials: list[Trial], title: str) -> dict[str, Any]:
        estimator, design = self.estimator, self.design
        if trials[0].track == "identity":  # People are classes, whatever the task.
            estimator = Classifier(**estimator.get_params(deep=False))
            whole = estimator.target(trials[0].train)
        else:
            whole = estimator.target(design.windows)
        tested = []
        for trial in tqdm(trials, title, unit="fit", delay=2):
            target, test = estimator.target(trial.train), trial.test.table
            how = self._fine_tuned if estimator.n_epochs else self._probed
            said = how(estimator, trial, target)
            if whole.classes:  # A class that the training people lack is never said.
                known = pd.DataFrame(said, columns=target.classes)
                said = known.reindex(columns=whole.classes, fill_value=0).to_numpy(
                    float
                )
            truth = encode_labels(test["label"], whole)
            tested.append((trial.run, test["person"].to_numpy(), truth, said))
        device = self.model.device if self.model else pick_device("cpu")
        return {
            "settings": self.settings,
            "windows": design.windows.identity,
            "preprocessing": asdict(design.windows.preprocessing),
            "folds": design.folds,
            "every": design.every,
            "fits": len(trials),
            "trained_on": np.mean([t.train.table["person"].nunique() for t in trials]),
            "hardware": describe(device),
            "software": software(),
            **summarise(tested),
        }

    @cached_property
    def blocks(self) -> list[np.ndarray]:
        return self.estimator.blocks(self.model, self.design.windows, self._embed)

    @cached_property
    def centred_blocks(self) -> list[np.ndarray]:
        people = self.design.windows.table["person"]
        means = (pd.DataFrame(b).groupby(people).transform("mean") for b in self.blocks)
        return [b - m.to_numpy() for b, m in zip(self.blocks, means, strict=True)]

    def _embed(self, model: Model, windows: Windows, pooling: str | None) -> np.ndarray:
        pooling = pooling or model.network.pooling
        card = model.card
        reading = (
            card.architecture,
            card.settings,
            model.identity,
            model.channels,
            pooling,
        )
        parts = [
            windows[start : start + FEATURE_ROWS]
            for start in range(0, len(windows), FEATURE_ROWS)
        ]
        return np.concatenate(
            [
                self._kept(
                    partial(embed, model, p, pooling=pooling), reading, p.identity
                )
                for p in tqdm(parts, "Features", unit="part", delay=2)
            ]
        )

    def _probed(self, estimator: Estimator, trial: Trial, target: Target) -> np.ndarray:
        blocks = self.centred_blocks if trial.track == "centred" else self.blocks
        train, test = (
            [block[part.table["row"]] for block in blocks]
            for part in (trial.train, trial.test)
        )
        regression = is_regressor(estimator)
        fit = partial(estimator.probe, train, trial.train, target)
        return self._kept(
            lambda: fit().predict(test, regression),
            [xxhash.xxh3_64_hexdigest(block.tobytes()) for block in train + test],
            trial.train.identity, self.settings["C"], regression,
        )  # fmt: skip

    def _fine_tuned(self, estimator: Estimator, trial: Trial, _: Target) -> np.ndarray:
        estimator = copy(estimator).set_params(seed=estimator.seed + trial.run)
        train, validation = trial.train, trial.validation
        if validation is None:
            train, validation = hold_out(train, 0.15, trial.run)
        task = self.design.task
        within = isinstance(task, Benchmark) and task.task.within_subject
        key = self.settings, is_regressor(estimator), trial.run, train.identity
        folder = self.work / digest(__version__, key, validation.identity)

        def fit_and_predict() -> np.ndarray:
            tuned = estimator.tune(
                estimator.open_model(), train, validation, folder, within_subject=within
            )
            return predict(tuned, trial.test)

        predicted = self._kept(fit_and_predict, folder.name, trial.test.identity)
        shutil.rmtree(folder, ignore_errors=True)  # Checkpoints would fill the disk.
        return predicted

    def _kept(self, compute: Callable[[], np.ndarray], *key: Any) -> np.ndarray:
        path = self.work / f"{digest(__version__, *key)}.npy"
        self.work.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # Another call may want the same.
            if not path.exists():
                np.save(content := io.BytesIO(), compute())
                write_whole(path, content.getvalue())
        return np.load(path)
