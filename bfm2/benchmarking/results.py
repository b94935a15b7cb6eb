"""A folder of benchmark records, and the tables that follow from it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bfm2.benchmarking.tallies import resampled_scores
from bfm2.files import check_format

RESAMPLES = 5000


@dataclass(frozen=True)
class Results:
    """What :func:`benchmark` and :func:`read_benchmark` return.

    A score is balanced accuracy over the test windows, or R² for measurements.
    Intervals hold 95% of the scores of 5,000 resamples of the test subjects.

    Attributes
    ----------
    records
        By (model, track): settings, versions, each run's scores, each person's tallies.
    """

    records: dict[tuple[str, str], dict[str, Any]] = field(repr=False)

    @property
    def windows(self) -> str:
        """The identity of the task's windows."""
        return next(iter(self.records.values()))["windows"]

    def table(self, track: str = "grouped", by: str = "window") -> pd.DataFrame:
        """A row for each model: ``score``, its interval, and what it rests on.

        ``by="subject"`` scores one verdict for each person, from the mean of their
        probabilities. ``sd`` is over seeds or repeats, and ``ece`` is the expected
        calibration error. They, and the papers' metrics, are always by window.
        """
        rows = {}
        for model in [name for name, own in self.records if own == track]:
            record, tallies = (
                self.records[model, track],
                self._tallies(model, track, by),
            )
            runs = pd.DataFrame(record["runs"])
            row = _interval(_resample(tallies)) | {
                "subjects": len({*tallies["person"]}),
                "chance": 1 / len({*tallies["column"]}) if "hits" in tallies else 0,
                "runs": len(runs),
                "sd": runs.pop(
                    "balanced_accuracy" if "hits" in tallies else "r2"
                ).std(),
            }
            if bins := record.get("reliability"):
                gaps = np.subtract(bins["confidence"], bins["accuracy"])
                row["ece"] = abs(gaps) @ bins["share"]
            rows[model] = row | runs.mean().to_dict()
        if not rows:
            tracks = sorted({own for _, own in self.records})
            raise ValueError(f"There is no track {track!r} here, only {tracks}.")
        return pd.DataFrame.from_dict(rows, orient="index").sort_index()

    def difference(
        self, model: str, other: str, track: str = "grouped", by: str = "window"
    ) -> dict[str, float]:
        """``model`` less ``other``, on the same resamples: score, low and high."""
        first, second = (self._tallies(name, track, by) for name in (model, other))
        folds = {self.records[name, track].get("folds") for name in (model, other)}
        if {*first["person"]} != {*second["person"]} or len(folds) > 1:
            raise ValueError(f"{model} and {other} were tested on different folds.")
        return _interval(_resample(first) - _resample(second))

    def _tallies(self, model: str, track: str, by: str) -> dict[str, list[Any]]:
        if (model, track) not in self.records:
            raise ValueError(f"There is no {track} record of {model!r}.")
        if f"by_{by}" not in (record := self.records[model, track]):
            raise ValueError(
                f'by is {by!r}; use "window", or "subject" if each has one class.'
            )
        return record[f"by_{by}"]


def read_benchmark(folder: str | Path) -> Results:
    """Open the records that :func:`benchmark` wrote to a folder."""
    records = {}
    for path in sorted(Path(folder).expanduser().glob("*.json")):
        record = json.loads(path.read_bytes())
        if "by_window" not in record:
            raise ValueError(f"{path} is no benchmark record; keep it elsewhere.")
        check_format(path, record["format"])
        records[record["model"], record["track"]] = record
    if not records:
        raise FileNotFoundError(f"There are no benchmark records in {folder}.")
    return Results(records)


def _resample(tallies: dict[str, list[Any]]) -> np.ndarray:
    """The score itself, and then that of each resample."""
    n = len({*tallies["person"]})
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)
    return resampled_scores(tallies, np.vstack([np.ones(n), counts]))


def _interval(scores: np.ndarray) -> dict[str, float]:
    low, high = np.nanpercentile(scores[1:], [2.5, 97.5])
    return {"score": float(scores[0]), "low": float(low), "high": float(high)}
