"""A benchmark's results, and the tables that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from bfm2._base import Json
from bfm2.benchmarking.result_files import disagreement, read_results
from bfm2.benchmarking.sums import resampled_scores

RESAMPLES = 5000


@dataclass(frozen=True)
class Results:
    """What :func:`benchmark` and :func:`read_benchmark` return.

    A score is balanced accuracy over the test windows, or R² for measurements.
    Intervals hold 95% of the scores of 5,000 resamples of the test subjects.

    Attributes
    ----------
    records
        By (model, track): settings, versions, each repeat's scores, each person's sums.

    Examples
    --------
    >>> results = bfm2.benchmark({"a": "plain", "b": "plain"}, windows, "two/", folds=2)
    >>> results.table()["subjects"].tolist(), results.difference("a", "b")["score"]
    ([8, 8], 0.0)
    """

    records: dict[tuple[str, str], Json] = field(repr=False)

    @property
    def windows(self) -> str:
        """The identity of the task's windows."""
        return next(iter(self.records.values()))["windows"]

    def table(
        self, track: str = "grouped", by: str = "window", models: Sequence[str] = ()
    ) -> pd.DataFrame:
        """A row for each model: ``score``, its interval, and what it rests on.

        ``by="subject"`` scores one verdict for each person, from the mean of their
        probabilities. ``sd`` is over seeds or repeats, and ``ece`` is the expected
        calibration error. They, and the papers' metrics, are always by window.
        ``models`` picks rows. Rows of other folds, repeats or seeds are refused.
        """
        models = models or [name for name, own in self.records if own == track]
        rows = {}
        for model, sums in zip(models, self._sums(models, track, by), strict=True):
            result, classifies = self.records[model, track], "hits" in sums
            repeats = pd.DataFrame(result["runs"])
            row = _interval(_resample(sums)) | {
                "subjects": len({*sums["person"]}),
                "chance": 1 / len({*sums["column"]}) if classifies else 0,
                "runs": len(repeats),
                "sd": repeats.pop("balanced_accuracy" if classifies else "r2").std(),
            }
            if bins := result.get("reliability"):
                gaps = np.subtract(bins["confidence"], bins["accuracy"])
                row["ece"] = abs(gaps) @ bins["share"]
            rows[model] = row | repeats.mean().to_dict()
        if not rows:
            tracks = sorted({own for _, own in self.records})
            raise ValueError(f"There is no track {track!r} here, only {tracks}.")
        return pd.DataFrame.from_dict(rows, orient="index").sort_index()

    def difference(
        self, model: str, other: str, track: str = "grouped", by: str = "window"
    ) -> dict[str, float]:
        """``model`` less ``other``, on the same resamples: score, low and high."""
        first, second = self._sums([model, other], track, by)
        return _interval(_resample(first) - _resample(second))

    def _sums(self, models: Sequence[str], track: str, by: str) -> list[Json]:
        if absent := [name for name in models if (name, track) not in self.records]:
            raise ValueError(f"There is no {track} result of {absent[0]!r}.")
        results = [self.records[name, track] for name in models]
        for pair in combinations(results, 2):
            if difference := disagreement(*pair):
                raise ValueError(
                    f"{difference}, so they do not compare. Choose rows that agree, "
                    "with table(models=...)."
                )
        if not all(f"by_{by}" in result for result in results):
            raise ValueError(
                f'by is {by!r}; use "window", or "subject" if each has one class.'
            )
        return [result[f"by_{by}"] for result in results]


def read_benchmark(folder: str | Path) -> Results:
    """Open the results that :func:`benchmark` wrote to a folder.

    Examples
    --------
    >>> _ = bfm2.benchmark({"bands": "band-power"}, windows, "results/")
    >>> list(bfm2.read_benchmark("results/").records)
    [('bands', 'grouped')]
    """
    if not (results := read_results(Path(folder).expanduser())):
        raise FileNotFoundError(f"There are no benchmark results in {folder}.")
    return Results(results)


def _resample(sums: Json) -> np.ndarray:
    """The score itself, and then that of each resample."""
    n = len({*sums["person"]})
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)
    return resampled_scores(sums, np.vstack([np.ones(n), counts]))


def _interval(scores: np.ndarray) -> dict[str, float]:
    low, high = np.nanpercentile(scores[1:], [2.5, 97.5])
    return {"score": float(scores[0]), "low": float(low), "high": float(high)}
