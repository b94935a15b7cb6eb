"""One resumable call, from models and a task to their results."""

import json
import shutil
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from tqdm import tqdm

from bfm2._base import Json
from bfm2._base.derived import code_digest, function_digest, stored_array
from bfm2._base.devices import CPU, describe
from bfm2._base.files import FORMAT, locked, to_json
from bfm2._base.hashing import digest
from bfm2._base.versions import software
from bfm2.benchmarking.estimators import Classifier, Estimator, Regressor
from bfm2.benchmarking.features import Blocks, Extractor, FeatureFunction
from bfm2.benchmarking.result_files import check_fits_in, read_results, write_result
from bfm2.benchmarking.results import Results, read_benchmark
from bfm2.benchmarking.sums import summarise
from bfm2.benchmarking.tracks import Design, Fold
from bfm2.checkpoint.loading import ModelLike
from bfm2.checkpoint.target import Target, describe_labels, encode_labels
from bfm2.checkpoint.views import PassBand, View
from bfm2.data.convert import to_windows
from bfm2.data.windows import Windows
from bfm2.tasks.loading import Benchmark


def benchmark(
    models: Mapping[str, Estimator | ModelLike | FeatureFunction],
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
    model that has seen a test subject is refused before anything is fitted. What
    is scored is the estimator that ``fit`` gives on each fold's training windows.

    Parameters
    ----------
    models
        By name. Each is a :class:`Classifier`, a :class:`Regressor`, or the ``model``
        for one with default settings. A frozen network reads each window once.
    task
        From :func:`bfm2.tasks.load`, or labelled windows with subject ids.
    out
        One folder for each task. It gets a small JSON result for each model and track,
        and ``work/``, which is only needed to resume.
    tracks
        By default ``"grouped"`` cross-validation, and the ``"published"`` split if
        there is one. The others are ``"labels"``, ``"permuted"``, ``"identity"``
        and ``"centred"``.
    folds, repeats
        Of the cross-validation. A track of one folder keeps the same.
    seeds
        Of fine-tuning on the published split. A frozen probe has no random part.
    every
        Use only one in this many of each file's windows.

    Examples
    --------
    >>> bfm2.benchmark({"bands": "band-power"}, windows, "results/").table().index[0]
    'bands'
    """
    if not isinstance(models, Mapping) or not isinstance(task, Benchmark | Windows):
        raise TypeError(
            "Expected benchmark({name: model}, task, out), with a task from "
            "bfm2.tasks.load or bfm2.prepare."
        )
    if min(repeats, seeds, every) < 1:
        raise ValueError("repeats, seeds and every must each be at least 1.")
    out, design = Path(out).expanduser(), Design(task, folds, repeats, seeds, every)
    public = task.task if isinstance(task, Benchmark) else None
    tracks = tracks or (["grouped", "published"] if public else ["grouped"])
    every_fold = [
        fold for track in dict.fromkeys(tracks) for fold in design.divide(track)
    ]
    default = Regressor if public and public.targets else Classifier
    results, waiting = read_results(out), []
    for name, given in models.items():
        estimator = given if isinstance(given, Estimator) else default(given)
        entrant = _Entrant(name, estimator, design, out / "work")
        for track, own in groupby(every_fold, lambda fold: fold.track):
            heading, used = entrant.enter([*own])
            check_fits_in(out, results, heading)
            if results.get((name, track), {}).get("key") != heading["key"]:
                results[name, track] = heading
                waiting.append((entrant, heading, used))
    while waiting:  # So that a model's features are let go when it is done.
        entrant, heading, used = waiting.pop(0)
        result = heading | entrant.score(used, heading["key"])
        with locked(out / "work" / "results.lock"):
            check_fits_in(out, read_results(out), heading)  # Another may be at work.
            write_result(out, result)
    return read_benchmark(out)


class _Entrant:
    """Takes one estimator through folds, and keeps each finished fit in ``work``."""

    def __init__(
        self, name: str, estimator: Estimator, design: Design, work: Path
    ) -> None:
        self.name, self.estimator = name, estimator
        self.design, self.work = design, work
        self.known: dict[View, np.ndarray] = {}
        self.blocks: dict[tuple[View, PassBand, bool], Blocks] = {}
        self.model = model = estimator.open_model()
        given = estimator.get_params(deep=False)
        named = given["model"] if isinstance(given["model"], str) else None
        self.settings = json.loads(to_json(given | {"model": None})) | {
            "estimator": type(estimator).__name__,
            "model": model.card.preset if model else named,
            "network": model and model.card.settings,
            "weights": model and model.identity,
            "function": None if model or named else function_digest(given["model"]),
        }

    def enter(self, folds: list[Fold]) -> tuple[Json, list[Fold]]:
        """What a track's result will rest on, and the folds that it needs."""
        design, track, tuned = self.design, folds[0].track, self.estimator.n_epochs
        if tuned and track in ("identity", "centred"):
            raise ValueError(f"{self.name}: {track} needs frozen features.")
        for fold in folds:
            try:
                if self.model:
                    self.model.card.check_unseen(fold.test)
            except ValueError as error:
                raise ValueError(f"{self.name}, {track}: {error}") from None
        asked = {"folds": design.folds, "repeats": design.repeats}
        if track in ("published", "identity"):  # A frozen probe has no random part.
            asked = {"seeds": design.seeds} if tuned else {}
            folds = folds if tuned else folds[:1]
        measures = is_regressor(self.estimator) and track != "identity"
        heading = {
            "format": FORMAT, "model": self.name, "track": track,
            "settings": self.settings, "windows": design.windows.identity,
            "design": asked | {"score": "R²" if measures else "balanced accuracy"},
        }  # fmt: skip
        parts = [(fold.train.identity, fold.test.identity) for fold in folds]
        code = code_digest(__name__), function_digest(type(self.estimator))
        return heading | {"key": digest(code, heading, parts)}, folds

    def score(self, folds: list[Fold], key: str) -> Json:
        estimator, design, track = copy(self.estimator), self.design, folds[0].track
        labels = design.windows.table["label"]
        if track == "identity":  # People are classes, whatever the task.
            estimator = Classifier(**estimator.get_params(deep=False))
            labels = folds[0].train.table["label"]
        if not estimator.n_epochs:
            estimator.model = self.model or estimator.model  # Opened once.
            estimator.stored_features = partial(self._features, track == "centred")
        if track == "identity" or (track == "published" and design.within_subject):
            estimator.within_subject = True
        whole = Target("", 0, **describe_labels(labels, is_regressor(estimator)))
        tested = []
        for number, fold in enumerate(tqdm(folds, f"{self.name}, {track}", delay=2)):
            run = self.work / digest(key, number)
            fit = partial(self._fit_and_predict, copy(estimator), fold, whole, run)
            said, test = stored_array(run.with_suffix(".npy"), fit), fold.test.table
            shutil.rmtree(run, ignore_errors=True)  # Checkpoints would fill the disk.
            truth = encode_labels(test["label"], whole)
            tested.append((fold.repeat, test["person"].to_numpy(), truth, said))
        return {
            "preprocessing": asdict(design.windows.preprocessing),
            "folds": design.folds,
            "every": design.every,
            "fits": len(folds),
            "trained_on": np.mean([f.train.table["person"].nunique() for f in folds]),
            "hardware": describe(self.model.device if self.model else CPU),
            "software": software(),
            **summarise(tested),
        }

    def _fit_and_predict(
        self, estimator: Estimator, fold: Fold, whole: Target, run: Path
    ) -> np.ndarray:
        options: Json = {}
        if estimator.n_epochs:
            estimator.seed += fold.repeat
            options = {"validation": fold.validation, "out": run}
        # A window that has no answer counts as a guess, so that all are scored.
        said = estimator.fit(fold.train, **options).outputs(fold.test, refuse=False)
        if not whole.classes:
            return said
        # A class that the training people lack is never said.
        known = pd.DataFrame(said, columns=estimator.classes_)
        return known.reindex(columns=whole.classes, fill_value=0).to_numpy(float)

    def _features(
        self, centred: bool, extractor: Extractor, part: Windows, view: View
    ) -> Blocks:
        """Rows of the features of all the task's windows, which are made once."""
        if (key := (view, extractor.widest, centred)) not in self.blocks:
            windows = to_windows(self.design.windows, part.preprocessing)
            extractor.check_size(windows)
            blocks = replace(extractor, work=self.work)(windows, view, self.known)
            if centred:
                people, frames = windows.table["person"], map(pd.DataFrame, blocks)
                blocks = [
                    (f - f.groupby(people).transform("mean")).to_numpy() for f in frames
                ]
            self.blocks[key] = blocks
        return [block[part.table["row"]] for block in self.blocks[key]]
