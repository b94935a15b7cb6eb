"""The rivals' pretraining objectives."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from bfm2.models.labram import LaBraM
from bfm2.models.tokenizer import Tokenizer, spectrum_targets
from bfm2.models.transformer import to_patches
from bfm2.training.objective import Objective


def masked_mean(losses: Tensor, mask: Tensor) -> Tensor:
    """``losses[mask].mean()`` at a fixed shape, so that a GPU need not report back."""
    return (losses * mask).sum() / mask.sum().clamp(min=1)


class MaskedReconstruction(Objective):
    """CBraMod's objective: hide each patch on a coin toss, and rebuild its samples."""

    def draw(self, x: Tensor, generator: Generator) -> tuple[Tensor, ...]:
        return x, torch.rand(to_patches(x).shape[:3], generator=generator) < 0.5

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        errors = (self.network(x, mask).float() - x).square()
        return masked_mean(to_patches(errors).mean(-1), mask)


class SpectrumPrediction(Objective[Tokenizer]):
    """The tokenizer's objective: from the codes, predict amplitude and phase."""

    @torch.no_grad()
    def start(self, x: Tensor, generator: Generator) -> None:
        """Place the codebook among the encodings of some windows."""
        z = torch.cat([self.network.directions(p, self.channels) for p in x.split(8)])
        self.network.codebook.start_from(z.flatten(0, -2), generator)
        if self.network.guard_collapse:
            bias = self.network.amplitude[-1].get_parameter("bias")
            bias.copy_(spectrum_targets(x)[0].mean((0, 1, 2)))

    def draw(self, x: Tensor, generator: Generator) -> tuple[Tensor, ...]:
        return x, *spectrum_targets(x)

    def forward(self, x: Tensor, amplitude: Tensor, phase: Tensor) -> Tensor:
        said_amplitude, said_phase, commitment = self.network(x, self.channels)
        return (
            F.mse_loss(said_amplitude.float(), amplitude)
            + F.mse_loss(said_phase.float(), phase)
            + commitment
        )


class CodePrediction(Objective[LaBraM]):
    """LaBraM's objective: hide half the patches, name their codes, then swap halves."""

    def __init__(
        self, network: LaBraM, channels: Sequence[str], tokenizer: Tokenizer
    ) -> None:
        super().__init__(network, channels)
        self.tokenizer = tokenizer.requires_grad_(False)

    def draw(self, x: Tensor, generator: Generator) -> tuple[Tensor, ...]:
        grid = to_patches(x).shape[:3]
        ranks = torch.rand(grid, generator=generator).flatten(1).argsort(1)
        return x, (ranks >= ranks.shape[1] // 2).view(grid)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        codes = self.tokenizer.codes(x, self.channels)
        tokens = self.network.embed(x).repeat(2, 1, 1, 1)
        both = self.network.fill_in(tokens, self.channels, torch.cat([mask, ~mask]))
        # Each patch is hidden in exactly one of the two passes, and is scored there.
        logits = self.network.predict(torch.where(mask[..., None], *both.chunk(2)))
        losses = F.cross_entropy(
            logits.flatten(0, 2).float(), codes.flatten(), reduction="none"
        ).view_as(mask)
        return masked_mean(losses, mask) + masked_mean(losses, ~mask)
