"""The objectives of the paper's recipe and of the shaped one."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import torch
from torch import Generator, Tensor, nn

from bfm2.flow.coupling import ot_permutation
from bfm2.flow.matching import arc_path, velocity_loss
from bfm2.flow.prior import ShapedPrior
from bfm2.models.shaped import ShapedUNet, rms
from bfm2.training.objective import Objective

#: Share of the windows whose label is hidden, which teaches the flow for no class.
UNLABELLED = 0.2


class FlowMatching(Objective):
    """The pretraining objective of B[FM]², OT-CFM.

    ``draw`` makes every random choice, on the host, so a GPU never waits for the
    pairing. With ``ot=False`` the noise stays in the order it was drawn.
    """

    def __init__(
        self, network: nn.Module, channels: Sequence[str] = (), ot: bool = True
    ) -> None:
        super().__init__(network)
        self.ot = ot

    def draw(self, x_1: Tensor, generator: Generator) -> tuple[Tensor, ...]:
        x_0 = torch.randn(x_1.shape, generator=generator)
        if self.ot:
            x_0 = x_0[ot_permutation(x_0, x_1)]
        return x_0, x_1, torch.rand(len(x_1), generator=generator)

    def forward(self, x_0: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
        return velocity_loss(self.network, x_0, x_1, t)


class ArcMatching(Objective[ShapedUNet]):
    """Flow matching in which each window meets noise of its own cross-spectrum."""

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
