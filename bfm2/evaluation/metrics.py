"""The scores that the three papers report."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics


def classification_scores(
    truth: ArrayLike, probabilities: ArrayLike
) -> dict[str, float]:
    """Balanced accuracy, kappa and weighted F1; for two classes, AUROC and AUC-PR too.

    ``truth`` holds column indices into ``probabilities``, which is (windows, classes).
    The two areas come from the probabilities. From hard predictions, AUROC would only
    repeat the balanced accuracy. AUC-PR is the average precision of class 1.

    Examples
    --------
    >>> classification_scores([0, 1], [[0.9, 0.1], [0.6, 0.4]])["auroc"]
    1.0
    """
    truth, probabilities = np.asarray(truth), np.asarray(probabilities)
    present, said = np.unique(truth), probabilities.argmax(1)
    if len(present) < 2:
        raise ValueError("These windows hold one class only, so no score is defined.")
    scores = {
        "balanced_accuracy": metrics.recall_score(
            truth, said, labels=present, average="macro"
        ),
        "kappa": metrics.cohen_kappa_score(truth, said),
        "weighted_f1": metrics.f1_score(truth, said, average="weighted"),
    }
    if probabilities.shape[1] == 2:
        scores["auroc"] = metrics.roc_auc_score(truth, probabilities[:, 1])
        scores["auc_pr"] = metrics.average_precision_score(truth, probabilities[:, 1])
    return {name: float(value) for name, value in scores.items()}


def regression_scores(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Pearson's r, R² and the RMSE, each averaged over the outputs.

    Examples
    --------
    >>> regression_scores([1, 2, 3], [2, 3, 4])["rmse"]
    1.0
    """
    truth, predicted = (np.asarray(a, float) for a in (truth, predicted))
    a, b = truth - truth.mean(0), predicted - predicted.mean(0)
    norms = np.sqrt((a * a).sum(0) * (b * b).sum(0))
    return {
        "r": float(np.mean((a * b).sum(0) / np.maximum(norms, 1e-300))),
        "r2": float(metrics.r2_score(truth, predicted)),
        "rmse": float(metrics.root_mean_squared_error(truth, predicted)),
    }


def balancing_weights(classes: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, and give each class that is present the same share."""
    weights = 1 / np.bincount(classes)[classes]
    return weights / weights.sum()
