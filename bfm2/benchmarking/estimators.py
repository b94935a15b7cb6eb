"""scikit-learn estimators on top of any model, or of a classical baseline."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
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
from bfm2.benchmarking.baselines import (
    BASELINES,
    log_covariances,
    riemann_features,
    waveform_features,
)
from bfm2.benchmarking.features import Blocks, Extractor, FeatureFunction
from bfm2.benchmarking.inputs import opened, scalp_channels
from bfm2.benchmarking.people import Labelled, with_people
from bfm2.benchmarking.probe import Probe
from bfm2.benchmarking.readouts import (
    ReadOuts,
    bands_below,
    bands_passed,
    needs_reference_or_gain,
)
from bfm2.benchmarking.stacking import fit_stack
from bfm2.checkpoint.card import Card
from bfm2.checkpoint.domain import Domain, answer, refuse_blank
from bfm2.checkpoint.inference import predict_windows
from bfm2.checkpoint.loading import SHIPPED, ModelLike, resolve, restore
from bfm2.checkpoint.model import Model
from bfm2.checkpoint.presets import PRESETS
from bfm2.checkpoint.target import Target, describe_labels, encode_labels
from bfm2.checkpoint.traits import find_blank
from bfm2.checkpoint.views import WHOLE, PassBand, View
from bfm2.data.convert import EEG, stamped_filters, to_windows
from bfm2.data.limits import check_limit
from bfm2.data.windows import Preprocessing, Windows
from bfm2.models.patch_flow import PatchFlow
from bfm2.training.finetuning import finetune

logger = logging.getLogger("bfm2")
ESTIMATOR_FILE = "estimator.safetensors"


class Estimator(BaseEstimator):
    """What :class:`Classifier` and :class:`Regressor` share."""

    model_: Model | None
    readouts_: ReadOuts | None
    #: The benchmark puts here the features that its folds share.
    stored_features: Callable[[Extractor, Windows, View], Blocks] | None = None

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
        invariant: bool | None = None,
        within_subject: bool = False,
        seed: int = 0,
    ) -> None:
        self.model, self.pooling, self.plain, self.C = model, pooling, plain, C
        self.epochs, self.recipe = epochs, recipe
        self.channels, self.invariant = channels, invariant
        self.within_subject, self.seed = within_subject, seed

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
        validation, out
            Only for fine-tuning, as in :func:`finetune`.
        within_subject
            As if the estimator had been made with it.
        """
        if y is None and not isinstance(X, Windows):
            raise ValueError("y is needed: one label for each window.")
        if not self.n_epochs and (validation is not None or out):
            raise ValueError("Only fine-tuning takes validation or out; set epochs.")
        if self.C is not None and not self.C > 0:
            raise ValueError(f"C must be positive, not {self.C}.")
        X, model = opened(X), self.open_model()
        self.model_ = model
        as_given = Preprocessing(**stamped_filters(X))
        card = model.card if model else Card("", "", {}, as_given)
        windows = self._training_windows(X, y, card.preprocessing)
        labels, subjects = windows.table["label"], windows.table["subject"]
        target = Target("", 0, **describe_labels(labels, is_regressor(self)))
        check_limit("classes", len(target.classes), "For numbers, use Regressor.")
        truth = encode_labels(labels, target)
        people = None if subjects.isna().any() else pd.factorize(subjects)[0]
        invariant = self._is_invariant(windows, truth, people)
        self._within_subject = within_subject or self.within_subject
        self._flat = not isinstance(labels.iloc[0], tuple)
        self._labelled = Labelled.of(windows, *filter(None, [validation]))
        card = card.having_seen(self._labelled.card)
        card = replace(card, preprocessing=windows.preprocessing)
        if model and self.n_epochs:
            self.card_ = replace(card, target=target)
            self.readouts_, self.model_ = None, finetune(
                model, windows, validation, out, epochs=self.n_epochs, seed=self.seed,
                regression=is_regressor(self), within_subject=self._within_subject,
                invariant=invariant, device=model.device, **(self.recipe or {}),
            )  # fmt: skip
            return self
        domain = Domain.of(windows, truth, invariant, target.prior)
        self.card_ = replace(card, target=replace(target, domain=domain))
        self.readouts_ = self._fit_readouts(windows, truth, people, domain)
        return self

    def score(
        self, X: EEG, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """scikit-learn's usual score. ``Windows`` of people it has seen are refused."""
        check_is_fitted(self)
        if isinstance(X, Windows):
            if not self._within_subject:
                self.card_.check_unseen(X)
            y = X.table["label"].tolist() if y is None else y
        mixin = RegressorMixin if is_regressor(self) else ClassifierMixin
        return mixin.score(self, X, y, sample_weight)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the fitted estimator, with its network, to one file in ``folder``."""
        check_is_fitted(self)
        if self._function:
            raise ValueError("A saved estimator holds no code, so not your function.")
        path = place_for(folder, ESTIMATOR_FILE, overwrite)
        named = self.model if self.model in (*BASELINES, *SHIPPED, *PRESETS) else None
        tensors = dict(self.model_.state_dict()) if self.model_ else {}
        tensors["windows"] = torch.tensor(self._labelled.windows.tolist()).long()
        tensors |= self.readouts_.tensors() if self.readouts_ else {}
        about = {
            "estimator": type(self).__name__,
            "parameters": self.get_params(deep=False)
            | {"model": named, "within_subject": self._within_subject},
            "fitted": asdict(self.card_),
            "labelled": asdict(self._labelled.card),
            "model": self.model_ and asdict(self.model_.card),
            "flat": self._flat,
        }
        write_tensors(path, tensors, about)

    @classmethod
    def load(cls, folder: str | Path, device: str | None = None) -> Self:
        """Open what :meth:`save` wrote. No code in the file can run."""
        tensors, about = read_tensors(Path(folder).expanduser() / ESTIMATOR_FILE)
        if (saved := about["estimator"]) != cls.__name__:
            raise ValueError(f"{folder} holds a {saved}; use {saved}.load.")
        self = cls(**about["parameters"])
        self.card_, self._flat = Card.from_json(about["fitted"]), about["flat"]
        self._within_subject, self._labelled = self.within_subject, Labelled.of()
        if "labelled" in about:  # Format 1 does not tell whose labels it had.
            card, hashes = Card.from_json(about["labelled"]), tensors.pop("windows")
            self._labelled = Labelled(card, hashes.numpy())
        self.readouts_ = ReadOuts.take_from(tensors)
        self.model_ = None
        if about["model"]:
            self.model_ = restore(Card.from_json(about["model"]), tensors, device)
            if self.readouts_:  # A fine-tuned network is not where its fit started.
                self.model = self.model or self.model_
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "readouts_")

    @property
    def n_epochs(self) -> int:
        return 30 * (self.model == "eegnet") if self.epochs is None else self.epochs

    def open_model(self) -> Model | None:
        if self.model is None:
            raise ValueError("To fit again, use set_params(model=...) to give a start.")
        if not self._function and self.model not in BASELINES:
            return resolve(cast(ModelLike, self.model), seed=self.seed)
        if self.n_epochs:
            raise ValueError(f"{self.model} has no weights; leave out epochs.")
        return None

    def outputs(self, X: EEG, refuse: bool = True) -> np.ndarray:
        """(windows, outputs): the probabilities of the classes, or the measurements.

        Unless it may ``refuse``, windows that have no right answer get the prior.
        """
        check_is_fitted(self)
        trained, readouts = self.card_.preprocessing, self.readouts_
        target = (self.card_ if readouts else cast(Model, self.model_).card).target
        windows, domain = with_people(opened(X), trained), cast(Target, target).domain
        if not self._within_subject:
            self._labelled.check_new_people(windows)
        bands = readouts.bands if readouts else [WHOLE]
        if isinstance(X, Windows):
            if not (domain and domain.invariant):
                trained.check_same_filters(X.preprocessing)
            bands = bands_passed(bands, trained, X.preprocessing)
        if readouts is None:
            assert self.model_ is not None
            ordered = to_windows(windows, self.model_.card.preprocessing)
            return predict_windows(self.model_, ordered, refuse)
        features = self._features(domain) if domain else self._format_1_features()

        def read(part: Windows, view: View) -> np.ndarray:
            probe, starts = readouts[view.band], range(0, len(part), 2048)
            blocks = (features(part[start : start + 2048], view) for start in starts)
            return np.vstack([probe.predict(b, is_regressor(self)) for b in blocks])

        return answer(domain, windows, bands, read, refuse)

    def extractor(self, domain: Domain | None = None) -> Extractor:
        name = "plain" if self.model_ and self.plain else self.model
        baselines = BASELINES.get(name, ()) if isinstance(name, str) else ()
        if self._stacks:
            baselines += BASELINES["waveform"]
        if domain:
            timed = partial(waveform_features, n_times=domain.n_times)
            baselines = tuple(timed if f is waveform_features else f for f in baselines)
        widest = (0, domain.top) if domain else WHOLE
        return Extractor(self.model_ or self._function, self.pooling, baselines, widest)

    @property
    def _stacks(self) -> bool:
        """Whether the waveform has a probe of its own, beside the pooled features'."""
        model = self.model_
        return bool(model and self.plain and isinstance(model.network, PatchFlow))

    @property
    def _function(self) -> FeatureFunction | None:
        own = callable(self.model) and not isinstance(self.model, Model)
        return cast(FeatureFunction, self.model) if own else None

    def _features(self, domain: Domain) -> Callable[..., Blocks]:
        extractor, stored = self.extractor(domain), self.stored_features
        return partial(stored, extractor) if stored else extractor

    def _format_1_features(self) -> Extractor:
        """It took one covariance of any number of channels."""
        now, whole = self.extractor(), {riemann_features: log_covariances}
        return replace(now, baselines=tuple(whole.get(f, f) for f in now.baselines))

    def _training_windows(
        self, X: EEG, y: ArrayLike | None, usual: Preprocessing
    ) -> Windows:
        wanted = X.preprocessing if isinstance(X, Windows) else usual
        channels = wanted.channels if self.channels is None else self.channels
        if self.channels is None and not isinstance(X, Windows):
            given, model = scalp_channels(X), self.model_
            # A frozen network whose weights are tied to a montage can read no other.
            if not model or self.n_epochs or model.reads(given):
                channels = given
        windows = with_people(X, replace(wanted, channels=tuple(map(str, channels))), y)
        if not self.n_epochs and not self.stored_features:
            self.extractor().check_size(windows)
        if not len(windows) or not (blank := find_blank(windows)).any():
            return windows
        if blank.all():
            refuse_blank(windows, blank)
        logger.warning("%d windows are flat or NaN, and are left out.", blank.sum())
        return windows[~blank]

    def _is_invariant(
        self, windows: Windows, truth: np.ndarray, people: np.ndarray | None
    ) -> bool:
        if self.invariant is not None or self._function:
            return bool(self.invariant)
        if needed := needs_reference_or_gain(windows, truth, people):
            logger.warning(
                "The labels lie in the amplitude, or in what all electrodes share. So "
                "the EEG is read as recorded, and needs the same reference and gain."
            )
        return not needed

    def _fit_readouts(
        self,
        windows: Windows,
        truth: np.ndarray,
        people: np.ndarray | None,
        domain: Domain,
    ) -> ReadOuts:
        features, penalty = self._features(domain), self.C and 1 / self.C
        if not self.stored_features:
            features = partial(features, known={})

        def fit(band: PassBand) -> Probe:
            blocks = features(windows, View(band, domain.invariant))
            groups = [blocks[:-1], blocks[-1:]] if self._stacks else [blocks]
            return fit_stack(groups, truth, people, penalty)

        bands = [*filter(self.extractor(domain).reads, bands_below(domain.top))]
        return ReadOuts(bands, fit, {bands[0]: fit(bands[0])})


class Classifier(ClassifierMixin, Estimator):
    """Classify EEG windows: ``Classifier().fit(epochs, y).predict(others)``.

    By default the network stays frozen. A class-balanced ridge regression reads its
    features, with each band's covariance and each channel's spectrum beside them. The
    probabilities are calibrated for classes that are equally common.

    EEG with another reference, gain, sample rate or pass band is read in the band that
    it shares with the training windows. Flat windows are refused, and so is EEG with
    too little band or length. What is unlike the training EEG gets about the prior.

    Parameters
    ----------
    model
        A model, its folder, a shipped name or a preset. Or ``"band-power"``,
        ``"riemann"``, ``"plain"`` or ``"waveform"`` features. Or your own function
        from an array like ``Windows.data`` to features, which must treat each window
        on its own.
    pooling
        As in :func:`embed`.
    plain
        Whether a frozen network has the ``"plain"`` features beside its own. A
        patch model then has the ``"waveform"`` too, weighted by what that adds.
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
        The electrodes to read. By default those of the ``Windows``, and for any other
        source all its scalp electrodes that are not marked bad.
    invariant
        Whether each window gets the average reference and one amplitude, so that
        neither matters. By default it does, unless ``model`` is your function or the
        labels can hardly be told without them. Then input is refused whose reference
        or gain evidently differs.
    within_subject
        Allow new windows of people whose labels ``fit`` has had. Ids come from
        ``Windows``, or from the column ``subject`` of ``epochs.metadata``.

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
