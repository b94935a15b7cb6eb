"""SplitUNet: a UNet that halves time and never merges electrodes."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2._base import Json
from bfm2.models.heads import log_variance
from bfm2.models.layers import (
    Attention,
    Conv,
    ConvType,
    LinearAttention,
    ResidualBlock,
    SplitConv,
)
from bfm2.models.network import Network
from bfm2.models.transformer import to_patches

#: The paper's network and its three ablations, by the convolution that each uses.
BACKBONES: dict[str, ConvType] = {
    "split": SplitConv,
    "2d": partial(Conv, kernel=(3, 3)),
    "independent": partial(Conv, kernel=(1, 3)),
    "joint": partial(Conv, kernel=(1, 3)),
}


class SplitUNet(Network):
    """The velocity field of B[FM]². The defaults give the paper's network.

    ``net(x, t)`` takes ``x`` of shape (batch, electrodes, samples), for any number of
    electrodes and samples, and flow times ``t`` of shape (batch,). It returns a
    velocity of the shape of ``x``.

    Parameters
    ----------
    base
        Number of features at the full sample rate. Even, and at least 4.
    multipliers
        Width after each level, in multiples of ``base``. Time halves between levels.
    heads
        Number of attention heads, and the width of each.
    backbone
        ``"split"``, or one of the paper's ablations: ``"2d"`` has unsplit kernels,
        ``"independent"`` never mixes electrodes, and ``"joint"`` takes them as the
        input planes of a 1-D network.
    channels
        The montage, to which only the joint backbone is tied.

    Examples
    --------
    >>> bfm2.SplitUNet(base=8)(torch.randn(2, 4, 40), t=torch.rand(2)).shape
    torch.Size([2, 4, 40])
    """

    pass_size, pooling = 80_000, "layers"
    #: The flow time at which ``layers`` reads a window. There, the noise on the path
    #: is about as strong as EEG.
    reading_time = 0.9
    pretraining_only: tuple[str, ...] = ("project",)
    montage_specific = ("stem", "project")
    rates: Tensor
    encoder: Any  # A ModuleList has no element type.
    decoder: Any

    def __init__(
        self,
        base: int = 32,
        multipliers: Sequence[int] = (1, 2, 4, 8),
        heads: Sequence[int] = (4, 32),
        backbone: str = "split",
        channels: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if base < 4 or base % 2:
            raise ValueError(f"base must be even and at least 4, not {base}.")
        if backbone not in BACKBONES:
            raise ValueError(f"backbone is {backbone!r}; use one of {[*BACKBONES]}.")
        if (backbone == "joint") != bool(channels):
            raise ValueError("The joint backbone, and no other, needs channels.")
        self.backbone, self.planes = backbone, len(channels) or 1
        self.stride = 2 ** (len(multipliers) - 1)
        conv, c_time = BACKBONES[backbone], 4 * base
        block = partial(ResidualBlock, c_time=c_time, conv=conv)

        def stage(c_in: int, width: int, resample: nn.Module) -> nn.ModuleDict:
            a, b = block(c_in, width), block(c_in, width)
            attention = LinearAttention(width, *heads)
            return nn.ModuleDict(
                {"a": a, "attention": attention, "b": b, "resample": resample}
            )

        # The usual sinusoidal code, base 10,000, of 1000 t.
        self.register_buffer("rates", torch.logspace(3, -1, base // 2), False)
        self.time = nn.Sequential(
            nn.Linear(base, c_time), nn.GELU(), nn.Linear(c_time, c_time), nn.SiLU()
        )
        self.stem = nn.Linear(7 * self.planes, base)  # A (1, 7) convolution.
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        widths = [base, *(base * m for m in multipliers)]
        by_two: Json = {"kernel_size": (1, 4), "stride": (1, 2), "padding": (0, 1)}
        halve: ConvType = partial(nn.Conv2d, **by_two)
        double: ConvType = partial(nn.ConvTranspose2d, **by_two)
        for level, (narrow, wide) in enumerate(pairwise(widths), start=1):
            down = halve if level < len(multipliers) else conv
            up = double if level > 1 else conv
            self.encoder.append(stage(narrow, narrow, down(narrow, wide)))
            self.decoder.insert(0, stage(wide + narrow, wide, up(wide, narrow)))
        self.before = block(widths[-1], widths[-1])
        self.bottleneck = Attention(widths[-1], *heads)
        self.after = block(widths[-1], widths[-1])
        self.final = block(2 * base, base)
        self.project = nn.Linear(base, self.planes)

    @classmethod
    def for_montage(cls, settings: Json, channels: Sequence[str]) -> Json:
        tied = settings.get("backbone") == "joint"
        return {**settings, "channels": list(channels)} if tied else settings

    def unet(self, z: Tensor, time: Tensor) -> Tensor:
        """Down, across and up, on (batch, base, electrodes, samples)."""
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

    def features(self, x: Tensor, t: Tensor, context: Tensor | float = 0) -> Tensor:
        """The layer before the output: (batch, base, electrodes, samples)."""
        batch, electrodes, samples = x.shape
        angles = t[:, None] * self.rates
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1)) + context
        # Pad for the stem's seven taps, and so that every halving is exact.
        taps = F.pad(x, (3, 3 + -samples % self.stride)).unfold(-1, 7, 1)
        if self.backbone == "joint":  # One row that holds all the electrodes.
            taps = taps.movedim(1, 2).flatten(2)[:, None]
        elif self.backbone == "independent":  # Each electrode is its own example.
            taps = taps.flatten(0, 1)[:, None]
            time = time.repeat_interleave(electrodes, 0)
        z = self.unet(self.stem(taps).movedim(-1, 1), time).movedim(1, -1)
        return z.reshape(batch, -1, *z.shape[2:])[:, :, :samples].movedim(-1, 1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        velocity = self.project(self.features(x, t).movedim(1, -1))
        return velocity.mT.flatten(1, 2)

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        """As in the paper, a clean window is read at flow time 0."""
        return self.features(x, x.new_zeros(len(x)))

    def layers(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        """The log variance over time of every level's output, at ``reading_time``."""
        pooled: list[Tensor] = []

        def keep(_block: nn.Module, _inputs: object, z: Tensor) -> None:
            pooled.append(log_variance(z).reshape(len(x), -1))

        stages = (stage.b for stage in [*self.encoder, *self.decoder])
        with ExitStack() as hooks:
            for block in [*stages, self.after, self.final]:
                hooks.enter_context(block.register_forward_hook(keep))
            self.features(self.on_path(x), x.new_full([len(x)], self.reading_time))
        return torch.cat(pooled, 1)

    def on_path(self, x: Tensor) -> Tensor:
        """The mean of what training showed of ``x`` at ``reading_time``."""
        return self.reading_time * x


class MaskedUNet(SplitUNet):
    """The same network under CBraMod's objective, to tell objective from architecture.

    ``net(x, mask)`` rebuilds ``x`` after the seconds where ``mask`` is true are zeroed.
    It has no flow, so its time is always 0.
    """

    reading_time = 0.0

    def on_path(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        hidden = to_patches(x).masked_fill(mask[..., None], 0).flatten(2)
        return super().forward(hidden, x.new_zeros(len(x)))
