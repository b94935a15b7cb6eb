"""The objective of the shaped recipe: a quarter circle from shaped noise to data."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import torch
from torch import Generator, Tensor, nn

from bfm2.flow.prior import ShapedPrior
from bfm2.models.shaped import ShapedUNet, rms

#: Share of the windows whose label is hidden, which teaches the flow for no class.
UNLABELLED = 0.2


def arc_path(x_0: Tensor, x_1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """``x_t = cos(πt/2) x_0 + sin(πt/2) x_1``, and its velocity."""
    angle = math.pi / 2 * t[:, None, None]
    cos, sin = angle.cos(), angle.sin()
    return cos * x_0 + sin * x_1, math.pi / 2 * (cos * x_1 - sin * x_0)


class ArcMatching(nn.Module):
    """Flow matching in which each window is paired with noise of its own colour."""

    def __init__(self, network: ShapedUNet, channels: Sequence[str] = ()) -> None:
        super().__init__()
        self.network = network

    @cached_property
    def prior(self) -> ShapedPrior:
        """A copy on the host, where ``draw`` runs while a GPU trains."""
        return deepcopy(self.network.prior).cpu()

    def draw(
        self, x_1: Tensor, generator: Generator, labels: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        x_0 = self.prior.noise(self.prior.encode(x_1), x_1.shape[2], generator)
        t, chance = torch.rand(2, len(x_1), generator=generator)
        if labels is None:
            return x_0, x_1, t
        return x_0, x_1, t, labels.masked_fill(chance < UNLABELLED, -1)

    def forward(
        self, x_0: Tensor, x_1: Tensor, t: Tensor, labels: Tensor | None = None
    ) -> Tensor:
        y_0, y_1 = map(self.network.emphasise, (x_0, x_1))
        y, velocity = arc_path(y_0, y_1, t)
        guess = self.network.emphasised_velocity(y, t, labels)
        # Loud and quiet windows count alike. The scale makes the prior's loss about 1.
        return ((guess - velocity / rms(y)) / (math.pi / 2)).square().mean()
