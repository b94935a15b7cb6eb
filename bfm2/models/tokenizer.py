"""LaBraM's tokenizer: one discrete code a patch, learned by predicting its spectrum."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from bfm2._base import Json
from bfm2.models.labram import LaBraM, Transformer, initialise
from bfm2.models.network import Network
from bfm2.models.transformer import PATCH, Linear, to_patches


def spectrum_targets(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's Fourier amplitude and phase, standardised over the whole window."""
    spectrum = torch.fft.fft(to_patches(x))

    def standardise(values: Tensor) -> Tensor:
        spread, mean = torch.std_mean(values, (1, 2, 3), keepdim=True)
        return (values - mean) / spread.clamp(min=1e-8)  # A flat window has no spread.

    return standardise(spectrum.abs()), standardise(spectrum.angle())


class Codebook(nn.Module):
    """Unit vectors that follow, by a moving average, the vectors nearest to them."""

    vectors: Tensor

    def __init__(self, n_codes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", F.normalize(torch.randn(n_codes, width), dim=1))

    def nearest(self, z: Tensor) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):  # Rounding would flip codes.
            return (z @ self.vectors.T).argmax(-1)

    @torch.no_grad()
    def follow(self, z: Tensor, codes: Tensor, decay: float, share: bool) -> None:
        """Move each code towards its vectors' mean direction; unused codes stay."""
        sums = torch.zeros_like(self.vectors)
        sums.index_add_(0, codes.flatten(), z.flatten(0, -2))
        if share and dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums)
        means = torch.where(sums.any(1, keepdim=True), F.normalize(sums), self.vectors)
        self.vectors.copy_(F.normalize(means.lerp(self.vectors, decay)))

    @torch.no_grad()
    def restart_unused(self, z: Tensor, codes: Tensor) -> None:
        """Move a random tenth of the codes that nothing chose onto random vectors."""
        z, n_codes = z.flatten(0, -2), len(self.vectors)
        chances = torch.rand(n_codes, device=z.device).index_fill(0, codes.flatten(), 1)
        fresh = z[torch.randint(len(z), (n_codes,), device=z.device)]
        self.vectors.copy_(torch.where(chances[:, None] < 0.1, fresh, self.vectors))

    def start_from(self, z: Tensor, generator: Generator) -> None:
        """Ten rounds of spherical k-means on the vectors ``z``, (n, width)."""
        most = 2**15  # Bounds the memory.
        z = z[torch.randperm(len(z), generator=generator)[:most]]
        self.vectors.copy_(z[torch.arange(len(self.vectors)) % len(z)])
        for _ in range(10):
            self.follow(z, self.nearest(z), decay=0.0, share=False)


class Tokenizer(Network):
    """The vector-quantised spectrum tokenizer. The defaults give the released one.

    ``net(x, channels)`` returns the predicted amplitude and phase of each patch, and
    the commitment loss. ``net.codes(x, channels)`` returns the codes.

    In a short run the official recipe collapses to a few codes. ``guard_collapse``
    restarts unused codes, and starts the amplitude head at the mean spectrum, so that
    the encoder is not drawn into supplying that constant.
    """

    pretraining_only = ("to_code", "from_code", "decoder", "amplitude", "phase")
    montage_specific = ("encoder.extra_table", "decoder.extra_table")

    def __init__(
        self,
        width: int = 200,
        depth: int = 12,
        heads: int = 10,
        decoder_depth: int = 3,
        n_codes: int = 8192,
        code_width: int = 64,
        guard_collapse: bool = False,
        extra_channels: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.guard_collapse = guard_collapse

        def head(outputs: int) -> nn.Sequential:
            first, second = Linear(width, width), Linear(width, outputs)
            initialise(first, second)
            return nn.Sequential(first, nn.Tanh(), second)

        self.encoder = LaBraM(width, depth, heads, None, 0, 0.0, extra_channels)
        self.to_code, self.codebook = head(code_width), Codebook(n_codes, code_width)
        self.from_code = Linear(code_width, width)
        self.decoder = Transformer(
            width, decoder_depth, heads, None, 0.0, extra_channels
        )
        self.amplitude, self.phase = head(PATCH), head(PATCH)

    @classmethod
    def for_montage(cls, settings: Json, channels: Sequence[str]) -> Json:
        return LaBraM.for_montage(settings, channels)

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        tokens = self.encoder.encode(x, channels).movedim(1, -1)
        return self.encoder.norm(tokens).movedim(-1, 1)

    def directions(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        """Unit vectors before quantisation, (batch, channels, seconds, code_width)."""
        tokens = self.encode(x, channels).movedim(1, -1)
        with torch.autocast(x.device.type, enabled=False):
            return F.normalize(self.to_code(tokens.float()), dim=-1)

    def codes(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        """The code of each patch, (batch, channels, seconds)."""
        return self.codebook.nearest(self.directions(x, channels))

    def forward(self, x: Tensor, channels: Sequence[str]) -> tuple[Tensor, ...]:
        z = self.directions(x, channels)
        codes = self.codebook.nearest(z.detach())
        quantised = self.codebook.vectors[codes]
        if self.training:
            self.codebook.follow(z, codes, decay=0.99, share=True)
            if self.guard_collapse:
                self.codebook.restart_unused(z, codes)
        commitment = F.mse_loss(z, quantised)
        z = z + (quantised - z).detach()  # The gradient passes straight through.
        z = self.decoder.norm(self.decoder.transform(self.from_code(z), channels))
        return self.amplitude(z), self.phase(z), commitment
