"""Fine-tuning on labelled windows, with every choice made on validation subjects."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from bfm2._base import WindowArray
from bfm2._base.devices import pick_device
from bfm2._base.seeds import seeded
from bfm2._base.tensors import read_rows
from bfm2.checkpoint.domain import Domain
from bfm2.checkpoint.inference import pooled_passes, predictions, sequences
from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.checkpoint.model import Model
from bfm2.checkpoint.presets import get_preset
from bfm2.checkpoint.recipe import FineTuning
from bfm2.checkpoint.target import Target, describe_labels, encode_labels, score
from bfm2.checkpoint.views import View
from bfm2.data.convert import to_windows
from bfm2.data.windows import Windows
from bfm2.evaluation.metrics import balancing_weights
from bfm2.evaluation.splits import check_disjoint
from bfm2.models.heads import HEADS, SEQUENCE_LENGTH
from bfm2.training import loop
from bfm2.training.batches import Batch
from bfm2.training.supervised import Supervised

#: A frozen network's features are computed once, if they take no more bytes than this.
FEATURE_MEMORY = 2**31


def finetune(
    model: ModelLike,
    train: Windows,
    validation: Windows | None,
    out: str | Path | None,
    *,
    epochs: int = 40,
    regression: bool = False,
    within_subject: bool = False,
    invariant: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    compile: bool | None = None,
    save_every: float = 60,
    _inputs: dict[str, WindowArray | Tensor] | None = None,
    **recipe: Any,
) -> Model:
    """Train a copy of ``model`` to predict the windows' labels, and return it.

    The run in ``out`` resumes as in :func:`pretrain`; ``None`` saves nothing.

    Parameters
    ----------
    model
        As in :func:`embed`, on any montage. A head that fits the task is kept.
    train, validation
        Labelled windows of different subjects. The epoch that scores best on
        ``validation`` is kept, or the last if that is ``None``.
    regression
        Whether the labels are measurements rather than classes.
    within_subject
        Allow the same people on both sides, as a few published splits have them.
    invariant
        Take the average reference and one amplitude for each window, now and in
        :func:`predict`, as :class:`Classifier` does. No paper's protocol does.
    **recipe
        Fields of :class:`FineTuning` that differ from those of the model's paper.

    Examples
    --------
    >>> bfm2.finetune("eegnet", train, validation, None, epochs=1).card.target.classes
    ('rest', 'task')
    """
    model = resolve(model, seed=seed)
    chosen = get_preset(model.card.preset).finetuning.but(**recipe)
    device, frozen = pick_device(device), chosen.last_blocks == 0
    if validation is not None:
        train.preprocessing.check_same_filters(validation.preprocessing)
        if validation.data.shape[2] != train.data.shape[2]:
            raise ValueError("The training and validation windows differ in length.")
        if not within_subject:
            check_disjoint(train, validation)
    with seeded(seed):
        tuned = _with_head(model, train, chosen.head, regression).to(device)
    for part in filter(None, (train, validation)):
        tuned.card = tuned.card.having_seen(part)
    target = tuned.card.target
    assert target is not None
    labels, examples = (
        encode_labels(train.table["label"], target),
        _examples(train, target),
    )
    if regression:
        truth = torch.from_numpy((labels - target.mean) / target.sd).float()
    else:
        truth = torch.from_numpy(labels)
    weights = torch.ones(len(truth))
    if chosen.balanced and not regression:
        weights = torch.from_numpy(len(labels) * balancing_weights(labels)).float()
    prior = target.prior
    if not (chosen.balanced or regression):
        prior = np.bincount(labels) / len(labels)
    seen = to_windows(train, tuned.card.preprocessing)  # In the network's order.
    target = replace(target, domain=Domain.of(seen, labels, invariant, prior))
    tuned.card = replace(tuned.card, target=target)
    parts = {"train": train} | ({"validation": validation} if validation else {})
    feature_bytes = 4 * target.size * sum(map(len, parts.values()))
    cached = frozen and feature_bytes <= FEATURE_MEMORY

    ready = {} if _inputs is None else _inputs

    def inputs(part: str) -> WindowArray | Tensor:
        """Made on first use, which a finished run never gets to."""
        if part not in ready:
            windows = to_windows(parts[part], tuned.card.preprocessing)
            data = View(invariant=invariant).of(windows).data
            passes = pooled_passes(tuned, data, HEADS[target.head])
            ready[part] = torch.cat([p.cpu() for p in passes]) if cached else data
        return ready[part]

    def draw(rows: np.ndarray, _: Generator) -> Batch:
        picked = examples[rows].ravel()
        data = inputs("train")
        x = data[picked] if isinstance(data, Tensor) else read_rows(data, picked)
        return x.unflatten(0, (len(rows), -1)), truth[picked], weights[picked]

    def validate(judged: Supervised) -> dict[str, float]:
        assert validation is not None
        files = validation.table["file"].to_numpy()
        predicted = predictions(judged.model, inputs("validation"), files)
        return score(validation.table["label"], predicted, target)

    select = "r2" if regression else chosen.select
    if select == "auroc" and len(target.classes) != 2:
        select = "kappa"
    if validation is not None:  # Fail now, not after the first epoch.
        guess = np.ones((len(validation), len(target.classes or target.mean)))
        if select not in (known := score(validation.table["label"], guess, target)):
            raise ValueError(f"select is {select!r}; use one of {[*known]}.")
    per_epoch = math.ceil(len(examples) / chosen.batch_size)
    per_pass = tuned.network.windows_per_pass(train.shape, device) // examples.shape[1]
    identity = {
        "model": model.identity,
        "windows": train.identity + ", invariant" * invariant,
        "validation": validation and validation.identity,
        "regression": regression,
        "select_on": select,
    }
    plan = loop.Plan(
        Supervised(tuned, frozen, chosen.label_smoothing), draw, len(examples),
        len(examples) if cached else max(1, per_pass), chosen, epochs * per_epoch, seed,
        identity, to_model=lambda trained: trained.model,
        validate=validate if validation else None, validate_every=per_epoch,
        select=select if validation else None, rate_of=_freeze_and_rate(tuned, chosen),
    )  # fmt: skip
    return loop.train(plan, out, device, compile, save_every)


def _with_head(model: Model, train: Windows, head: str, regression: bool) -> Model:
    if head not in HEADS:
        raise ValueError(f"head is {head!r}; use one of {[*HEADS]}.")
    bare = model.for_windows(train.preprocessing)
    size = next(pooled_passes(bare, train.data[:1], HEADS[head])).shape[1]
    target = Target(head, size, **describe_labels(train.table["label"], regression))
    tuned = Model(replace(bare.card, target=target))
    tuned.network = bare.network
    if (model.card.target, model.channels) == (target, tuned.channels):
        tuned.head.load_state_dict(model.head.state_dict())
    return tuned


def _examples(train: Windows, target: Target) -> np.ndarray:
    """The rows that make up each training example: one window, or a whole sequence."""
    if target.head != "sequence":
        return np.arange(len(train))[:, None]
    found = sequences(train.table["file"].to_numpy())
    if not (whole := [rows for rows in found if len(rows) == SEQUENCE_LENGTH]):
        raise ValueError(f"No file has the {SEQUENCE_LENGTH} windows of a sequence.")
    return np.stack(whole)


def _freeze_and_rate(model: Model, recipe: FineTuning) -> Callable[[str], float]:
    """Freeze what is not to be trained; return each parameter's relative rate."""
    n_blocks, trained = len(getattr(model.network, "blocks", ())), recipe.last_blocks
    if not n_blocks and (trained or recipe.layer_decay != 1):
        raise ValueError(f"{model.card.preset} has no transformer blocks to count.")

    def from_top(name: str) -> int:
        """1 for the last block, and n_blocks + 1 for the patch embedding."""
        block = re.search(r"\bblocks\.(\d+)", name)
        return n_blocks - int(block[1]) if block else n_blocks + 1

    for name, parameter in model.network.named_parameters():
        too_deep = trained is not None and from_top(name) > trained
        if too_deep or name.startswith(model.network.pretraining_only):
            parameter.requires_grad_(False)

    def rate_of(name: str) -> float:
        if name.startswith("model.head"):
            return recipe.head_rate_factor
        exempt = name.endswith("time_table")  # As in LaBraM's own recipe.
        return 1.0 if exempt else recipe.layer_decay ** from_top(name)

    return rate_of
