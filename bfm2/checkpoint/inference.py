"""Using a trained model on recordings: embeddings, predictions and their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from bfm2._base import SFREQ, WindowArray
from bfm2._base.devices import full_precision
from bfm2._base.tensors import read_rows
from bfm2.checkpoint.domain import answer
from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.checkpoint.model import Model
from bfm2.checkpoint.target import score
from bfm2.checkpoint.views import WHOLE, View
from bfm2.data.convert import EEG, to_array, to_windows
from bfm2.data.limits import check_limit
from bfm2.data.windows import Windows
from bfm2.models.heads import HEADS, POOLINGS, SEQUENCE_LENGTH


def embed(
    model: ModelLike,
    source: EEG,
    *,
    pooling: str | None = None,
    channels: Sequence[str] | None = None,
    seconds: float | None = None,
) -> np.ndarray:
    """One feature vector for each window: (windows, features).

    Parameters
    ----------
    model
        A :class:`Model`, its folder, a shipped name, or a preset with random weights.
    source
        :class:`Windows`, MNE ``Epochs``, an MNE ``Raw`` or a file. Units, sample rate,
        filters and channel order are taken care of.
    pooling
        ``"layers"``, a SplitUNet's default, gives the log variance over time of each
        feature of every level at each electrode. The others read the last layer:
        ``"moments"``, the rivals' default, gives its means and log variances, and the
        paper's are ``"mean"``, over electrodes and time, and ``"flatten"``.
    channels
        The electrodes to read. By default those of the ``Windows``, and for any other
        source the model's own.
    seconds
        Length of the windows cut from a continuous recording; by default the model's.

    Examples
    --------
    >>> bfm2.embed("bfm2-small", "cohort/sim-00_rest.edf", seconds=2).shape
    (2, 3040)
    """
    model = resolve(model)
    pooling = pooling or model.network.pooling
    if pooling not in (known := ["layers", *POOLINGS]):
        raise ValueError(f"pooling is {pooling!r}; use one of {known}.")
    if channels is None:
        channels = source.channels if isinstance(source, Windows) else model.channels
    wanted = replace(model.card.preprocessing, channels=tuple(channels))
    data = to_array(source, wanted, seconds)
    passes = pooled_passes(model, data, pooling, wanted.channels)
    return np.concatenate([features.cpu().numpy() for features in passes])


def predict(model: ModelLike, source: EEG) -> np.ndarray:
    """A fine-tuned model's output for each window of ``source`` (as in :func:`embed`).

    That is a probability for each of ``model.card.target.classes``, or the predicted
    measurements: (windows, outputs). Flat windows are refused, and so is EEG that is
    shorter than the training windows or was evidently processed otherwise. Any other
    input that is unlike them gets about the prior.

    Examples
    --------
    >>> bfm2.predict(bfm2.finetune("eegnet", train, None, None, epochs=1), test).shape
    (8, 2)
    """
    model = resolve(model, trained_to="predict")
    target, preprocessing = model.card.target, model.card.preprocessing
    if target is None:
        raise ValueError("This model has no head; fine-tune it first, or use embed.")
    if isinstance(source, Windows):
        preprocessing.check_same_filters(source.preprocessing)
    return predict_windows(model, to_windows(source, preprocessing))


def predict_windows(model: Model, windows: Windows, refuse: bool = True) -> np.ndarray:
    """:func:`predict`. Unless it may ``refuse``, what has no answer gets the prior."""
    target, preprocessing = model.card.target, model.card.preprocessing
    assert target is not None
    seconds = windows.shape[2] / SFREQ
    if HEADS[target.head] == "flatten" and seconds != preprocessing.seconds:
        raise ValueError(
            f"The {target.head} head reads windows of {preprocessing.seconds:g} s, "
            f"and these last {seconds:g} s."
        )

    def read(part: Windows, view: View) -> np.ndarray:
        data = to_array(view.of(part), preprocessing)
        return predictions(model, data, part.table["file"].to_numpy())

    return answer(target.domain, windows, [WHOLE], read, refuse)


def evaluate(
    model: ModelLike, test: Windows, *, allow_seen: bool = False
) -> dict[str, float]:
    """Score a fine-tuned model on labelled windows of people whom it has not seen.

    ``allow_seen`` lifts that check, for splits that are within subjects by design.

    Examples
    --------
    >>> list(bfm2.evaluate(bfm2.finetune("eegnet", train, None, None, epochs=1), test))
    ['balanced_accuracy', 'kappa', 'weighted_f1', 'auroc', 'auc_pr']
    """
    model = resolve(model, trained_to="be evaluated")
    if not allow_seen:
        model.card.check_unseen(test)
    predicted = predict(model, test)
    assert model.card.target is not None
    return score(test.table["label"], predicted, model.card.target)


def sequences(files: np.ndarray) -> list[np.ndarray]:
    """Rows in groups of 20 neighbours from one file, whose last may be shorter."""
    starts = np.flatnonzero(files[1:] != files[:-1]) + 1
    return [
        rows[first : first + SEQUENCE_LENGTH]
        for rows in np.split(np.arange(len(files)), starts)
        for first in range(0, len(rows), SEQUENCE_LENGTH)
    ]


@torch.no_grad()
def pooled_passes(
    model: Model, data: WindowArray, pooling: str, channels: Sequence[str] | None = None
) -> Iterator[Tensor]:
    """Pooled features of ``data``, as many windows at a time as fit in memory."""
    advice = "Pass shorter windows, or fewer channels."
    check_limit(
        "values in a window for a network", data.shape[1] * data.shape[2], advice
    )
    size = model.network.windows_per_pass(data.shape, model.device)
    for start in range(0, len(data), size):
        x = read_rows(data, slice(start, start + size)).to(model.device)
        with full_precision(model.device):
            pooled = model.pooled(x, pooling, channels)
        yield pooled


@torch.no_grad()
def predictions(
    model: Model, data: WindowArray | Tensor, files: np.ndarray
) -> np.ndarray:
    """Probabilities or measurements from windows, or from their pooled features."""
    target = model.card.target
    assert target is not None

    def passes(part: WindowArray | Tensor) -> Iterator[Tensor]:
        if isinstance(part, Tensor):
            return (rows.to(model.device) for rows in part.split(256))
        return pooled_passes(model, part, HEADS[target.head])

    groups = passes(data)
    if target.head == "sequence":
        groups = (torch.cat([*passes(data[rows])]) for rows in sequences(files))
    with full_precision(model.device):
        said = torch.cat([model.head(group[None])[0] for group in groups])
    outputs = said.cpu().numpy().astype(float)  # Apple's GPUs have no float64.
    return softmax(outputs, 1) if target.classes else outputs * target.sd + target.mean
