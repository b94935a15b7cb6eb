"""Layer norm over features, split in two so that most of it costs nothing.

A layer norm subtracts the mean over features, then divides by the root mean square.
After a linear layer, the first step is the same as centring that layer's weights,
which are tiny. Only the second step has to visit every activation.

Activations are (batch, features, electrodes, samples), stored channels-last.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-5


def centre(weight: Tensor) -> Tensor:
    """Make a layer's outputs sum to zero, given its weight or bias."""
    return weight - weight.mean(0)


def rms_norm(z: Tensor) -> Tensor:
    """Scale the features of each position to a root mean square of one."""
    z = z.movedim(1, -1)
    if _unfused(z):
        unit = _RMSNorm.apply(z)
    else:  # Squares overflow in half precision.
        unit = F.rms_norm(z.float(), z.shape[-1:], eps=EPSILON).to(z.dtype)
    return unit.movedim(-1, 1)


def scaled_silu(z: Tensor, scale: Tensor, shift: Tensor | None = None) -> Tensor:
    """``silu(z * scale + shift)``, in the precision of ``z``."""
    if _unfused(z):
        return _ScaledSiLU.apply(z, scale, shift)
    return F.silu(_affine(z, scale.to(z.dtype), shift))


def _affine(z: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
    return z * scale if shift is None else torch.addcmul(shift, z, scale)


def _unfused(z: Tensor) -> bool:
    """Whether PyTorch would fuse nothing: eager, on a CPU, in full precision."""
    return z.is_cpu and z.dtype.itemsize >= 4 and not torch.compiler.is_compiling()


class _RMSNorm(torch.autograd.Function):
    """Keeps only its output for the backward pass, which the next layer keeps too."""

    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(z, dim=-1, keepdim=True)
        scale = length.square_().div_(z.shape[-1]).add_(EPSILON).rsqrt_()
        unit = z * scale
        context.save_for_backward(unit, scale)
        return unit

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        unit, scale = context.saved_tensors
        product = gradient * unit
        along = product.sum(-1, keepdim=True).div_(-unit.shape[-1])
        return torch.addcmul(gradient, unit, along, out=product).mul_(scale)


class _ScaledSiLU(torch.autograd.Function):
    """Recomputes the activation's input, which saves a fifth of a block's memory."""

    @staticmethod
    def forward(context: Any, z: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
        context.save_for_backward(z, scale, shift)
        return F.silu(_affine(z, scale, shift), inplace=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        z, scale, shift = context.saved_tensors
        inner = _affine(z, scale, shift)
        torch.ops.aten.silu_backward(gradient, inner, grad_input=inner)
        by_scale = (inner * z).sum((2, 3), keepdim=True).sum_to_size(scale.shape)
        by_shift = None if shift is None else inner.sum((2, 3), keepdim=True)
        return inner.mul_(scale), by_scale, by_shift
