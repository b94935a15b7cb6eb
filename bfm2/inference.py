"""Using a trained model on recordings: embeddings, predictions and their scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bfm2.data.convert import to_array
from bfm2.data.windows import SFREQ, Windows
from bfm2.hardware import reusing_memory
from bfm2.model import Model
from bfm2.models.heads import HEADS, POOLINGS
from bfm2.training.supervised import pooled_passes, predictions, score


def embed(
    model: Model,
    source: Any,
    *,
    pooling: str | None = None,
    channels: Sequence[str] | None = None,
    seconds: float | None = None,
) -> np.ndarray:
    """One feature vector for each window: (windows, features).

    Parameters
    ----------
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
    """
    if not isinstance(model, Model):
        raise TypeError(f"embed needs a model from bfm2.load, not {type(model)}.")
    pooling = pooling or model.network.pooling
    if pooling not in (known := ["layers", *POOLINGS]):
        raise ValueError(f"pooling is {pooling!r}; use one of {known}.")
    if channels is None:
        channels = source.channels if isinstance(source, Windows) else model.channels
    wanted = replace(model.card.preprocessing, channels=tuple(channels))
    passes = pooled_passes(
        model, to_array(source, wanted, seconds), pooling, wanted.channels
    )
    with reusing_memory(model.device):
        return np.concatenate([features.cpu().numpy() for features in passes])


def predict(model: Model, source: Any) -> np.ndarray:
    """A fine-tuned model's output for each window of ``source`` (as in :func:`embed`).

    That is a probability for each of ``model.card.target.classes``, or the predicted
    measurements: (windows, outputs).
    """
    target, preprocessing = model.card.target, model.card.preprocessing
    if target is None:
        raise ValueError("This model has no head; fine-tune it first, or use embed.")
    if isinstance(source, Windows):
        preprocessing.check_same_filters(source.preprocessing)
    data = to_array(source, preprocessing)
    seconds = data.shape[-1] / SFREQ
    if HEADS[target.head] == "flatten" and seconds != preprocessing.seconds:
        raise ValueError(
            f"The {target.head} head reads windows of {preprocessing.seconds:g} s, "
            f"and these last {seconds:g} s."
        )
    files = source.table["file"] if isinstance(source, Windows) else np.zeros(len(data))
    return predictions(model, data, np.asarray(files))


def evaluate(
    model: Model, test: Windows, *, allow_seen: bool = False
) -> dict[str, float]:
    """Score a fine-tuned model on labelled windows of people whom it has not seen.

    ``allow_seen`` lifts that check, for splits that are within subjects by design.
    """
    if not allow_seen:
        model.card.check_unseen(test)
    predicted = predict(model, test)
    assert model.card.target is not None
    return score(test.table["label"], predicted, model.card.target)
