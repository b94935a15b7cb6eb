"""Pretraining without labels, by whichever objective belongs to the model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from bfm2._base import Json
from bfm2._base.devices import mixed_precision, pick_device
from bfm2._base.seeds import generator
from bfm2._base.tensors import read_rows
from bfm2.checkpoint.loading import ModelLike, load, resolve, untrained
from bfm2.checkpoint.model import Model
from bfm2.checkpoint.presets import PRESETS, get_preset
from bfm2.checkpoint.target import Target, describe_labels, encode_labels
from bfm2.data.pooling import pool, shared_channels
from bfm2.data.windows import Windows
from bfm2.evaluation.splits import check_disjoint, hold_out, subject_groups
from bfm2.models.shaped import ShapedUNet
from bfm2.training.batches import Batch
from bfm2.training.flow_matching import ArcMatching, FlowMatching
from bfm2.training.loop import Plan, train
from bfm2.training.masked import (
    CodePrediction,
    MaskedReconstruction,
    SpectrumPrediction,
)
from bfm2.training.objective import Objective
from bfm2.training.patch_matching import PatchMatching
from bfm2.training.run_folder import STATE_FILE

OBJECTIVES: dict[str, type[Objective]] = {
    "splitunet": FlowMatching,
    "shaped": ArcMatching,
    "patch": PatchMatching,
    "masked": MaskedReconstruction,
    "cbramod": MaskedReconstruction,
    "labram": CodePrediction,
    "labram-tokenizer": SpectrumPrediction,
}
VALIDATION_WINDOWS, PRIOR_WINDOWS = 128, 4000


def pretrain(
    windows: Windows | Sequence[Windows],
    out: str | Path,
    *,
    model: str = "shaped-small",
    steps: int = 2000,
    validation: Windows | float = 0.1,
    conditional: bool = False,
    settings: Json | None = None,
    tokenizer: ModelLike | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    compile: bool | None = None,
    save_every: float = 60,
    **recipe: Any,
) -> Model:
    """Pretrain a model, and return it.

    Calling it again resumes the run in ``out``, and more ``steps`` continue it. Other
    settings or data are refused. Under ``torchrun`` the processes share each batch.

    Parameters
    ----------
    windows
        From :func:`prepare`. Those that are not ``clean`` are skipped. A patch model
        learns from those too, and takes a list of cohorts with different montages.
    out
        Folder for the checkpoint, the record and the losses.
    model
        A preset, such as ``"splitunet"`` (the paper's) or ``"cbramod-small"``.
    steps
        Optimiser steps in all.
    validation
        Windows of other subjects, or the share of subjects to hold out. A share holds
        out nobody if there are no subject ids, or only one subject.
    conditional
        For a shaped or patch model: learn the labels too, for :func:`sample`.
    settings
        Arguments of the network that differ from the preset's.
    tokenizer
        For LaBraM. By default one is trained first, for as many steps,
        by its own preset's recipe.
    seed
        Decides the first weights, the batches and the noise.
    device
        By default a GPU if there is one, where training is in mixed precision.
    compile
        Whether to use ``torch.compile``; by default, from 5,000 steps on a GPU
        where it works.
    save_every
        Seconds between checkpoints.
    **recipe
        Fields of :class:`Recipe` that differ from the preset's.

    Examples
    --------
    >>> bfm2.pretrain(train, "run/", model="splitunet-tiny", steps=2).channels
    ('C3', 'C4', 'O1', 'O2')
    """
    if model not in PRESETS:
        raise ValueError(
            f"pretrain starts from random weights, so model must be a preset: "
            f"{[*PRESETS]}. To go on with a run, repeat its call."
        )
    preset, device = get_preset(model), pick_device(device)
    if preset.pretraining is None:
        raise ValueError(
            f"{model} learns from labels only; use finetune or Classifier."
        )
    chosen, out = preset.pretraining.but(**recipe), Path(out).expanduser()
    kind = OBJECTIVES[preset.architecture]
    cohorts = [*windows] if isinstance(windows, Sequence) else [windows]
    if not all(isinstance(cohort, Windows) for cohort in cohorts):
        raise TypeError(f"Expected windows from bfm2.prepare, not {type(windows)}.")
    if len(cohorts) > 1 and not kind.takes_any_eeg:
        raise ValueError(f"{model} takes one cohort; prepare the recordings together.")
    whole = cohorts[0] if len(cohorts) == 1 else pool(cohorts)
    training, held_out = _divide(whole, validation, seed, kind.takes_any_eeg)
    labels = None
    if conditional:
        if preset.architecture not in ("shaped", "patch"):
            raise ValueError(
                f"{model} cannot be conditional; use a shaped or patch model."
            )
        classes = describe_labels(training.table["label"], regression=False)
        labels = encode_labels(training.table["label"], Target("", 0, **classes))
        settings = {**(settings or {}), **classes}
    own = replace(whole.preprocessing, channels=shared_channels(cohorts))
    start = untrained(model, own, settings=settings, seed=seed)
    card, extras = start.card.having_seen(training), dict[str, Any]()
    if kind.takes_any_eeg:  # Its batches vary in shape, and each would be compiled.
        extras, compile = {"pooled": whole.channels}, compile or False
    tokenizer = resolve(tokenizer, trained_to="give codes") if tokenizer else None
    if preset.tokenizer:
        tokenizer = tokenizer or _own_tokenizer(
            training, out, model=preset.tokenizer, steps=steps, seed=seed,
            validation=held_out or 0, device=device, compile=compile,
            save_every=save_every, settings={"n_codes": _n_codes(start)},
        )  # fmt: skip
        _check_codebook(start, tokenizer)
        extras = {"tokenizer": deepcopy(tokenizer.network)}
        card = card.having_seen(tokenizer.card)
    elif tokenizer:
        raise ValueError(f"{model} uses no tokenizer.")
    start.card = card
    objective = kind(start.network, start.channels, **extras)
    per_pass = start.network.windows_per_pass((len(own.channels), own.n_times), device)
    if not (out / STATE_FILE).exists():
        if isinstance(start.network, ShapedUNet):
            _fit_prior(start.network, training, labels, seed)
        elif isinstance(objective, SpectrumPrediction):
            objective.start(_spread(training), generator(seed))

    def draw(rows: np.ndarray, source: Generator) -> Batch:
        known = () if labels is None else (torch.tensor(labels[rows]),)
        return objective.draw(read_rows(training.data, rows), source, *known)

    def validate(judged: Objective) -> dict[str, float]:
        """The same windows, noise and masks each time, so that scores compare."""
        assert held_out is not None
        x, source, total = _spread(held_out), generator(0), 0.0
        times = (torch.randperm(len(x), generator=source) + 0.5) / len(x)
        for rows in torch.arange(len(x)).split(chosen.micro_batch or per_pass):
            batch = judged.draw(x[rows], source)
            if isinstance(judged, FlowMatching | ArcMatching):  # Miss no peak in time.
                batch = (*batch[:2], times[rows])
            with mixed_precision(device):
                loss = judged(*(tensor.to(device) for tensor in batch))
            total += loss.item() * len(rows) / len(x)
        return {"validation_loss": total}

    def to_model(trained: Objective) -> Model:
        start.network = trained.network
        return start.eval()

    identity = {
        "model": model,
        "network": card.settings,
        "windows": training.identity,
        "validation": held_out and held_out.identity,
        "tokenizer": tokenizer and tokenizer.identity,
    }
    plan = Plan(
        objective, draw, len(training), per_pass, chosen, steps, seed, identity,
        to_model, validate if held_out else None, validate_every=max(50, steps // 20),
    )  # fmt: skip
    return train(plan, out, device, compile, save_every)


def _divide(
    windows: Windows, validation: Windows | float, seed: int, artefacts: bool
) -> tuple[Windows, Windows | None]:
    training = windows if artefacts else _clean(windows)
    if isinstance(validation, Windows):
        if validation.preprocessing != windows.preprocessing:
            raise ValueError(
                "The validation windows were prepared with other settings."
            )
        check_disjoint(windows, validation)
        return training, validation if artefacts else _clean(validation)
    known = training.table["subject"].notna().any()
    if validation and known and subject_groups(training).max() > 0:
        return hold_out(training, validation, seed)
    return training, None


def _clean(windows: Windows) -> Windows:
    if not windows.table["clean"].any():
        raise ValueError(
            f"None of the {len(windows)} windows is clean, and pretraining skips the "
            "others. windows.report says why; shorter windows pass more often."
        )
    return windows.select(windows.table["clean"].to_numpy())


def _spread(windows: Windows) -> Tensor:
    """A fixed sample, taken evenly from first to last."""
    count = min(len(windows), VALIDATION_WINDOWS)
    return read_rows(windows.data, np.linspace(0, len(windows) - 1, count).astype(int))


def _fit_prior(
    network: ShapedUNet, windows: Windows, labels: np.ndarray | None, seed: int
) -> None:
    """Fit on a random sample that has every class, and whose spectra fit in 400 MB."""
    count = min(PRIOR_WINDOWS, 10**8 // len(network.prior.mean))
    rows = np.random.default_rng(seed).permutation(len(windows))[:count]
    if labels is not None:
        rows = np.union1d(rows, np.unique(labels, return_index=True)[1])
    parts = np.array_split(rows, 1 + len(rows) // 32)
    network.prior.fit(
        (read_rows(windows.data, part) for part in parts),
        None if labels is None else labels[rows],
        seed,
    )


def _own_tokenizer(windows: Windows, out: Path, **arguments: Any) -> Model:
    if (out / STATE_FILE).exists():  # Its codes are in use, so it is finished for good.
        if not (out / "tokenizer").exists():
            raise ValueError(
                f"{out} holds a run of another model, or with another tokenizer. "
                "Restore those settings, or train in a new folder."
            )
        return load(out / "tokenizer")
    return pretrain(windows, out / "tokenizer", **arguments)


def _n_codes(model: Model) -> int:
    return model.card.settings.get("n_codes", 8192)


def _check_codebook(model: Model, tokenizer: Model) -> None:
    if tokenizer.card.architecture != "labram-tokenizer":
        raise ValueError(f"{tokenizer.card.preset} is not a tokenizer.")
    predicted, known = _n_codes(model), _n_codes(tokenizer)
    if predicted != known:
        raise ValueError(
            f"The model predicts {predicted} codes and the tokenizer has {known}; "
            f"pass settings={{'n_codes': {known}}}."
        )
