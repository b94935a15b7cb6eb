"""A SplitUNet whose flow starts from EEG-shaped noise, and learns only the rest."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2._base import SFREQ, Json, Label
from bfm2.flow.cross_spectrum import SPECTRUM_HZ, tents
from bfm2.flow.prior import ShapedPrior
from bfm2.models.splitunet import SplitUNet

DYNAMIC_RANGE = math.log(1000)  # 30 dB


class ShapedUNet(SplitUNet):
    """The velocity field of the shaped recipe, with its prior.

    The prior is tied to the montage of pretraining. The features are not.

    Parameters
    ----------
    rank
        Numbers that sum up the cross-spectrum of a window.
    emphasis
        The network works on a signal that is divided by the typical power spectrum to
        this power. 0 leaves it alone, and 0.5 makes it white.
    classes
        The labels that it can be asked for.
    prior_channels
        The montage of the prior.
    **settings
        For :class:`SplitUNet`.

    Examples
    --------
    >>> ShapedUNet(["C3", "C4"], base=8)(torch.randn(1, 2, 200), torch.rand(1)).shape
    torch.Size([1, 2, 200])
    """

    pretraining_only: tuple[str, ...] = ("project", "class_table")
    reading_time = 1.0
    to_hertz: Tensor

    def __init__(
        self,
        prior_channels: Sequence[str],
        rank: int = 32,
        emphasis: float = 0.35,
        classes: Sequence[Label] = (),
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.emphasis, self.classes = emphasis, list(classes)
        self.prior = ShapedPrior(len(prior_channels), rank, len(classes))
        hertz = tents(SPECTRUM_HZ, SFREQ).T.contiguous()
        self.register_buffer("to_hertz", hertz, persistent=False)
        # The last row stands for no class.
        width = 4 * self.stem.out_features
        self.class_table = nn.Parameter(torch.zeros(len(classes) + 1, width))
        # Before training the flow stands still, and so its samples are the prior's.
        nn.init.zeros_(self.project.weight)
        nn.init.zeros_(self.project.bias)

    @classmethod
    def for_montage(cls, settings: Json, channels: Sequence[str]) -> Json:
        return {
            "prior_channels": list(channels),
            **super().for_montage(settings, channels),
        }

    def emphasise(self, x: Tensor, sign: int = 1) -> Tensor:
        """Lift the weak frequencies and scale to about 1; ``sign=-1`` undoes it."""
        size, typical = 2 * x.shape[2], self.prior.mean[: len(SPECTRUM_HZ)]
        by_hertz = (self.to_hertz * typical).sum(1)[None, None]
        log_power = F.interpolate(by_hertz, size // 2 + 1, None, "linear", True)
        # Where the corpus is silent, another laboratory's noise must not be amplified.
        floored = log_power.maximum(log_power.amax() - DYNAMIC_RANGE)
        gain = (-self.emphasis * floored).exp()
        gain = gain / (gain.square() * log_power.exp()).mean().sqrt()
        mirrored = torch.cat([x, x.flip(2)], 2).float()  # No jump where the ends meet.
        return torch.fft.irfft(torch.fft.rfft(mirrored) * gain**sign)[..., : size // 2]

    def emphasised_velocity(
        self, y: Tensor, t: Tensor, labels: Tensor | None = None
    ) -> Tensor:
        """The velocity of the emphasised signal ``y``, in multiples of its RMS."""
        context = self.class_table[-1] if labels is None else self.class_table[labels]
        out = self.project(self.features(y, t, context).movedim(1, -1))
        # At either end of the arc, the velocity is independent noise with mean zero.
        return out.mT.flatten(1, 2) * (math.pi * t).sin()[:, None, None]

    def forward(self, x: Tensor, t: Tensor, labels: Tensor | None = None) -> Tensor:
        y = self.emphasise(x)
        return self.emphasise(self.emphasised_velocity(y, t, labels) * rms(y), -1)

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        """A clean window is read at flow time 1, where it belongs."""
        return self.features(self.emphasise(x), x.new_ones(len(x)))

    def on_path(self, x: Tensor) -> Tensor:
        return self.emphasise(x)


class PairedUNet(ShapedUNet):
    """Two flows, each for what it does best. This is the network of ``bfm2-small``.

    Samples come from the shaped flow, and features from ``reader``, a SplitUNet of
    the same size that was trained by the paper's recipe.
    """

    def __init__(self, prior_channels: Sequence[str], **settings: Any) -> None:
        super().__init__(prior_channels, **settings)
        self.pretraining_only = (*dict(self.named_parameters()), "reader.project")
        self.reader = SplitUNet(**settings)

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        return self.reader.encode(x, channels)

    def layers(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        return self.reader.layers(x, channels)


def rms(x: Tensor) -> Tensor:
    return x.square().mean((1, 2), keepdim=True).sqrt() + 1e-6
