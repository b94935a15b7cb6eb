"""What a model predicts, and labels as its outputs number them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target

from bfm2._base import Json, Label
from bfm2.checkpoint.domain import Domain
from bfm2.evaluation.metrics import classification_scores, regression_scores


@dataclass(frozen=True)
class Target:
    """What a fine-tuned model predicts: ``classes``, or values of a mean and SD."""

    head: str
    size: int
    classes: Sequence[Label] = ()
    mean: Sequence[float] = ()
    sd: Sequence[float] = ()
    #: The EEG for which it does. Format 1 did not record that.
    domain: Domain | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("classes", "mean", "sd"):  # Equal again after a trip through JSON.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if isinstance(self.domain, dict):
            object.__setattr__(self, "domain", Domain(**self.domain))

    @property
    def prior(self) -> np.ndarray:
        """Equal chances, or the mean measurements."""
        return np.array(self.mean or [1 / len(self.classes)] * len(self.classes))


def describe_labels(labels: pd.Series, regression: bool) -> Json:
    """The fields of a ``Target`` that the training labels decide."""
    _require(labels)
    if regression:
        values = np.array(labels.tolist(), float).reshape(len(labels), -1)
        _require(pd.Series(values.sum(1)))
        sd = np.where(values.std(0) > 0, values.std(0), 1)
        return {"mean": values.mean(0).tolist(), "sd": sd.tolist()}
    if (
        isinstance(labels.iloc[0], tuple)
        or type_of_target(labels.tolist()) == "continuous"
    ):
        raise ValueError(
            "The labels are measurements; pass regression=True, or use Regressor."
        )
    classes = np.unique(labels.tolist()).tolist()
    if len(classes) < 2:
        raise ValueError(f"Every training window has the label {classes[0]!r}.")
    return {"classes": classes}


def encode_labels(labels: pd.Series, target: Target) -> np.ndarray:
    """Class indices, (windows,), or measurements, (windows, outputs)."""
    _require(labels)
    if not target.classes:
        return np.array(labels.tolist(), float).reshape(len(labels), -1)
    indices = pd.Index(target.classes).get_indexer(labels)
    if (indices < 0).any():
        raise ValueError(
            f"The label {labels[indices < 0].iloc[0]!r} is none of the training "
            f"classes, {list(target.classes)}."
        )
    return indices


def _require(labels: pd.Series) -> None:
    if labels.isna().any() or labels.empty:
        raise ValueError(
            f"{labels.isna().sum()} of {len(labels)} windows have no label."
        )


def score(labels: pd.Series, predicted: np.ndarray, target: Target) -> dict[str, float]:
    scorer = classification_scores if target.classes else regression_scores
    return scorer(encode_labels(labels, target), predicted)
