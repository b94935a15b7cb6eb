"""Synthetic EEG from a flow model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any, cast

import mne
import numpy as np
import torch
from tqdm import tqdm

from bfm2._base import SFREQ, Json, Label
from bfm2._base.devices import mixed_precision
from bfm2._base.seeds import generator
from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.checkpoint.model import Model
from bfm2.data.convert import to_epochs
from bfm2.data.montage import standard_sites
from bfm2.flow.solve import ADAPTIVE, integrate
from bfm2.generation.flows import default_solver, flow_of
from bfm2.generation.limits import check_size
from bfm2.models.network import Network
from bfm2.models.patch_flow import PatchFlow
from bfm2.models.splitunet import MaskedUNet, SplitUNet


def sample(
    model: ModelLike,
    n: int,
    *,
    seconds: float | None = None,
    channels: Sequence[str] | None = None,
    label: Label = None,
    guidance: float = 1.0,
    seed: int = 0,
    method: str | None = None,
    steps: int | None = None,
    tolerance: float = 1e-4,
) -> mne.EpochsArray:
    """Generate ``n`` windows of EEG, as MNE epochs in volts.

    Parameters
    ----------
    seconds
        Length of each, up to an hour; by default that of the training windows.
    channels
        For a patch model, any electrodes of the 10-05 system; by default its own.
    label, guidance
        The class to generate, for a model pretrained with ``conditional=True``. A
        guidance of 1 aims at the class as it is, more exaggerates it, and 0 ignores it.
        The epochs' ``event_id`` names it, with a code of its own for each class.
    seed
        With a window's position and label, decides its noise. Asking for more keeps the
        first.
    method, steps, tolerance
        ``"euler"``, ``"adams"``, ``"midpoint"`` or ``"rk4"`` with a number of steps, or
        the adaptive ``"dopri5"`` or ``"bosh3"`` with a tolerance. By default a shaped
        model takes 1 midpoint step (4 of Euler's), and the paper's 16. A patch model
        takes 8 of Adams's.

    Examples
    --------
    >>> bfm2.sample("bfm2-small", 2, seconds=1).get_data().shape
    (2, 19, 200)
    """
    model = resolve(model, trained_to="sample")
    solver: Json = {"method": method, "tolerance": tolerance}
    solver |= {} if steps is None else {"steps": steps}
    settings = model.card.preprocessing
    if channels is not None:
        settings = replace(settings, channels=cast(tuple[str, ...], channels))
        if unknown := [*{*settings.channels} - {*standard_sites(), *model.channels}]:
            raise ValueError(f"{sorted(unknown)} are no sites of the 10-05 system.")
    *_, x_1 = trajectories(
        model, n, (0, 1), seconds, seed, label, guidance, settings.channels, **solver
    )
    epochs = to_epochs(x_1, settings)
    if classes := model.network.classes:
        name, code = _event([*classes], label)
        epochs.events[:, 2], epochs.event_id = code, {name: code}
    return epochs


def trajectories(
    model: Model,
    n: int,
    times: Sequence[float],
    seconds: float | None = None,
    seed: int = 0,
    label: Label = None,
    guidance: float = 1.0,
    channels: Sequence[str] | None = None,
    **solver: Any,
) -> np.ndarray:
    """The flow from noise at each time: (times, n, channels, samples), in 100 µV."""
    network = model.network
    masked = isinstance(network, MaskedUNet)
    if not isinstance(network, SplitUNet | PatchFlow) or masked or model.card.target:
        raise ValueError("Only a flow model that has not been fine-tuned can sample.")
    seconds = model.card.preprocessing.seconds if seconds is None else seconds
    if not (isinstance(n, Integral) and n >= 1 and 0.5 < seconds * SFREQ < np.inf):
        raise ValueError(f"Cannot generate {n} windows of {seconds} s.")
    channels = channels or model.channels
    shape = (len(channels), round(seconds * SFREQ))
    check_size(
        "sample", windows=n, seconds=seconds, channels=shape[0],
        values=int(n) * prod(shape), bytes_per_value=4 * len(times) + 12,
    )  # fmt: skip
    index = _class_index(network, label, guidance)
    flow = flow_of(model, channels, shape[1], index, guidance)
    solver = default_solver(model, solver.pop("method", None)) | solver
    keys = () if index is None else (index,)  # Else classes would share waveforms.
    # An adaptive solver steers by the whole batch, which would tie windows together.
    alone = solver.get("method") in ADAPTIVE
    size = 1 if alone else network.windows_per_pass(shape, model.device)
    paths = np.empty((len(times), n, *shape), np.float32)
    for start in tqdm(range(0, n, size), unit="batch", delay=2):
        places = range(start, min(n, start + size))
        x_0 = torch.stack([flow.noise(generator(seed, i, *keys)) for i in places])
        # bfloat16's rounding is above any useful tolerance.
        precision = nullcontext() if alone else mixed_precision(model.device)
        with precision:
            path = integrate(flow.field, x_0.to(model.device), times, **solver)
        paths[:, start : start + size] = flow.to_eeg(path).cpu().numpy()
    return paths


def _class_index(network: Network, label: Label, guidance: float) -> int | None:
    if label is None:
        if guidance != 1:
            raise ValueError("guidance needs a label to guide towards.")
        return None
    if not (classes := [*network.classes]):
        raise ValueError("This model knows no labels; pretrain with conditional=True.")
    if label not in classes:
        raise ValueError(f"label is {label!r}; the model knows {classes}.")
    if not 0 <= guidance < np.inf:
        raise ValueError(f"guidance must be 0 or more, not {guidance}.")
    return classes.index(label)


def _event(classes: list[Label], label: Label) -> tuple[str, int]:
    """A label's name and code. Whole numbers are their own; others count from 1."""
    numbers = [c for c in classes if isinstance(c, int) and 0 <= c < 2**31 - 1]
    codes = numbers if numbers == classes else range(1, len(classes) + 1)
    if label is None:
        return "unlabelled", max(codes) + 1
    return str(classes[index := classes.index(label)]), int(codes[index])
