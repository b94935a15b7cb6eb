"""What every network offers to the rest of the library."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bfm2._base import Json, Label


class Network(nn.Module):
    """A network that turns EEG into features."""

    #: Input values in one pass on a CPU, which keeps a pass to a few gigabytes.
    pass_size = 600_000
    #: How ``embed`` and the estimators pool it, unless they are told.
    pooling = "moments"
    #: The labels that it can be asked to generate.
    classes: Sequence[Label] = ()
    #: Whether it is given the channels' positions, as a tensor, and not their names.
    placed = False
    #: Prefixes of the parameters that ``encode`` does not use.
    pretraining_only: tuple[str, ...] = ()
    #: Prefixes of the parameters that start afresh when ``for_montage`` changes.
    montage_specific: tuple[str, ...] = ()

    @classmethod
    def for_montage(cls, settings: Json, channels: Sequence[str]) -> Json:
        """The settings with which the network can read these channels."""
        return settings

    def encode(self, x: Tensor, channels: Any, /) -> Tensor:
        """Map (batch, channels, samples) to (batch, features, electrodes, steps)."""
        raise NotImplementedError

    def layers(self, x: Tensor, channels: Any, /) -> Tensor:
        """Features from every depth, already pooled: (batch, size)."""
        raise ValueError('Only our own networks have the pooling "layers".')

    def windows_per_pass(self, shape: Sequence[int], device: torch.device) -> int:
        """How many windows of shape (..., channels, samples) to take at a time."""
        size = self.pass_size * (6 if device.type == "cuda" else 1)
        return max(1, size // (shape[-2] * shape[-1]))
