"""The network of ``bfm2-base``: a flow over patches, at electrodes placed in space."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2._base import Label
from bfm2.models.envelope import KNOTS_HZ, analyse, split
from bfm2.models.network import Network

HOP = 10  # Samples of the waveform from patch to patch, which is 0.1 s.
#: The last rows of the class table: EEG as it was recorded, and EEG that may have
#: another reference, gain or pass band.
AS_RECORDED, ALTERED = -2, -1
LARGEST_MATRIX = 32  # More electrodes are dealt into sets, so features grow linearly.


class Layer(NamedTuple):
    """What a block gives."""

    tokens: Tensor  # (batch, electrodes, patches, width)
    context: Tensor  # (batch, electrodes, width): time, class, place and envelope.
    power: Tensor  # (batch, electrodes, width): the log power of each temporal filter.
    covariance: Tensor  # (batch, heads, electrodes, electrodes)


class Block(nn.Module):
    """Filter along time, then mix electrodes by one matrix for each window and head.

    The matrix is attention plus the inverse of the electrodes' covariance, which is
    how the best denoiser of a Gaussian would mix them.
    """

    def __init__(self, width: int, heads: int, dilation: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(width, 2 * width)
        self.temporal = nn.Conv2d(
            width, 2 * width, (1, 3), padding=(0, dilation), dilation=(1, dilation)
        )
        self.gate = nn.Linear(2 * width, width)
        self.filtered, self.mixed = nn.Linear(width, width), nn.Linear(width, width)
        self.query_key = nn.Linear(2 * width, 2 * width)
        self.ridge = nn.Linear(width, 2 * heads)
        self.update = nn.Linear(3 * width, width)
        quiet = self.modulation, self.filtered, self.mixed, self.ridge, self.update
        for layer in quiet:
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)

    def forward(self, z: Tensor, context: Tensor) -> Layer:
        scale, shift = self.modulation(F.silu(context))[:, :, None].chunk(2, -1)
        h = torch.addcmul(shift, _normalise(z), 1 + scale)
        h, switch = self.temporal(h.movedim(3, 1)).movedim(1, 3).chunk(2, -1)
        h = h * F.silu(switch)
        power = 0.3 * ((h * h).mean(2).float() + 1e-3).log()
        about = torch.cat([power, context], -1)
        z = z + self.filtered(h * (2 * self.gate(about).sigmoid())[:, :, None])

        # (batch, heads, electrodes, patches × features)
        h = _normalise(z).unflatten(3, (self.heads, -1)).movedim(3, 1).flatten(3)
        mixing, covariance = self.mixing(h, about, context)
        h = (mixing @ h).unflatten(3, (z.shape[2], -1)).movedim(1, 3).flatten(3)
        others = mixing.mean(1) @ F.silu(context + power)
        update = self.update(torch.cat([power, F.silu(context), others], -1))
        return Layer(z + self.mixed(h), context + update, power, covariance)

    def mixing(
        self, h: Tensor, about: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor]:
        query_key = self.query_key(about).unflatten(2, (2, self.heads, -1))
        q, k = query_key.permute(2, 0, 3, 1, 4)
        scores = (q @ k.mT).float() / math.sqrt(q.shape[-1])
        ridge, weight = self.ridge(context.mean(1)).float()[..., None, None].chunk(2, 1)
        with torch.autocast(h.device.type, enabled=False):
            h, ridge = h.float(), 0.01 + (ridge - 2).sigmoid()
            covariance = h @ h.mT / h.shape[-1]
            inverse = torch.linalg.inv_ex(covariance + ridge * _identity(covariance))[0]
            attention = (scores + 3 * covariance).softmax(-1)
        return attention + (1 + weight) * ridge * inverse, covariance


class PatchFlow(Network):
    """A velocity field on the states of :mod:`~bfm2.models.envelope`.

    ``positions`` are (batch or 1, electrodes, 3) in units of 10 cm, and zero where
    they are unknown. The electrodes' number and order are free.

    Parameters
    ----------
    width, depth, heads
        Features of a patch, blocks, and mixing matrices in each block.
    classes
        The labels that it can be asked for.

    Examples
    --------
    >>> PatchFlow(16, 2).encode(torch.randn(2, 4, 200), torch.zeros(1, 4, 3)).shape
    torch.Size([2, 16, 4, 10])
    """

    pass_size, pooling, placed = 250_000, "layers", True
    pretraining_only = "project", "envelope_project", "skip"
    reading_time = 0.9
    rates: Tensor
    taper: Tensor

    def __init__(
        self,
        width: int = 64,
        depth: int = 4,
        heads: int = 4,
        classes: Sequence[Label] = (),
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width must be a multiple of heads, not {width}.")

        def embedding(inputs: int) -> nn.Module:
            first, second = nn.Linear(inputs, width), nn.Linear(width, width)
            return nn.Sequential(first, nn.SiLU(), second)

        self.classes, knots = list(classes), len(KNOTS_HZ)
        self.stem = nn.Linear(2 * HOP, width)
        self.time, self.place, self.envelope = map(embedding, (16, 3, 2 * knots))
        self.class_table = nn.Parameter(torch.zeros(len(classes) + 2, width))
        dilations = (2 ** (i % 3) for i in range(depth))
        self.blocks = nn.ModuleList(Block(width, heads, d) for d in dilations)
        self.project = nn.Linear(width, 2 * HOP)
        self.envelope_project, self.skip = nn.Linear(width, knots), nn.Linear(width, 2)
        for layer in (self.project, self.envelope_project, self.skip):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.register_buffer("rates", torch.logspace(0, 1.5, 8), persistent=False)
        self.register_buffer("taper", torch.hann_window(2 * HOP), persistent=False)

    def through(
        self, state: Tensor, t: Tensor, positions: Tensor, label: Tensor | int
    ) -> Iterator[Layer]:
        waveform, envelope = split(state)
        angles, shared = t[:, None] * self.rates, envelope.mean(1, keepdim=True)
        window = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        levels = torch.cat([shared.expand_as(envelope), envelope - shared], 2)
        context = (window + self.class_table[label])[:, None]
        context = context + self.place(positions) + self.envelope(levels)
        padded = F.pad(waveform, (HOP // 2, HOP // 2 + -waveform.shape[2] % HOP))
        z = self.stem(padded.unfold(2, 2 * HOP, HOP))
        for block in self.blocks:
            yield (layer := block(z, context))
            z, context = layer.tokens, layer.context

    def forward(
        self,
        state: Tensor,
        t: Tensor,
        positions: Tensor,
        label: Tensor | int = AS_RECORDED,
    ) -> Tensor:
        *_, (z, context, _, _) = self.through(state, t, positions, label)
        waveform, envelope = split(state)
        # Each patch overlaps half of each neighbour.
        first, second = (self.project(z) * self.taper).chunk(2, -1)
        added = F.pad(first.flatten(2), (0, HOP)) + F.pad(second.flatten(2), (HOP, 0))
        skips = self.skip(context).chunk(2, -1)
        parts = (
            added.narrow(2, HOP // 2, waveform.shape[2]) + skips[0] * waveform,
            self.envelope_project(context) + skips[1] * envelope,
        )
        return math.pi / 2 * torch.cat(parts, 2)

    def read(self, x: Tensor, positions: Tensor) -> Iterator[Layer]:
        """The layers for the mean of what training showed at ``reading_time``."""
        with torch.autocast(x.device.type, enabled=False):
            state = analyse(x) * math.sin(math.pi / 2 * self.reading_time)
        t = state.new_full([len(x)], self.reading_time)
        return self.through(state, t, positions, ALTERED)

    def encode(self, x: Tensor, positions: Tensor) -> Tensor:
        *_, last = self.read(x, positions)
        # The waveform is white, so the spectrum is in the context.
        return (last.tokens + last.context[:, :, None]).movedim(3, 1)

    def layers(self, x: Tensor, positions: Tensor) -> Tensor:
        """Every block's log powers, and the matrix logarithms of its covariances."""
        pooled, sets = [], math.ceil(x.shape[1] / LARGEST_MATRIX)
        for _, _, power, covariance in self.read(x, positions):
            pooled.append(power)
            pooled += [_log(covariance[..., i::sets, i::sets]) for i in range(sets)]
        return torch.cat([part.flatten(1) for part in pooled], 1)


def _normalise(z: Tensor) -> Tensor:
    with torch.autocast(z.device.type, enabled=False):  # It would return float32.
        return F.layer_norm(z, z.shape[-1:])


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], device=like.device)


def _log(covariance: Tensor) -> Tensor:
    """The upper triangle of the matrix logarithm."""
    power, axes = torch.linalg.eigh(covariance + 0.01 * _identity(covariance))
    i, j = torch.triu_indices(*axes.shape[-2:], device=axes.device)
    return (axes * power.log()[..., None, :] @ axes.mT)[..., i, j]
