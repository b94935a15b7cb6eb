"""From any way of naming a model to the model."""

import json
import logging
from pathlib import Path

import torch
from torch import Tensor

from bfm2._base import Json
from bfm2._base.devices import pick_device
from bfm2._base.files import to_json
from bfm2._base.seeds import seeded
from bfm2._base.tensors import read_tensors
from bfm2.checkpoint.card import Card
from bfm2.checkpoint.model import MODEL_FILE, Model
from bfm2.checkpoint.presets import ARCHITECTURES, PRESETS, get_preset
from bfm2.data.windows import Preprocessing

logger = logging.getLogger("bfm2")
SHIPPED = {
    name: Path(__file__).parents[1] / f"weights/{name}.safetensors"
    for name in ("bfm2-small", "bfm2-base")
}

#: A model, its folder or file, a shipped name, or a preset with random weights.
type ModelLike = Model | str | Path


def resolve(model: ModelLike, *, trained_to: str = "", seed: int = 0) -> Model:
    """The model that a call was given. ``trained_to`` do something, it is no preset."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | Path):
        raise TypeError(
            f"model must be a Model, a folder or a name, not {type(model).__name__}."
        )
    # A run's folder is often named after its preset, and is then what is meant.
    if model not in PRESETS or Path(model, MODEL_FILE).exists():
        return load(model)
    if trained_to:
        raise ValueError(
            f"{model!r} is a preset, whose weights are random, so it cannot "
            f"{trained_to}. Train it first, and pass the model or its folder."
        )
    if get_preset(str(model)).pretraining:
        logger.warning("%r is a preset, so it starts from random weights.", model)
    return untrained(str(model), seed=seed).to(pick_device())


def untrained(
    name: str,
    preprocessing: Preprocessing | None = None,
    *,
    settings: Json | None = None,
    seed: int = 0,
) -> Model:
    """The named model with random weights: the control for any pretrained one.

    ``settings`` overrides the arguments of its network.

    Examples
    --------
    >>> sum(weights.numel() for weights in bfm2.untrained("cbramod-tiny").parameters())
    34800
    """
    preset, preprocessing = get_preset(name), preprocessing or Preprocessing()
    chosen = json.loads(to_json({**preset.settings, **(settings or {})}))
    network = ARCHITECTURES[preset.architecture]
    chosen = network.for_montage(chosen, preprocessing.channels)
    with seeded(seed):
        return Model(Card(name, preset.architecture, chosen, preprocessing)).eval()


def load(path: str | Path, device: str | torch.device | None = None) -> Model:
    """Open a shipped model, a run's folder or a checkpoint. No code in it can run.

    ``"bfm2-small"`` and ``"bfm2-base"`` ship. For a folder of your own with such a
    name, write ``"./bfm2-small"``. The model goes to ``device``: by default a GPU if
    there is one.

    Examples
    --------
    >>> bfm2.load("bfm2-small").card.preprocessing.band
    (0.3, 75.0)
    """
    path = SHIPPED[path] if path in SHIPPED else Path(path).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(
            f"There is no checkpoint at {file}. The package ships {[*SHIPPED]}, and "
            f"bfm2.untrained builds the presets {[*PRESETS]}."
        )
    weights, about = read_tensors(file)
    if "card" not in about:
        raise ValueError(f"{file} is not a model; load a run's folder instead.")
    return restore(Card.from_json(about["card"]), weights, device)


def restore(
    card: Card, weights: dict[str, Tensor], device: str | torch.device | None
) -> Model:
    with seeded(0):
        model = Model(card)
    model.load_state_dict(weights)
    return model.to(pick_device(device)).eval()
