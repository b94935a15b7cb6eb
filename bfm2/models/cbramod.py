"""CBraMod (Wang et al., 2025): a criss-cross transformer over one-second patches."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2.models.network import Network
from bfm2.models.transformer import (
    PATCH,
    Linear,
    PatchConvolutions,
    attend,
    dropout,
    to_patches,
)

ATTENTIONS = ("criss-cross", "axial", "ccnet", "full")
#: Kernel of the position convolution, over (channels, seconds).
POSITION_KERNELS = {"asymmetric": (19, 7), "symmetric": (7, 7)}
POSITIONS = (*POSITION_KERNELS, "absolute", "none")


class GridAttention(nn.Module):
    """Self-attention on (batch, channels, seconds, width), within a chosen ``scope``.

    A patch attends to the other ``"channels"`` at its second, the other ``"seconds"``
    of its channel, both in one softmax (``"ccnet"``), or every patch (``"full"``).
    """

    def __init__(self, width: int, heads: int, scope: str) -> None:
        super().__init__()
        self.heads, self.scope = heads, scope
        self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)

    def forward(self, z: Tensor, rate: float) -> Tensor:
        if self.scope == "channels":
            z = z.transpose(1, 2)
        in_lines = self.scope in ("channels", "seconds")
        tokens = z.flatten(0, 1) if in_lines else z.flatten(1, 2)
        q, k, v = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).unbind(2)
        mask = _same_row_or_column(z) if self.scope == "ccnet" else None
        out = self.out(attend(q, k, v, rate, mask)).view(z.shape)
        return out.transpose(1, 2) if self.scope == "channels" else out


def _same_row_or_column(z: Tensor) -> Tensor:
    index = torch.arange(z.shape[1] * z.shape[2], device=z.device)
    row, column = index // z.shape[2], index % z.shape[2]
    return (row[:, None] == row) | (column[:, None] == column)


class CrissCrossBlock(nn.Module):
    """A pre-norm block whose features are shared out evenly among some attentions."""

    def __init__(self, width: int, heads: int, scopes: Sequence[str]) -> None:
        super().__init__()
        share = len(scopes)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attentions = nn.ModuleList(
            GridAttention(width // share, heads // share, scope) for scope in scopes
        )
        self.expand, self.reduce = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, z: Tensor, rate: float) -> Tensor:
        shares = self.norm1(z).chunk(len(self.attentions), -1)
        mixed = [
            at(part, rate) for at, part in zip(self.attentions, shares, strict=True)
        ]
        z = z + dropout(torch.cat(mixed, -1), rate)
        hidden = dropout(F.gelu(self.expand(self.norm2(z))), rate)
        return z + dropout(self.reduce(hidden), rate)


class CBraMod(Network):
    """CBraMod. The defaults give the released network, of 4,924,000 parameters.

    ``net(x, mask)`` rebuilds ``x`` (batch, channels, samples) after the patches where
    ``mask`` (batch, channels, seconds) is true have been hidden.

    Parameters
    ----------
    width
        Features of a patch: a multiple of 40, and of ``heads``.
    depth, heads, dropout
        Number of blocks, attention heads in each (even), and the dropout rate.
    attention
        ``"criss-cross"``, or an ablation: ``"axial"``, ``"ccnet"`` or ``"full"``.
    position
        ``"asymmetric"``, or an ablation: ``"symmetric"``, ``"absolute"`` or ``"none"``.
        The paper details neither of the middle two. Ours are a 7×7 kernel, and fixed
        sinusoids of the channel's index and the second.
    quiet_start
        Start the output layer near zero. The official start is far louder than EEG,
        and a short run would be spent on undoing that.

    Examples
    --------
    >>> bfm2.CBraMod(depth=1)(torch.randn(1, 4, 400), torch.rand(1, 4, 2) < 0.5).shape
    torch.Size([1, 4, 400])
    """

    pretraining_only = ("rebuild",)

    def __init__(
        self,
        width: int = 200,
        depth: int = 12,
        heads: int = 8,
        dropout: float = 0.1,
        attention: str = "criss-cross",
        position: str = "asymmetric",
        quiet_start: bool = False,
    ) -> None:
        super().__init__()
        if attention not in ATTENTIONS or position not in POSITIONS:
            raise ValueError(
                f"attention is {attention!r} and position is {position!r}; "
                f"use one of {ATTENTIONS} and one of {POSITIONS}."
            )
        if width % 40 or width % heads or heads % 2:
            raise ValueError(
                "width must be a multiple of 40 and of heads, an even number."
            )
        self.dropout, self.position = dropout, position
        self.mask_token = nn.Parameter(torch.zeros(PATCH), requires_grad=False)
        self.waveform = PatchConvolutions(width // 8, kernel=49, stride=25, groups=5)
        self.spectrum = Linear(PATCH // 2 + 1, width)
        if kernel := POSITION_KERNELS.get(position):
            half = (kernel[0] // 2, kernel[1] // 2)
            self.neighbours = nn.Conv2d(width, width, kernel, 1, half, groups=width)
        self.blocks = nn.ModuleList()
        for level in range(depth):
            axis = "channels" if level < depth / 2 else "seconds"
            scopes = {"criss-cross": ["channels", "seconds"], "axial": [axis]}
            block = CrissCrossBlock(width, heads, scopes.get(attention, [attention]))
            self.blocks.append(block)
        self.rebuild = Linear(width, PATCH)
        for name, layer in self.named_modules():
            if name.endswith("qkv"):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
            elif isinstance(layer, Linear):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
        if quiet_start:
            self.rebuild.weight.data *= 0.02
            nn.init.zeros_(self.rebuild.bias)

    def embed(self, patches: Tensor) -> Tensor:
        """(batch, channels, seconds, 200) to (batch, channels, seconds, width)."""
        amplitudes = torch.fft.rfft(patches, norm="forward").abs()
        z = self.waveform(patches).flatten(3)
        z = z + dropout(self.spectrum(amplitudes), self.dropout * self.training)
        if self.position in POSITION_KERNELS:
            return z + self.neighbours(z.movedim(-1, 1)).movedim(1, -1)
        return z + _sinusoids(z) if self.position == "absolute" else z

    def transform(self, patches: Tensor) -> Tensor:
        z = self.embed(patches)
        for block in self.blocks:
            z = block(z, self.dropout * self.training)
        return z

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        patches = torch.where(mask[..., None], self.mask_token, to_patches(x))
        return self.rebuild(self.transform(patches)).flatten(2)

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        return self.transform(to_patches(x)).movedim(-1, 1)


def _sinusoids(z: Tensor) -> Tensor:
    rates = torch.logspace(0, -4, z.shape[-1] // 4, device=z.device)
    axes = [torch.arange(n, device=z.device) for n in z.shape[1:3]]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    angles = (grid[..., None] * rates).flatten(2)
    return torch.cat([angles.sin(), angles.cos()], -1)
