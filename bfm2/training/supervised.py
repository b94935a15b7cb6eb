"""From windows to pooled features, predictions and a loss against labels."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.special import softmax
from sklearn.utils.multiclass import type_of_target
from torch import Tensor, nn

from bfm2.evaluation.metrics import classification_scores, regression_scores
from bfm2.hardware import full_precision
from bfm2.model import Model, Target
from bfm2.models.heads import HEADS, SEQUENCE_LENGTH
from bfm2.training.batches import read_rows


def describe_labels(labels: pd.Series, regression: bool) -> dict[str, Any]:
    """The fields of a ``Target`` that the training labels decide."""
    _require(labels)
    if regression:
        values = np.array(labels.tolist(), float).reshape(len(labels), -1)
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


def sequences(files: np.ndarray) -> list[np.ndarray]:
    """Rows in runs of 20 neighbours from one file; a file's last run may be shorter."""
    starts = np.flatnonzero(files[1:] != files[:-1]) + 1
    return [
        rows[first : first + SEQUENCE_LENGTH]
        for rows in np.split(np.arange(len(files)), starts)
        for first in range(0, len(rows), SEQUENCE_LENGTH)
    ]


@torch.no_grad()
def pooled_passes(
    model: Model, data: Any, pooling: str, channels: Sequence[str] | None = None
) -> Iterator[Tensor]:
    """Pooled features of ``data``, as many windows at a time as fit in memory."""
    size = model.network.windows_per_pass(data.shape, model.device)
    for start in range(0, len(data), size):
        x = read_rows(data, slice(start, start + size)).to(model.device)
        with full_precision(model.device):
            pooled = model.pooled(x, pooling, channels)
        yield pooled


@torch.no_grad()
def predictions(model: Model, data: Any, files: np.ndarray) -> np.ndarray:
    """Probabilities or measurements from windows, or from their pooled features."""
    target = model.card.target
    assert target is not None

    def passes(part: Any) -> Iterator[Tensor]:
        if isinstance(part, Tensor):
            return (rows.to(model.device) for rows in part.split(256))
        return pooled_passes(model, part, HEADS[target.head])

    runs = passes(data)
    if target.head == "sequence":
        runs = (torch.cat([*passes(data[rows])]) for rows in sequences(files))
    with full_precision(model.device):
        said = torch.cat([model.head(run[None])[0] for run in runs])
    outputs = said.cpu().numpy().astype(float)  # Apple's GPUs have no float64.
    return softmax(outputs, 1) if target.classes else outputs * target.sd + target.mean


class Supervised(nn.Module):
    """The fine-tuning objective, on runs of windows or of their pooled features."""

    def __init__(self, model: Model, frozen: bool, label_smoothing: float) -> None:
        super().__init__()
        assert model.card.target is not None
        self.model, self.frozen, self.target = model, frozen, model.card.target
        self.smoothing = label_smoothing if len(self.target.classes) > 2 else 0.0

    def train(self, mode: bool = True) -> "Supervised":
        super().train(mode)
        self.model.network.train(mode and not self.frozen)
        return self

    def forward(self, x: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        if x.ndim == 4:  # (runs, windows, channels, samples)
            # A frozen network gives the features that it would give to embed.
            with full_precision(x.device) if self.frozen else nullcontext():
                pooled = self.model.pooled(x.flatten(0, 1), HEADS[self.target.head])
            x = pooled.unflatten(0, x.shape[:2])
        said = self.model.head(x).flatten(0, 1).float()
        if not self.target.classes:
            return F.mse_loss(said, truth)
        losses = F.cross_entropy(
            said, truth, reduction="none", label_smoothing=self.smoothing
        )
        return (losses * weights).mean()
