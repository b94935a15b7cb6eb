"""The objective of fine-tuning."""

from contextlib import nullcontext

import torch.nn.functional as F
from torch import Tensor, nn

from bfm2._base.devices import full_precision
from bfm2.checkpoint.model import Model
from bfm2.models.heads import HEADS


class Supervised(nn.Module):
    """The fine-tuning objective, on sequences of windows or of their features."""

    def __init__(self, model: Model, frozen: bool, label_smoothing: float) -> None:
        super().__init__()
        assert model.card.target is not None
        self.model, self.frozen, self.target = model, frozen, model.card.target
        self.smoothing = label_smoothing if len(self.target.classes) > 2 else 0.0

    def train(self, mode: bool = True) -> "Supervised":
        super().train(mode)
        self.model.network.train(mode and not self.frozen)
        return self

    def forward(self, x: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        if x.ndim == 4:  # (sequences, windows, channels, samples)
            # A frozen network gives the features that it would give to embed.
            with full_precision(x.device) if self.frozen else nullcontext():
                pooled = self.model.pooled(x.flatten(0, 1), HEADS[self.target.head])
            x = pooled.unflatten(0, x.shape[:2])
        said = self.model.head(x).flatten(0, 1).float()
        if not self.target.classes:
            return F.mse_loss(said, truth)
        losses = F.cross_entropy(
            said, truth, reduction="none", label_smoothing=self.smoothing
        )
        return (losses * weights).mean()
