"""scikit-learn estimators on top of any model, or of a classical baseline."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.utils.validation import check_is_fitted

from bfm2._base import Json
from bfm2._base.files import place_for
from bfm2._base.tensors import read_tensors, write_tensors
from bfm2.benchmarking.baselines import BASELINES
from bfm2.benchmarking.features import Extractor, FeatureFunction
from bfm2.benchmarking.probe import Probe, fit_probe
from bfm2.checkpoint.card import Card
from bfm2.checkpoint.inference import predict
from bfm2.checkpoint.loading import SHIPPED, ModelLike, resolve, restore
from bfm2.checkpoint.model import Model
from bfm2.checkpoint.presets import PRESETS
from bfm2.checkpoint.target import Target, describe_labels, encode_labels
from bfm2.data.convert import EEG, stamped_filters, to_windows
from bfm2.data.windows import Preprocessing, Windows
from bfm2.training.finetuning import finetune

ESTIMATOR_FILE = "estimator.safetensors"


class Estimator(BaseEstimator):
    """What :class:`Classifier` and :class:`Regressor` share."""

    model_: Model | None
    probe_: Probe | None
    #: The benchmark puts here the features that its folds share.
    stored_features: Callable[[Windows], list[np.ndarray]] | None = None

    def __init__(
        self,
        model: ModelLike | FeatureFunction = "bfm2-small",
        *,
        pooling: str | None = None,
        plain: bool = True,
        C: float | None = None,
        epochs: int | None = None,
        recipe: Json | None = None,
        channels: Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.pooling, self.plain, self.C = model, pooling, plain, C
        self.epochs, self.recipe = epochs, recipe
        self.channels, self.seed = channels, seed

    def fit(
        self,
        X: EEG,
        y: ArrayLike | None = None,
        *,
        validation: Windows | None = None,
        within_subject: bool = False,
        out: str | Path | None = None,
    ) -> Self:
        """Learn the labels of some windows.

        Parameters
        ----------
        X
            ``Windows``, ``Epochs``, a ``Raw`` or a file, as in :func:`embed`.
        y
            A label for each window. ``Windows`` bring their own.
        validation, within_subject, out
            Only for fine-tuning, as in :func:`finetune`.
        """
        if y is None and not isinstance(X, Windows):
            raise ValueError("y is needed: one label for each window.")
        if not self.n_epochs and (validation is not None or out):
            raise ValueError("Only fine-tuning takes validation or out; set epochs.")
        model = self.open_model()
        as_given = Preprocessing(**stamped_filters(X))
        card = model.card if model else Card("", "", {}, as_given)
        wanted = X.preprocessing if isinstance(X, Windows) else card.preprocessing
        windows = to_windows(X, self.with_channels(wanted), y)
        labels = windows.table["label"]
        target = Target("", 0, **describe_labels(labels, is_regressor(self)))
        if model and self.n_epochs:
            self.probe_, self.model_ = None, finetune(
                model, windows, validation, out, epochs=self.n_epochs, seed=self.seed,
                regression=is_regressor(self), within_subject=within_subject,
                device=model.device, **(self.recipe or {}),
            )  # fmt: skip
            card = card.having_seen(self.model_.card)
        else:
            self.model_ = model
            self.probe_ = self._fit_probe(windows, encode_labels(labels, target))
        card = card.having_seen(windows)
        self.card_ = replace(card, preprocessing=windows.preprocessing, target=target)
        self._flat = not isinstance(labels.iloc[0], tuple)
        return self

    def score(
        self, X: EEG, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """scikit-learn's usual score. ``Windows`` of people it has seen are refused."""
        check_is_fitted(self)
        if isinstance(X, Windows):
            self.card_.check_unseen(X)
            y = X.table["label"].tolist() if y is None else y
        mixin = RegressorMixin if is_regressor(self) else ClassifierMixin
        return mixin.score(self, X, y, sample_weight)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the fitted estimator, with its network, to one file in ``folder``."""
        check_is_fitted(self)
        if callable(self.model) and not isinstance(self.model, Model):
            raise ValueError("A saved estimator holds no code, so not your function.")
        named = self.model if self.model in (*BASELINES, *SHIPPED, *PRESETS) else None
        tensors = dict(self.model_.state_dict()) if self.model_ else {}
        if self.probe_:
            tensors["slopes"] = torch.tensor(self.probe_.slopes)
            tensors["offsets"] = torch.tensor(self.probe_.offsets)
        about = {
            "estimator": type(self).__name__,
            "parameters": self.get_params(deep=False) | {"model": named},
            "fitted": asdict(self.card_),
            "model": self.model_ and asdict(self.model_.card),
            "penalty": self.probe_ and self.probe_.penalty,
            "flat": self._flat,
        }
        write_tensors(place_for(folder, ESTIMATOR_FILE, overwrite), tensors, about)

    @classmethod
    def load(cls, folder: str | Path, device: str | None = None) -> Self:
        """Open what :meth:`save` wrote. No code in the file can run."""
        tensors, about = read_tensors(Path(folder).expanduser() / ESTIMATOR_FILE)
        if (saved := about["estimator"]) != cls.__name__:
            raise ValueError(f"{folder} holds a {saved}; use {saved}.load.")
        self = cls(**about["parameters"])
        self.card_, self._flat = Card.from_json(about["fitted"]), about["flat"]
        self.model_ = self.probe_ = None
        if about["penalty"]:
            slopes, offsets = tensors.pop("slopes"), tensors.pop("offsets")
            self.probe_ = Probe(slopes.numpy(), offsets.numpy(), about["penalty"])
        if about["model"]:
            self.model_ = restore(Card.from_json(about["model"]), tensors, device)
            if self.probe_:  # A fine-tuned network is not where its fit started.
                self.model = self.model or self.model_
        return self

    @property
    def n_epochs(self) -> int:
        return 30 * (self.model == "eegnet") if self.epochs is None else self.epochs

    def open_model(self) -> Model | None:
        if self.model is None:
            raise ValueError("To fit again, use set_params(model=...) to give a start.")
        is_function = callable(self.model) and not isinstance(self.model, Model)
        if not is_function and self.model not in BASELINES:
            return resolve(cast(ModelLike, self.model), seed=self.seed)
        if self.n_epochs:
            raise ValueError(f"{self.model} has no weights; leave out epochs.")
        return None

    def with_channels(self, given: Preprocessing) -> Preprocessing:
        channels = given.channels if self.channels is None else self.channels
        return replace(given, channels=tuple(map(str, channels)))

    def extractor(self, model: Model | None) -> Extractor:
        if model:
            plain = BASELINES["plain"] if self.plain else ()
            return Extractor(model, self.pooling, plain)
        own = (self.model,) if callable(self.model) else BASELINES[str(self.model)]
        return Extractor(None, None, own)

    def outputs(self, X: EEG) -> np.ndarray:
        """(windows, outputs): the probabilities of the classes, or the measurements."""
        check_is_fitted(self)
        if self.probe_ is None:
            assert self.model_ is not None
            return predict(self.model_, X)
        if isinstance(X, Windows):
            self.card_.preprocessing.check_same_filters(X.preprocessing)
        features = self._features(to_windows(X, self.card_.preprocessing))
        return self.probe_.predict(features, is_regressor(self))

    def _features(self, windows: Windows) -> list[np.ndarray]:
        return (self.stored_features or self.extractor(self.model_))(windows)

    def _fit_probe(self, windows: Windows, truth: np.ndarray) -> Probe:
        if self.C is not None and not self.C > 0:
            raise ValueError(f"C must be positive, not {self.C}.")
        subjects = windows.table["subject"]
        people = None if subjects.isna().any() else pd.factorize(subjects)[0]
        return fit_probe(self._features(windows), truth, people, self.C and 1 / self.C)


class Classifier(ClassifierMixin, Estimator):
    """Classify EEG windows: ``Classifier().fit(epochs, y).predict(others)``.

    By default the network stays frozen. A class-balanced ridge regression reads its
    features, with each band's covariance and each channel's spectrum beside them. The
    probabilities are calibrated for classes that are equally common.

    Parameters
    ----------
    model
        A model, its folder, a shipped name or a preset. Or ``"band-power"``,
        ``"riemann"`` or ``"plain"`` features. Or your own function from an array
        like ``Windows.data`` to features, which must treat each window on its own.
    pooling
        As in :func:`embed`.
    plain
        Whether a frozen network has the ``"plain"`` features beside its own.
    C
        The inverse of the penalty, usefully from 1 to 10,000. By default it is chosen
        by leaving out each training subject. Without subject ids, each fifth of the
        windows is left out, so keep one person's windows together.
    epochs
        If positive, fine-tune the whole network for this long instead, by its paper's
        protocol. EEGNet, which starts from nothing, takes 30 by default.
    recipe
        Fields of :class:`FineTuning` that differ from that protocol.
    channels
        The electrodes to read, as in :func:`embed`.

    Examples
    --------
    >>> bfm2.Classifier().fit(train).save("classifier/")
    >>> bfm2.Classifier.load("classifier/").predict_proba(test).shape
    (8, 2)
    """

    score = Estimator.score

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the probabilities."""
        assert self.card_.target is not None
        return np.array(self.card_.target.classes)

    def predict_proba(self, X: EEG) -> np.ndarray:
        """Each window's probability of each class."""
        return self.outputs(X)

    def predict(self, X: EEG) -> np.ndarray:
        """Each window's likeliest label."""
        likeliest = self.outputs(X).argmax(1)
        return self.classes_[likeliest]


class Regressor(RegressorMixin, Estimator):
    """:class:`Classifier` for measurements.

    Examples
    --------
    >>> bfm2.Regressor("plain").fit(train, train.table["onset"]).predict(test).shape
    (8,)
    """

    score = Estimator.score

    def predict(self, X: EEG) -> np.ndarray:
        """Each window's predicted value or values."""
        values = self.outputs(X)
        return values[:, 0] if self._flat else values
