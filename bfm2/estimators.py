"""scikit-learn estimators on top of any model, or of a plain baseline."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.utils.validation import check_is_fitted

from bfm2.data.convert import stamped_filters, to_array
from bfm2.data.windows import SFREQ, Preprocessing, Windows
from bfm2.evaluation.baselines import BASELINES
from bfm2.evaluation.probe import Probe, fit_probe
from bfm2.files import place_for, read_tensors, write_tensors
from bfm2.inference import embed, predict
from bfm2.model import SHIPPED, Card, Model, Target, load, restore, untrained
from bfm2.training.finetuning import finetune
from bfm2.training.supervised import describe_labels, encode_labels

ESTIMATOR_FILE = "estimator.safetensors"


class Estimator(BaseEstimator):
    """What :class:`Classifier` and :class:`Regressor` share."""

    model_: Model | None
    probe_: Probe | None

    def __init__(
        self,
        model: Model | str | Path | Callable[[np.ndarray], np.ndarray] = "bfm2-small",
        *,
        pooling: str | None = None,
        plain: bool = True,
        C: float | None = None,
        epochs: int | None = None,
        recipe: dict[str, Any] | None = None,
        channels: Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.pooling, self.plain, self.C = model, pooling, plain, C
        self.epochs, self.recipe = epochs, recipe
        self.channels, self.seed = channels, seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to ``Windows``, which bring their own y, ``Epochs`` or a ``Raw``."""
        if y is None and not isinstance(X, Windows):
            raise ValueError("y is needed: one label for each window.")
        labels = X.table["label"].tolist() if y is None else y
        if missing := pd.isna(np.array(labels, object)).sum():
            raise ValueError(f"{missing} of {len(labels)} windows have no label.")
        y, model = np.asarray(labels), self.open_model()
        as_given = Preprocessing(**stamped_filters(X))
        card = model.card if model else Card("", "", {}, as_given)
        wanted = X.preprocessing if isinstance(X, Windows) else card.preprocessing
        windows = _labelled(X, y, self._with_channels(wanted))
        target = self.target(windows)
        if self.n_epochs:
            self.model_, self.probe_ = self.tune(model, windows), None
        else:
            blocks = self.blocks(model, windows)
            self.model_, self.probe_ = model, self.probe(blocks, windows, target)
        self.card_ = replace(
            card.having_seen(windows),
            preprocessing=windows.preprocessing,
            target=target,
        )
        self._flat = y.ndim == 1
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """scikit-learn's usual score. ``Windows`` of people it has seen are refused."""
        check_is_fitted(self)
        if isinstance(X, Windows):
            self.card_.check_unseen(X)
            y = X.table["label"].tolist() if y is None else y
        mixin: Any = RegressorMixin if is_regressor(self) else ClassifierMixin
        return mixin.score(self, X, y, sample_weight)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the fitted estimator, with its network, to one file in ``folder``."""
        check_is_fitted(self)
        if callable(self.model) and not isinstance(self.model, Model):
            raise ValueError("A saved estimator holds no code, so not your function.")
        named = self.model if self.model in (*BASELINES, *SHIPPED, "eegnet") else None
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

    # The steps of fit, which the benchmark takes one at a time.

    @property
    def n_epochs(self) -> int:
        return 30 * (self.model == "eegnet") if self.epochs is None else self.epochs

    def open_model(self) -> Model | None:
        if self.model is None:
            raise ValueError("To fit again, use set_params(model=...) to give a start.")
        if isinstance(self.model, Model):
            return self.model
        if callable(self.model) or self.model in BASELINES:
            if self.n_epochs:
                raise ValueError(f"{self.model} has no weights; leave out epochs.")
            return None
        if self.model == "eegnet":
            return untrained("eegnet", seed=self.seed)
        return load(self.model)

    def target(self, windows: Windows) -> Target:
        labels = windows.table["label"]
        return Target("", 0, **describe_labels(labels, is_regressor(self)))

    def blocks(
        self, model: Model | None, windows: Windows, embedding: Any = embed
    ) -> list[np.ndarray]:
        windows = _labelled(windows, None, self._with_channels(windows.preprocessing))
        if model is None and callable(self.model):
            return [np.reshape(self.model(windows.data[:]), (len(windows), -1))]
        plain = BASELINES["plain"] if self.plain else ()
        if model is None:
            return [features(windows.data) for features in BASELINES[str(self.model)]]
        learned = embedding(model, windows, pooling=self.pooling)
        return [learned, *(features(windows.data) for features in plain)]

    def probe(self, blocks: list[np.ndarray], train: Windows, target: Target) -> Probe:
        if self.C is not None and not self.C > 0:
            raise ValueError(f"C must be positive, not {self.C}.")
        subjects = train.table["subject"]
        people = None if subjects.isna().any() else pd.factorize(subjects)[0]
        truth = encode_labels(train.table["label"], target)
        return fit_probe(blocks, truth, people, self.C and 1 / self.C)

    def tune(
        self,
        model: Any,
        train: Windows,
        validation: Windows | None = None,
        out: Path | None = None,
        **options: Any,
    ) -> Model:
        train = _labelled(train, None, self._with_channels(train.preprocessing))
        return finetune(
            model, train, validation, out, epochs=self.n_epochs, seed=self.seed,
            regression=is_regressor(self), **(self.recipe or {}), **options,
            device=None if self.model == "eegnet" else model.device,
        )  # fmt: skip

    def _with_channels(self, given: Preprocessing) -> Preprocessing:
        channels = given.channels if self.channels is None else self.channels
        return replace(given, channels=tuple(map(str, channels)))

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self.probe_ is None:
            assert self.model_ is not None
            return predict(self.model_, X)
        if isinstance(X, Windows):
            self.card_.preprocessing.check_same_filters(X.preprocessing)
        windows = _labelled(X, None, self.card_.preprocessing)
        return self.probe_.predict(
            self.blocks(self.model_, windows), is_regressor(self)
        )


class Classifier(ClassifierMixin, Estimator):
    """Classify EEG windows: ``Classifier().fit(epochs, y).predict(others)``.

    By default the network stays frozen. A class-balanced ridge regression reads its
    features, with each band's covariance and each channel's spectrum beside them. The
    probabilities are calibrated for classes that are equally common.

    Parameters
    ----------
    model
        A model, or what :func:`load` takes. Or a baseline: ``"band-power"``,
        ``"riemann"``, ``"plain"`` or ``"eegnet"``. Or your own function from an array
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
    """

    score = Estimator.score

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the probabilities."""
        assert self.card_.target is not None
        return np.array(self.card_.target.classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each window's probability of each class."""
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each window's likeliest label."""
        likeliest = self._outputs(X).argmax(1)
        return self.classes_[likeliest]


class Regressor(RegressorMixin, Estimator):
    """:class:`Classifier` for measurements."""

    score = Estimator.score

    def predict(self, X: Any) -> np.ndarray:
        """Each window's predicted value or values."""
        values = self._outputs(X)
        return values[:, 0] if self._flat else values


def _labelled(source: Any, y: np.ndarray | None, wanted: Preprocessing) -> Windows:
    """Any source as windows of the wanted channels, with these labels."""
    data = to_array(source, wanted)
    if y is not None and len(y) != len(data):
        raise ValueError(f"There are {len(data)} windows but {len(y)} labels.")
    wanted = replace(wanted, seconds=data.shape[-1] / SFREQ)
    if isinstance(source, Windows):
        windows = replace(source, data=data, preprocessing=wanted)
    else:
        blank = {"file": "", "onset": 0} | dict.fromkeys(["subject", "recording"])
        table = pd.DataFrame(blank, range(len(data)))
        windows = Windows(data, wanted, table, pd.DataFrame(), "")
    if y is None:
        return windows
    labels = y.tolist() if y.ndim == 1 else [*map(tuple, y.tolist())]
    return replace(windows, table=windows.table.assign(label=labels))
