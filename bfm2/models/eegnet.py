"""EEGNet (Lawhern et al., 2018): the usual small supervised baseline."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2.models.network import Network


class EEGNet(Network):
    """EEGNet-8,2, with half-second temporal filters. It is tied to its ``channels``."""

    pass_size = 4_000_000  # Its batch norms should see the whole batch.
    montage_specific = ("spatial",)

    def __init__(
        self, channels: Sequence[str], filters: int = 8, depth: int = 2
    ) -> None:
        super().__init__()
        width = filters * depth
        self.temporal = nn.Sequential(
            nn.Conv2d(1, filters, (1, 101), padding=(0, 50), bias=False),
            nn.BatchNorm2d(filters),
        )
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
    def for_montage(
        cls, settings: dict[str, Any], channels: Sequence[str]
    ) -> dict[str, Any]:
        return {**settings, "channels": list(channels)}

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        bounded = torch.renorm(self.spatial.weight, p=2, dim=0, maxnorm=1)
        z = F.conv2d(self.temporal(x[:, None]), bounded, groups=self.spatial.groups)
        return self.separable(z)
