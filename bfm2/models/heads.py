"""From a network's features to one vector a window, and on to predictions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def log_variance(features: Tensor) -> Tensor:
    """Over time, for each feature at each electrode."""
    centred = features - features.mean(3, keepdim=True)
    return (centred.square().mean(3) + 1e-8).log()


def _moments(features: Tensor) -> Tensor:
    return torch.stack([features.mean(3), log_variance(features)], 3).flatten(1)


#: Each takes (batch, features, electrodes, steps) to (batch, size).
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda features: features.mean((2, 3)),
    "flatten": lambda features: features.movedim(1, -1).flatten(1),
    "moments": _moments,
}

#: The pooling that each head starts from.
HEADS = {
    "mean": "mean",
    "flatten": "flatten",
    "moments": "moments",
    "mean-norm": "mean",
    "two-layer": "flatten",
    "three-layer": "flatten",
    "sequence": "flatten",
}

SEQUENCE_LENGTH = 20


def make_head(kind: str, size: int, seconds: float, outputs: int) -> nn.Module:
    """Layers from pooled features (sequences, windows, size) to as many outputs.

    ``mean``, ``flatten`` and ``moments`` are one linear layer. ``mean-norm`` is
    LaBraM's head, and the others are CBraMod's. Only ``sequence`` looks across the
    windows of a sequence.
    """

    def hidden(n_in: int, n_out: int) -> nn.Module:
        return nn.Sequential(nn.Linear(n_in, n_out), nn.ELU(), nn.Dropout(0.1))

    layers: list[nn.Module] = []
    if kind == "mean-norm":
        layers = [nn.LayerNorm(size, eps=1e-6)]
    elif kind == "two-layer":
        layers, size = [hidden(size, 200)], 200
    elif kind == "three-layer":
        wide = 800 if seconds <= 1 else round(200 * seconds)
        layers, size = [hidden(size, wide), hidden(wide, 200)], 200
    elif kind == "sequence":
        across = nn.TransformerEncoderLayer(
            512, 4, 2048, activation="gelu", batch_first=True, norm_first=True
        )
        layers, size = [nn.Linear(size, 512), nn.GELU(), across], 512
    output = nn.Linear(size, outputs)
    # Starting near zero keeps the first gradients from undoing the pretraining.
    nn.init.normal_(output.weight, std=2e-5)
    nn.init.zeros_(output.bias)
    return nn.Sequential(*layers, output)
