"""One table that says how far generated EEG can be trusted."""

from collections.abc import Mapping

import mne
import numpy as np
import pandas as pd
import torch

from bfm2._base import WindowArray
from bfm2._base.devices import pick_device
from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.checkpoint.model import Model
from bfm2.data.convert import to_array
from bfm2.data.windows import Windows
from bfm2.evaluation.memorisation import nearest_distance
from bfm2.evaluation.realism import classifier_auroc, describe, differences
from bfm2.evaluation.splits import check_disjoint, subject_groups
from bfm2.evaluation.surrogates import matched_gaussian, phase_randomised
from bfm2.generation.limits import check_size
from bfm2.generation.sampling import trajectories

FOLDS, FEWEST, COPY = 4, 8, 0.7
REAL = "real against real"

type Generated = ModelLike | Windows | mne.BaseEpochs


def audit(
    generated: Generated | Mapping[str, Generated],
    train: Windows,
    held_out: Windows,
    *,
    n: int = 256,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> pd.DataFrame:
    """Compare generated windows with real ones of held-out subjects, beside controls.

    Parameters
    ----------
    generated
        A flow model, ``Epochs`` such as :func:`sample` returns, or a dictionary that
        names several. A model also gets a row for its prior, with no training.
    train
        The windows that the generator learned from, among which copies are sought.
    held_out
        Windows of at least two other people. Only clean windows are used, of both.
    n
        Windows in each row. The scores shrink as it grows, so compare only at equal
        ``n``. It is lowered to what the sets can supply, and the table says so.
    device
        Where to search for copies; by default a GPU if there is one.

    Returns
    -------
    A row for each control and candidate. ``band power``, ``kurtosis`` and ``bursts``
    are W1 distances, and ``correlation`` and ``coherence`` are mean errors: all best at
    0. ``AUROC`` is best at 0.5. ``nearest`` is the median distance to the nearest
    training window, as a ratio to that of held-out windows. ``copies`` is the share
    that is nearer than 0.7 of the held-out median.

    Examples
    --------
    >>> train, held_out = bfm2.grouped_folds(windows, 2)[0]
    >>> float(bfm2.audit(train, train, held_out, n=8).loc["model", "copies"])
    1.0
    """
    candidates = generated if isinstance(generated, Mapping) else {"model": generated}
    train, held_out = _checked(train, held_out)
    given = {name: _read(name, one, held_out) for name, one in candidates.items()}
    sizes = [len(x) for x in given.values() if not isinstance(x, Model)]
    n = min(n, len(train), len(held_out) // 2, *sizes)
    if n < FEWEST:
        raise ValueError(
            f"The audit needs at least {FEWEST} windows a row, and twice as many clean "
            f"held-out ones, but n and the sets allow {n}."
        )
    rng, seconds = np.random.default_rng(seed), held_out.preprocessing.seconds
    _, channels, samples = held_out.shape
    # A window's pairs of channels take about as much room as that many samples.
    values = n * channels * (samples + channels)
    check_size(
        "audit", windows=n, channels=channels, values=values, bytes_per_value=128
    )
    (reference, folds), (other, other_folds) = _two_shards(held_out, n, rng)
    seen = train.data[rng.permutation(len(train))[:n]]
    sets = {
        REAL: other,
        "training windows": seen,
        "matched Gaussian": matched_gaussian(seen, n, rng),
        "phase-randomised": phase_randomised(seen, rng),
    }
    for name, x in given.items():
        if name in sets:
            raise ValueError(f"{name!r} is the name of a control; choose another.")
        if isinstance(x, Model):
            ends = trajectories(x, n, (0, 1), seconds, seed)
            sets[f"{name}: prior"], sets[name] = ends
        else:
            sets[name] = x[np.sort(rng.permutation(len(x))[:n])]

    everything = np.concatenate([reference, *sets.values()], dtype=np.float32)
    distances = nearest_distance(everything, train.data, pick_device(device))
    usual, *nearest = distances.reshape(-1, n)
    real, rows = describe(reference), {}
    for (name, x), near in zip(sets.items(), nearest, strict=True):
        own = describe(x)
        own_folds = other_folds if name == REAL else rng.permutation(folds)
        rows[name] = {
            **differences(own, real),
            "AUROC": classifier_auroc(own, real, np.r_[own_folds, folds], seed),
            "nearest": np.median(near) / np.median(usual),
            "copies": np.mean(near < COPY * np.median(usual)),
            "windows": n,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _checked(train: Windows, held_out: Windows) -> tuple[Windows, Windows]:
    if not isinstance(train, Windows) or not isinstance(held_out, Windows):
        raise TypeError("train and held_out must be windows from bfm2.prepare.")
    if train.preprocessing != held_out.preprocessing:
        raise ValueError("train and held_out were prepared with different settings.")
    check_disjoint(train, held_out)
    train, held_out = (w.select(w.table["clean"].to_numpy()) for w in (train, held_out))
    return train, held_out


def _read(name: str, candidate: Generated, held_out: Windows) -> Model | WindowArray:
    """A model as it is, and anything else as an array like the held-out windows."""
    wanted = held_out.preprocessing
    if not isinstance(candidate, Windows | mne.BaseEpochs):
        candidate = resolve(candidate, trained_to="be audited")
        candidate.card.check_unseen(held_out)
        candidate.card.preprocessing.check_same_filters(wanted)
        if candidate.channels != wanted.channels:
            raise ValueError(
                f"Prepare the real windows with the channels of {name}, "
                f"{list(candidate.channels)}."
            )
        return candidate
    if isinstance(candidate, Windows):
        wanted.check_same_filters(candidate.preprocessing)
    x = to_array(candidate, wanted)
    if x.shape[2] != wanted.n_times:
        raise ValueError(
            f"The windows of {name} have {x.shape[2]} samples, and the real ones "
            f"{wanted.n_times}. Sample with seconds={wanted.seconds}."
        )
    return x


def _two_shards(
    held_out: Windows, n: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two disjoint sets of the same people, each window with its subject's fold."""
    rows = rng.permutation(len(held_out))[: 2 * n]
    people = subject_groups(held_out)[rows]
    order = np.argsort(people, kind="stable")
    rows, people = rows[order], people[order]
    in_both = np.intersect1d(people[::2], people[1::2])
    if len(in_both) < 2:
        raise ValueError("The classifier needs clean windows of two held-out subjects.")
    folds = np.searchsorted(in_both, people) % min(FOLDS, len(in_both))
    return [(held_out.data[rows[i::2]], folds[i::2]) for i in (0, 1)]
