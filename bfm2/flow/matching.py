"""Paths from noise to data, and the loss that teaches a velocity."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

#: A velocity field: x (batch, ...) and t (batch,) give a tensor of the shape of x.
Field = Callable[[Tensor, Tensor], Tensor]


def straight_path(x_0: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
    """``x_t = (1 - t) x_0 + t x_1``, with one time ``t`` for each sample."""
    return torch.lerp(x_0, x_1, t.view(-1, *[1] * (x_0.ndim - 1)))


def arc_path(x_0: Tensor, x_1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """``x_t = cos(πt/2) x_0 + sin(πt/2) x_1``, and its velocity."""
    angle = math.pi / 2 * t[:, None, None]
    cos, sin = angle.cos(), angle.sin()
    return cos * x_0 + sin * x_1, math.pi / 2 * (cos * x_1 - sin * x_0)


def velocity_loss(field: Field, x_0: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
    """Mean squared error between ``field(x_t, t)`` and the velocity ``x_1 - x_0``."""
    velocity = field(straight_path(x_0, x_1, t), t)
    return F.mse_loss(velocity.to(x_1.dtype), x_1 - x_0)
