"""SplitUNet's layers, on channels-last (batch, features, electrodes, samples)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2.models.norm import centre, rms_norm, scaled_silu

#: Builds a convolution from its input and output widths.
ConvType = Callable[[int, int], nn.Module]


class Conv(nn.Conv2d):
    """A convolution that keeps the shape, and on request a layer norm after it."""

    def __init__(self, c_in: int, c_out: int, kernel: tuple[int, int]) -> None:
        super().__init__(c_in, c_out, kernel, padding=(kernel[0] // 2, kernel[1] // 2))

    def forward(self, z: Tensor, normalise: bool = False) -> Tensor:
        if not normalise:
            return super().forward(z)
        # Centred weights give centred features, so the RMS norm is a layer norm.
        weight, bias = map(centre, self.parameters())
        return rms_norm(F.conv2d(z, weight, bias, padding=self.padding))


class SplitConv(nn.Module):
    """Filter along time, apply the activation, then mix neighbouring electrodes."""

    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.temporal = Conv(c_in, c_out, (1, 3))
        self.electrode = Conv(c_out, c_out, (3, 1))

    def forward(self, z: Tensor, normalise: bool = False) -> Tensor:
        return self.electrode(F.silu(self.temporal(z)), normalise)


class ResidualBlock(nn.Module):
    """Two normalised split convolutions; the flow time scales and shifts the first."""

    def __init__(
        self, c_in: int, c_out: int, c_time: int, conv: ConvType = SplitConv
    ) -> None:
        super().__init__()
        self.modulation = nn.Linear(c_time, 2 * c_out)
        self.first, self.second = conv(c_in, c_out), conv(c_out, c_out)
        self.first_gain = nn.Parameter(torch.ones(c_out, 1, 1))
        self.second_gain = nn.Parameter(torch.ones(c_out, 1, 1))
        self.shortcut = nn.Identity() if c_in == c_out else nn.Conv2d(c_in, c_out, 1)

    def forward(self, z: Tensor, time: Tensor) -> Tensor:
        scale, shift = self.modulation(time)[:, :, None, None].chunk(2, 1)
        hidden = self.first(z, normalise=True)
        hidden = scaled_silu(hidden, self.first_gain * (1 + scale), shift)
        hidden = scaled_silu(self.second(hidden, normalise=True), self.second_gain)
        return hidden.add_(self.shortcut(z))


class Attention(nn.Module):
    """Residual softmax attention among all (electrode, time) positions."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.gain = nn.Parameter(torch.ones(width))
        self.qkv = nn.Linear(width, 3 * heads * head_width, bias=False)
        self.out = nn.Linear(heads * head_width, width)

    def tokens(self, z: Tensor) -> Tensor:
        """Layer-normalised features, (batch, positions, width), before the gain."""
        return rms_norm(z - z.mean(1, keepdim=True)).flatten(2).mT

    def forward(self, z: Tensor) -> Tensor:
        qkv = F.linear(self.tokens(z), self.qkv.weight * self.gain)
        q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return z + self.out(mixed).mT.view_as(z)


class LinearAttention(Attention):
    """Attention through a small summary, at a cost linear in the positions."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__(width, heads, head_width)
        self.out_gain = nn.Parameter(torch.ones(width, 1, 1))

    def forward(self, z: Tensor) -> Tensor:
        x = self.tokens(z)  # (batch, positions, width)
        heads = (self.heads, self.head_width)
        to_q, to_k, to_v = (self.qkv.weight * self.gain).chunk(3)
        to_q, to_k = to_q.expand(len(x), -1, -1), to_k.expand(len(x), -1, -1)
        # Each key averages the positions; each position's query averages the keys.
        keys = (to_k @ x.mT).softmax(2)  # (batch, heads × head_width, positions)
        queries = (to_q @ x.mT).unflatten(1, heads).softmax(2).flatten(1, 2)
        summary = (keys @ x).unflatten(1, heads)  # (batch, heads, head_width, width)
        # The value and output projections act on the summary, not on every position.
        to_out = centre(self.out.weight).T.unflatten(0, heads)
        summary = summary @ to_v.unflatten(0, heads).mT @ to_out
        # A head's query sums to one, so the summary can carry the bias as well.
        summary = summary / self.head_width**0.5 + centre(self.out.bias) / self.heads
        mixed = (summary.flatten(1, 2).mT @ queries).view_as(z)
        mixed = mixed.contiguous(memory_format=torch.channels_last)
        return torch.addcmul(z, rms_norm(mixed), self.out_gain.to(z.dtype))
