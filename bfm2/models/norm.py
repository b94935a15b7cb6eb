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
    if z.is_cpu and z.dtype.itemsize >= 4 and not torch.compiler.is_compiling():
        unit = _RMSNorm.apply(z)  # PyTorch fuses its own on a GPU, but not on a CPU.
    else:  # Squares overflow in half precision.
        unit = F.rms_norm(z.float(), z.shape[-1:], eps=EPSILON).to(z.dtype)
    return unit.movedim(-1, 1)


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
