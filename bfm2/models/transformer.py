"""The parts that CBraMod and LaBraM share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 200  # One second.


def to_patches(x: Tensor) -> Tensor:
    """Cut (batch, channels, samples) into (batch, channels, seconds, 200)."""
    if x.shape[-1] % PATCH:
        raise ValueError(
            f"This network reads whole seconds, and the windows last "
            f"{x.shape[-1] / PATCH:g} s. Crop them to a multiple of {PATCH} samples."
        )
    return x.unflatten(-1, (-1, PATCH))


class PatchConvolutions(nn.Sequential):
    """Three convolutions along each patch, each with a group norm and a GELU.

    Maps (batch, channels, seconds, 200) to (batch, channels, seconds, planes, steps).
    The norms take their statistics over all the patches of a window, as in the
    official code, so patches cannot be treated as separate examples.
    """

    def __init__(self, planes: int, kernel: int, stride: int, groups: int) -> None:
        layers: list[nn.Module] = []
        for c_in, taps, hop in [(1, kernel, stride), (planes, 3, 1), (planes, 3, 1)]:
            conv = nn.Conv2d(c_in, planes, (1, taps), (1, hop), (0, taps // 2))
            layers += [conv, nn.GroupNorm(groups, planes), nn.GELU()]
        super().__init__(*layers)

    def forward(self, patches: Tensor) -> Tensor:
        z = super().forward(patches.flatten(1, 2)[:, None])
        return z.transpose(1, 2).unflatten(1, patches.shape[1:3])


def linear(z: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``. On a CPU it runs as a 1×1 convolution, which reaches oneDNN."""
    if not z.is_cpu:
        return F.linear(z, weight, bias)
    rows = z.reshape(1, 1, -1, z.shape[-1]).movedim(-1, 1)
    out = F.conv2d(rows, weight[:, :, None, None], bias)
    return out.movedim(1, -1).reshape(*z.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, z: Tensor) -> Tensor:
        return linear(z, self.weight, self.bias)


def dropout(z: Tensor, rate: float) -> Tensor:
    """``F.dropout``. A CPU is slow to draw, so each draw decides four values there."""
    if not rate or not z.is_cpu or torch.compiler.is_compiling():
        return F.dropout(z, rate)
    words = torch.empty(z.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: z.numel()].view(z.shape)
    kept = draws.ge_(round(rate * 2**16) - 2**15)
    return z * kept.to(z.dtype).div_(1 - rate)


def attend(
    q: Tensor, k: Tensor, v: Tensor, rate: float = 0.0, mask: Tensor | None = None
) -> Tensor:
    """Attention with dropout; (batch, tokens, heads, width) in, heads joined out."""
    q, k, v = (part.transpose(1, 2) for part in (q, k, v))
    if rate and q.is_cpu and mask is None:  # The fused CPU kernel has no dropout.
        weights = ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1)
        mixed = dropout(weights, rate) @ v
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
    return mixed.transpose(1, 2).flatten(2)
