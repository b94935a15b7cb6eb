"""EEGNet (Lawhern et al., 2018): the usual small supervised baseline."""

from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from bfm2._base import Json
from bfm2.models.network import Network


class EEGNet(Network):
    """EEGNet-8,2, with half-second temporal filters. It is tied to its ``channels``.

    Its two first filters are linear, so the cheap one, over channels, goes first. The
    batch norm between them is left out, since the one after them undoes it.
    """

    pass_size = 4_000_000  # Its batch norms should see the whole batch.
    montage_specific = ("spatial",)

    def __init__(
        self, channels: Sequence[str], filters: int = 8, depth: int = 2
    ) -> None:
        super().__init__()
        self.depth, width = depth, filters * depth
        self.temporal = nn.Conv2d(1, filters, (1, 101), bias=False)
        self.spatial = nn.Conv2d(
            filters, width, (len(channels), 1), groups=filters, bias=False
        )

        def pooled(factor: int) -> list[nn.Module]:
            pool = nn.AvgPool2d((1, factor))
            return [nn.BatchNorm2d(width), nn.ELU(), pool, nn.Dropout(0.5)]

        self.separable = nn.Sequential(
            *pooled(4),
            nn.Conv2d(width, width, (1, 17), padding=(0, 8), groups=width, bias=False),
            nn.Conv2d(width, width, 1, bias=False),
            *pooled(8),
        )

    @classmethod
    def for_montage(cls, settings: Json, channels: Sequence[str]) -> Json:
        return {**settings, "channels": list(channels)}

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        bounded = torch.renorm(self.spatial.weight, p=2, dim=0, maxnorm=1)
        taps = self.temporal.weight.repeat_interleave(self.depth, 0)[:, 0, 0]
        mixed = (bounded.flatten(1) @ x).float()  # (batch, width, samples)
        size = next_fast_len(x.shape[2] + 100, real=True)
        waves = torch.fft.rfft(mixed, size) * torch.fft.rfft(taps.flip(1), size)
        z = torch.fft.irfft(waves, size)[..., 50 : 50 + x.shape[2]]
        return self.separable(z[:, :, None])
