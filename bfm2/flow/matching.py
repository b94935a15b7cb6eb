"""The straight path from noise to data, and the loss that teaches its velocity."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from bfm2.flow.coupling import ot_permutation

#: A velocity field: x (batch, ...) and t (batch,) give a tensor of the shape of x.
Field = Callable[[Tensor, Tensor], Tensor]


def straight_path(x_0: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
    """``x_t = (1 - t) x_0 + t x_1``, with one time ``t`` for each sample."""
    return torch.lerp(x_0, x_1, t.view(-1, *[1] * (x_0.ndim - 1)))


def velocity_loss(field: Field, x_0: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
    """Mean squared error between ``field(x_t, t)`` and the velocity ``x_1 - x_0``."""
    velocity = field(straight_path(x_0, x_1, t), t)
    return F.mse_loss(velocity.to(x_1.dtype), x_1 - x_0)


class FlowMatching(nn.Module):
    """The pretraining objective of B[FM]², OT-CFM.

    ``draw`` makes every random choice, on the host, so a GPU never waits for the
    pairing. With ``ot=False`` the noise stays in the order it was drawn.
    """

    def __init__(
        self, network: nn.Module, channels: Sequence[str] = (), ot: bool = True
    ) -> None:
        super().__init__()
        self.network, self.ot = network, ot

    def draw(self, x_1: Tensor, generator: Generator) -> tuple[Tensor, ...]:
        x_0 = torch.randn(x_1.shape, generator=generator)
        if self.ot:
            x_0 = x_0[ot_permutation(x_0, x_1)]
        return x_0, x_1, torch.rand(len(x_1), generator=generator)

    def forward(self, x_0: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
        return velocity_loss(self.network, x_0, x_1, t)
