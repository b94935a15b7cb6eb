"""SplitUNet written the way the paper describes it, with no tuning at all.

This is the speed baseline and an independent check of the architecture. It is what
a researcher would write in an afternoon: NCHW tensors, standard layers, eager mode.
It already uses PyTorch's fused attention, so it is no straw man. Do not tune it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Heads = tuple[int, int]  # how many, and how wide each is


def split_conv(c_in: int, c_out: int) -> nn.Sequential:
    """Filter along time, apply the activation, then mix neighbouring electrodes."""
    return nn.Sequential(
        nn.Conv2d(c_in, c_out, (1, 3), padding=(0, 1)),
        nn.SiLU(),
        nn.Conv2d(c_out, c_out, (3, 1), padding=(1, 0)),
    )


class FeatureNorm(nn.Module):
    """Layer norm over the features of each (electrode, time) position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, z: Tensor) -> Tensor:
        centred = z - z.mean(1, keepdim=True)
        variance = centred.square().mean(1, keepdim=True)
        return centred * (variance + 1e-5).rsqrt() * self.gain[:, None, None]


class ResidualBlock(nn.Module):
    def __init__(self, c_in: int, c_out: int, c_time: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(c_time, 2 * c_out)
        self.first, self.first_norm = split_conv(c_in, c_out), FeatureNorm(c_out)
        self.second, self.second_norm = split_conv(c_out, c_out), FeatureNorm(c_out)
        self.shortcut = nn.Identity() if c_in == c_out else nn.Conv2d(c_in, c_out, 1)

    def forward(self, z: Tensor, time: Tensor) -> Tensor:
        scale, shift = self.modulation(F.silu(time))[:, :, None, None].chunk(2, 1)
        hidden = F.silu(self.first_norm(self.first(z)) * (1 + scale) + shift)
        return F.silu(self.second_norm(self.second(hidden))) + self.shortcut(z)


class Attention(nn.Module):
    """Residual attention over all (electrode, time) positions, linear or full."""

    def __init__(self, width: int, heads: Heads, full: bool) -> None:
        super().__init__()
        self.heads, self.full = heads, full
        self.norm = FeatureNorm(width)
        self.qkv = nn.Conv2d(width, 3 * math.prod(heads), 1, bias=False)
        self.out = nn.Conv2d(math.prod(heads), width, 1)
        self.out_norm = nn.Identity() if full else FeatureNorm(width)

    def forward(self, z: Tensor) -> Tensor:
        batch, _, electrodes, samples = z.shape
        qkv = self.qkv(self.norm(z)).reshape(batch, 3, *self.heads, -1)
        q, k, v = qkv.unbind(1)
        if self.full:
            mixed = F.scaled_dot_product_attention(*(a.mT.contiguous() for a in (q, k, v))).mT
        else:
            summary = v @ k.softmax(-1).mT
            mixed = summary @ (q.softmax(-2) / math.sqrt(self.heads[1]))
        return z + self.out_norm(self.out(mixed.reshape(batch, -1, electrodes, samples)))


class Stage(nn.Module):
    def __init__(self, c_in: int, width: int, c_time: int, heads: Heads, resample: nn.Module) -> None:
        super().__init__()
        self.a = ResidualBlock(c_in, width, c_time)
        self.b = ResidualBlock(c_in, width, c_time)
        self.attention = Attention(width, heads, full=False)
        self.resample = resample


class StandardSplitUNet(nn.Module):
    """Velocity field: x (batch, electrodes, samples), t (batch,) -> the shape of x."""

    def __init__(
        self, base: int = 32, multipliers: tuple[int, ...] = (1, 2, 4, 8), heads: Heads = (4, 32)
    ) -> None:
        super().__init__()
        c_time, last = 4 * base, len(multipliers) - 1
        widths = [base, *(base * m for m in multipliers)]
        self.register_buffer("rates", torch.logspace(3, -1, base // 2), persistent=False)
        self.time = nn.Sequential(nn.Linear(base, c_time), nn.GELU(), nn.Linear(c_time, c_time))
        self.stem = nn.Conv2d(1, base, (1, 7), padding=(0, 3))
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, (narrow, wide) in enumerate(zip(widths, widths[1:])):
            halve = nn.Conv2d(narrow, wide, (1, 4), (1, 2), (0, 1))
            down = split_conv(narrow, wide) if level == last else halve
            self.encoder.append(Stage(narrow, narrow, c_time, heads, down))
            double = nn.ConvTranspose2d(wide, narrow, (1, 4), (1, 2), (0, 1))
            up = split_conv(wide, narrow) if level == 0 else double
            self.decoder.insert(0, Stage(wide + narrow, wide, c_time, heads, up))
        self.before = ResidualBlock(widths[-1], widths[-1], c_time)
        self.bottleneck = Attention(widths[-1], heads, full=True)
        self.after = ResidualBlock(widths[-1], widths[-1], c_time)
        self.final = ResidualBlock(2 * base, base, c_time)
        self.project = nn.Conv2d(base, 1, 1)

    def features(self, x: Tensor, t: Tensor) -> Tensor:
        """Penultimate activations, (batch, base, electrodes, samples)."""
        angles = t[:, None] * self.rates
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        z = self.stem(x[:, None])
        skips = [z]
        for stage in self.encoder:
            skips.append(stage.a(z, time))
            skips.append(stage.b(stage.attention(skips[-1]), time))
            z = stage.resample(skips[-1])
        z = self.after(self.bottleneck(self.before(z, time)), time)
        for stage in self.decoder:
            z = stage.attention(stage.a(torch.cat([z, skips.pop()], 1), time))
            z = stage.resample(stage.b(torch.cat([z, skips.pop()], 1), time))
        return self.final(torch.cat([z, skips.pop()], 1), time)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.project(self.features(x, t))[:, 0]
