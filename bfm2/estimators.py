"""scikit-learn estimators on top of any model, or of a plain baseline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from bfm2.data.convert import stamped_filters, to_array
from bfm2.data.windows import SFREQ, Preprocessing, Windows
from bfm2.evaluation.baselines import BASELINES
from bfm2.inference import embed, predict
from bfm2.model import Card, Model, load, untrained
from bfm2.training.finetuning import finetune


class _Estimator:
    model_: Any
    linear_: Any

    def __init__(
        self,
        model: Model | str | Path,
        *,
        pooling: str = "moments",
        C: float = 0.003,
        epochs: int | None = None,
        recipe: dict[str, Any] | None = None,
        channels: Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.pooling, self.C, self.epochs = model, pooling, C, epochs
        self.recipe, self.channels, self.seed = recipe, channels, seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to ``Windows``, which bring their own y, ``Epochs`` or a ``Raw``."""
        if y is None and not isinstance(X, Windows):
            raise ValueError("y is needed: one label for each window.")
        labels = X.table["label"].tolist() if y is None else y
        if missing := pd.isna(np.array(labels, object)).sum():
            raise ValueError(f"{missing} of {len(labels)} windows have no label.")
        y, self.model_ = np.asarray(labels), self._open()
        plain = Preprocessing(**stamped_filters(X))
        card = self.model_.card if self.model_ else Card("", "", {}, plain)
        wanted = X.preprocessing if isinstance(X, Windows) else card.preprocessing
        wanted = replace(wanted, channels=tuple(self.channels or wanted.channels))
        windows = _labelled(X, y, wanted)
        self.card_ = replace(
            card.having_seen(windows), preprocessing=windows.preprocessing
        )
        epochs = self.epochs
        if epochs is None:
            epochs = 30 if self.model == "eegnet" else 0
        if not epochs:
            self.linear_ = make_pipeline(StandardScaler(), self._linear())
            self.linear_.fit(self._features(windows), y)
            return self
        if self.model_ is None:
            raise ValueError(f"{self.model} has no weights to train; leave out epochs.")
        self.linear_, self.model_ = None, finetune(
            self.model_, windows, None, None, epochs=epochs,
            regression=isinstance(self, Regressor), seed=self.seed,
            device=None if self.model == "eegnet" else self.model_.device,
            **(self.recipe or {}),
        )  # fmt: skip
        self._flat = y.ndim == 1
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """scikit-learn's usual score. ``Windows`` of people it has seen are refused."""
        check_is_fitted(self)
        if isinstance(X, Windows):
            self.card_.check_unseen(X)
            y = X.table["label"].tolist() if y is None else y
        return super().score(X, y, sample_weight)  # type: ignore[misc]

    def _open(self) -> Model | None:
        if isinstance(self.model, Model):
            return self.model
        if self.model in BASELINES:
            return None
        return (
            untrained("eegnet", seed=self.seed)
            if self.model == "eegnet"
            else load(self.model)
        )

    def _linear(self) -> Any:
        raise NotImplementedError

    def _features(self, X: Any) -> np.ndarray:
        if isinstance(X, Windows):
            self.card_.preprocessing.check_same_filters(X.preprocessing)
        windows = _labelled(X, None, self.card_.preprocessing)
        if self.model_ is None:
            return BASELINES[str(self.model)](windows.data)
        return embed(self.model_, windows, pooling=self.pooling)


class Classifier(_Estimator, ClassifierMixin, BaseEstimator):
    """Classify EEG windows: ``Classifier(model).fit(epochs, y).predict(others)``.

    By default the network stays frozen, and a standardised, class-balanced logistic
    regression reads its features.

    Parameters
    ----------
    model
        A model, the path of one, or a baseline: ``"band-power"``, ``"riemann"`` or
        ``"eegnet"``.
    pooling, C
        As in :func:`embed`, and the inverse of the regression's penalty.
    epochs
        If positive, fine-tune the whole network for this long instead, by its paper's
        protocol. EEGNet, which starts from nothing, takes 30 by default.
    recipe
        Fields of :class:`FineTuning` that differ from that protocol.
    channels
        The electrodes to read, as in :func:`embed`.
    """

    def _linear(self) -> LogisticRegression:
        return LogisticRegression(C=self.C, class_weight="balanced", max_iter=2000)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the probabilities."""
        if self.linear_ is not None:
            return self.linear_.classes_
        return np.array(self.model_.card.target.classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each window's probability of each class."""
        check_is_fitted(self)
        if self.linear_ is None:
            return predict(self.model_, X)
        return self.linear_.predict_proba(self._features(X))

    def predict(self, X: Any) -> np.ndarray:
        """Each window's likeliest label."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class Regressor(_Estimator, RegressorMixin, BaseEstimator):
    """:class:`Classifier` for measurements, by ridge regression with penalty 1 / C."""

    def _linear(self) -> Ridge:
        return Ridge(alpha=1 / self.C)

    def predict(self, X: Any) -> np.ndarray:
        """Each window's predicted value or values."""
        check_is_fitted(self)
        if self.linear_ is not None:
            return self.linear_.predict(self._features(X))
        values = predict(self.model_, X)
        return values[:, 0] if self._flat else values


def _labelled(source: Any, y: np.ndarray | None, wanted: Preprocessing) -> Windows:
    """Any source as windows of the wanted channels, with these labels."""
    data = to_array(source, wanted)
    if y is not None and len(y) != len(data):
        raise ValueError(f"There are {len(data)} windows but {len(y)} labels.")
    unnamed = dict.fromkeys(["subject", "recording", "label"]) | {
        "file": "",
        "onset": 0,
    }
    blank = pd.DataFrame(unnamed, range(len(data)))
    table = source.table if isinstance(source, Windows) else blank
    if y is not None:
        table = table.assign(label=y.tolist() if y.ndim == 1 else [*map(tuple, y)])
    wanted = replace(wanted, seconds=data.shape[-1] / SFREQ)
    return Windows(data, wanted, table, pd.DataFrame(), "")
