"""The linear model that reads frozen features, and tunes itself on unseen people."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge

from bfm2.evaluation.metrics import balancing_weights

#: The features have a total variance of 1, so these suit any number of them.
PENALTIES = np.logspace(-4, 0, 9)
#: The penalty is chosen on at most this many windows, since the cost is their cube.
TUNING_WINDOWS = 3000


@dataclass(frozen=True)
class Probe:
    """``features @ slopes + offsets``: the logits of classes, or measurements.

    A linear model is surest where it has seen least, so far from the ``centre`` of
    the training features its values shrink to those at the centre, which are the prior.
    """

    slopes: np.ndarray
    offsets: np.ndarray
    centre: np.ndarray
    metric: np.ndarray  # Scales the features so that 99% of each class lie within 1.
    penalty: float
    skill: float = 0.0  # Nats that it gains over the prior, on people left out.

    def predict(self, blocks: Sequence[np.ndarray], regression: bool) -> np.ndarray:
        """Measurements, or else the probability of each class."""
        x = np.hstack(blocks) - self.centre
        beyond = (np.square(x * self.metric).sum(1, keepdims=True) - 1.5).clip(0, 3)
        values = np.exp(-(beyond**2)) * (x @ self.slopes)
        values += self.centre @ self.slopes + self.offsets
        return values if regression else softmax(values, axis=1)


class LeftOut(NamedTuple):
    """What a probe ``said`` of people who were left out, less its prior."""

    said: np.ndarray
    truth: np.ndarray
    weights: np.ndarray


def fit_probe(
    blocks: Sequence[np.ndarray],
    truth: np.ndarray,
    people: np.ndarray | None = None,
    penalty: float | None = None,
) -> Probe:
    """Ridge regression on class indices (windows,) or measurements (windows, outputs).

    Each block of features has an equal say, and so has each class. Every person is left
    out in turn. Those predictions choose the penalty, and calibrate the probabilities.
    """
    return fit_and_leave_out(blocks, truth, people, penalty)[0]


def fit_and_leave_out(
    blocks: Sequence[np.ndarray],
    truth: np.ndarray,
    people: np.ndarray | None,
    penalty: float | None,
) -> tuple[Probe, LeftOut]:
    x = np.hstack(blocks, dtype=np.float32)
    classes = truth if truth.ndim == 1 else np.zeros(len(truth), int)
    y = np.eye(classes.max() + 1)[classes] if truth.ndim == 1 else truth
    weights = balancing_weights(classes)
    centre = np.einsum("i,ij", weights, x).astype(np.float32)  # With no copy of x.
    x -= centre
    sd = np.sqrt(np.einsum("i,ij,ij->j", weights, x, x))
    # A feature that varies by no more than its rounding is left out.
    sd[sd <= 1e-6 * abs(centre)] = np.inf
    sizes = [block.shape[1] for block in blocks]
    scale = sd * np.sqrt(len(sizes) * np.repeat(sizes, sizes))
    x /= scale.astype(np.float32)
    distances = pd.Series(np.einsum("ij,ij->i", x, x) ** 0.5)
    reach = distances.groupby(classes).quantile(0.99).max() or 1

    rows = spread_over_classes(classes, TUNING_WINDOWS)
    ridge = KernelRidge(x[rows], y[rows], balancing_weights(classes[rows]))
    groups = _groups(classes[rows], None if people is None else people[rows])
    judge = _log_loss if truth.ndim == 1 else _squared_error

    def judged(candidate: float) -> tuple[float, float]:
        return judge(ridge.left_out(groups, candidate), y[rows], ridge.weights)

    if penalty is None:
        # With few people the best penalty is mostly luck, so average by likelihood.
        losses = np.array([judged(candidate)[0] for candidate in PENALTIES])
        shares = softmax(-len(np.unique(groups)) * losses)
        penalty = float(np.exp(shares @ np.log(PENALTIES)))
    said = ridge.left_out(groups, penalty)
    loss, sharpness = judge(said, y[rows], ridge.weights)
    left_out = LeftOut(sharpness * (said - weights @ y), y[rows], ridge.weights)
    skill = judge(weights @ y + 0 * y[rows], y[rows], ridge.weights)[0] - loss
    if len(rows) == len(x):
        slopes = ridge.slopes(penalty)
    else:
        root = np.sqrt(weights, dtype=np.float32)[:, None]
        x *= root  # In place, where scikit-learn's weights would copy.
        fitted = Ridge(penalty, fit_intercept=False, copy_X=False)
        fitted.fit(x, root * (y - weights @ y))
        slopes = fitted.coef_.reshape(y.shape[1], -1).T
    slopes = sharpness * slopes / scale[:, None]
    offsets = sharpness * weights @ y - centre @ slopes
    metric = (1 / scale / reach).astype(np.float32)
    return Probe(slopes, offsets, centre, metric, penalty, skill), left_out


class KernelRidge:
    """Weighted ridge regression with an intercept, for any penalty from one solve."""

    def __init__(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self.y, self.weights = y, weights
        self.root = np.sqrt(weights)[:, None].astype(x.dtype)
        self.x = self.root * (x - (weights @ x).astype(x.dtype))
        kernel = self.x @ self.x.T
        # Made the largest, the direction of the intercept comes last and is dropped.
        kernel += (2 * kernel.trace() + 1) * self.root * self.root.T
        power, axes = eigh(kernel, driver="evd", overwrite_a=True)
        self.power, self.axes = power[:-1].clip(0), axes[:, :-1].astype(float, "C")
        self.projected = self.axes.T @ (self.root * y)

    def _dual(self, penalty: float) -> np.ndarray:
        return self.axes @ (self.projected / (self.power + penalty)[:, None])

    def slopes(self, penalty: float) -> np.ndarray:
        return self.x.T @ self._dual(penalty)

    def left_out(self, groups: np.ndarray, penalty: float) -> np.ndarray:
        """What a fit to all the other groups would predict for each window."""
        errors = self._dual(penalty)
        for group in np.unique(groups):
            axes = self.axes[own := groups == group]
            inverse = axes / (self.power + penalty) @ axes.T
            errors[own] = np.linalg.solve(inverse, errors[own])
        return self.y - errors / self.root


def _log_loss(
    said: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The lowest loss that any multiple of ``said`` gives as logits, and that one."""
    best = minimize_scalar(
        lambda factor: -weights @ (y * log_softmax(factor * said, 1)).sum(1),
        bounds=(0.01, 30),
        options={"xatol": 0.01},
    )
    return best.fun, best.x


def _squared_error(
    said: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The same for measurements with Gaussian errors, which need no multiple."""
    return np.log(weights @ (said - y) ** 2 + 1e-300).mean() / 2, 1.0


def spread_over_classes(classes: np.ndarray, most: int) -> np.ndarray:
    """Up to about ``most`` rows, taken evenly from each class."""
    place = pd.Series(classes).groupby(classes).cumcount().to_numpy()
    return np.flatnonzero(place % np.ceil(len(classes) / most) == 0)


def _groups(classes: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """The people, if each class has two. Else each class in five unbroken parts."""
    if people is not None and pd.Series(people).groupby(classes).nunique().min() >= 2:
        return people
    place = pd.Series(classes).groupby(classes).cumcount().to_numpy()
    return (5 * place // np.bincount(classes)[classes] + classes) % 5
