"""LaBraM (Jiang et al., 2024): a plain transformer over named one-second patches."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bfm2._base import Json
from bfm2.models.labram_channels import ROWS, TABLE_ROWS
from bfm2.models.network import Network
from bfm2.models.transformer import (
    Linear,
    PatchConvolutions,
    attend,
    linear,
    to_patches,
)

MAX_SECONDS = 16  # Rows in the time table.


def learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class Block(nn.Module):
    """A pre-norm transformer block.

    With a ``layer_scale`` it is the backbone's block, which normalises queries and keys
    and scales each branch. With none it is the tokenizer's, which has biases instead.
    """

    def __init__(self, width: int, heads: int, layer_scale: float | None) -> None:
        super().__init__()
        self.heads, self.scaled = heads, layer_scale is not None
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.out = Linear(width, 3 * width, bias=False), Linear(width, width)
        self.expand, self.reduce = Linear(width, 4 * width), Linear(4 * width, width)
        if layer_scale is None:
            self.q_bias = nn.Parameter(torch.zeros(width))
            self.v_bias = nn.Parameter(torch.zeros(width))
        else:
            self.q_norm = nn.LayerNorm(width // heads, 1e-6)
            self.k_norm = nn.LayerNorm(width // heads, 1e-6)
            self.gamma_1 = nn.Parameter(torch.full((width,), layer_scale))
            self.gamma_2 = nn.Parameter(torch.full((width,), layer_scale))

    def forward(self, z: Tensor, drop_path: float) -> Tensor:
        q, k, v = self.qkv(self.norm1(z)).unflatten(2, (3, self.heads, -1)).unbind(2)
        if self.scaled:
            q, k = self.q_norm(q).to(v.dtype), self.k_norm(k).to(v.dtype)
        else:
            q = q + self.q_bias.view(self.heads, -1).to(q.dtype)
            v = v + self.v_bias.view(self.heads, -1).to(v.dtype)
        gammas = (self.gamma_1, self.gamma_2) if self.scaled else (None, None)
        z = _add_branch(z, attend(q, k, v), self.out, gammas[0], drop_path)
        hidden = F.gelu(self.expand(self.norm2(z)))
        return _add_branch(z, hidden, self.reduce, gammas[1], drop_path)


def _add_branch(
    z: Tensor, hidden: Tensor, layer: Linear, gamma: Tensor | None, drop_path: float
) -> Tensor:
    weight: Tensor = layer.weight
    bias: Tensor = layer.bias
    if gamma is not None:  # Scaling the weights is cheaper than scaling the tokens.
        weight, bias = weight * gamma[:, None], bias * gamma
    branch = linear(hidden, weight, bias)
    if drop_path:  # Stochastic depth: skip the branch for some whole windows.
        return torch.addcmul(z, branch, F.dropout(z.new_ones(len(z), 1, 1), drop_path))
    return z + branch


class Transformer(Network):
    """Tokens of shape (batch, channels, seconds, width) in, and the same shape out."""

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        layer_scale: float | None,
        drop_path: float = 0.0,
        extra_channels: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.rows = ROWS | {
            name: TABLE_ROWS + i for i, name in enumerate(extra_channels)
        }
        self.class_token = learned(width)
        self.channel_table = learned(TABLE_ROWS, width)
        self.extra_table = (
            learned(len(extra_channels), width) if extra_channels else None
        )
        self.time_table = learned(MAX_SECONDS, width)
        self.blocks = nn.ModuleList()
        for level in range(1, depth + 1):
            block = Block(width, heads, layer_scale)
            initialise(block.qkv, block.expand)
            initialise(block.out, block.reduce, std=0.02 / math.sqrt(2 * level))
            self.blocks.append(block)
        self.norm = nn.LayerNorm(width, 1e-6)

    @classmethod
    def for_montage(cls, settings: Json, channels: Sequence[str]) -> Json:
        """Channels outside the official table get new rows of their own."""
        extra = [name.upper() for name in channels if name.upper() not in ROWS]
        known = set(extra) <= set(settings.get("extra_channels", ()))
        return settings if known else {**settings, "extra_channels": extra}

    def places(self, channels: Sequence[str]) -> Tensor:
        """Each channel's row of the spatial table, (channels, width)."""
        if unknown := [name for name in channels if name.upper() not in self.rows]:
            raise ValueError(f"LaBraM has no embedding for {unknown}.")
        table: Tensor = self.channel_table
        if self.extra_table is not None:
            table = torch.cat([table, self.extra_table])
        return torch.stack([table[self.rows[name.upper()]] for name in channels])

    def transform(
        self, tokens: Tensor, channels: Sequence[str], pretraining: bool = False
    ) -> Tensor:
        if tokens.shape[2] > MAX_SECONDS:  # Read a long window in equal pieces.
            pieces = tokens.tensor_split(math.ceil(tokens.shape[2] / MAX_SECONDS), 2)
            return torch.cat(
                [self.transform(p, channels, pretraining) for p in pieces], 2
            )
        places = self.places(channels)
        z = tokens + (places[:, None] + self.time_table[: tokens.shape[2]])
        # The official pretraining gives the class token the first channel's row.
        first = self.class_token + (places[0] if pretraining else self.channel_table[0])
        z = torch.cat([first.expand(len(z), 1, -1), z.flatten(1, 2)], 1)
        skipping = self.training and not pretraining
        rate = self.drop_path * skipping / max(1, len(self.blocks) - 1)
        for level, block in enumerate(self.blocks):
            z = block(z, level * rate)
        return z[:, 1:].view(tokens.shape)


def initialise(*layers: nn.Linear, std: float = 0.02) -> None:
    for layer in layers:
        nn.init.normal_(layer.weight, std=std)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


class LaBraM(Transformer):
    """LaBraM. The defaults give Base.

    ``net(x, channels, mask)`` returns code logits, (batch, channels, seconds, n_codes),
    after the patches where ``mask`` is true have been hidden.

    Parameters
    ----------
    width
        Features of a patch: a multiple of 100, and of ``heads``.
    depth, heads
        Number of blocks, and of attention heads in each.
    layer_scale
        Starting value of each branch's scale; ``None`` gives the tokenizer's blocks.
    n_codes
        Size of the tokenizer's codebook. 0 leaves out the pretraining head, which
        gives Base its 5,819,936 parameters.
    drop_path
        Rate of stochastic depth at the last block, in fine-tuning.
    extra_channels
        Upper-case names outside the official table, each with a learned row.

    Examples
    --------
    >>> bfm2.LaBraM(depth=1).encode(torch.randn(1, 2, 600), ["C3", "C4"]).shape
    torch.Size([1, 200, 2, 3])
    """

    pretraining_only = ("mask_token", "predict", "norm")
    montage_specific = ("extra_table",)

    def __init__(
        self,
        width: int = 200,
        depth: int = 12,
        heads: int = 10,
        layer_scale: float | None = 0.1,
        n_codes: int = 8192,
        drop_path: float = 0.1,
        extra_channels: Sequence[str] = (),
    ) -> None:
        if width % 100 or width % heads:
            raise ValueError("width must be a multiple of 100, and of heads.")
        super().__init__(width, depth, heads, layer_scale, drop_path, extra_channels)
        self.waveform = PatchConvolutions(width // 25, kernel=15, stride=8, groups=4)
        if n_codes:
            self.mask_token, self.predict = learned(width), Linear(width, n_codes)
            initialise(self.predict)

    def embed(self, x: Tensor) -> Tensor:
        """(batch, channels, samples) to (batch, channels, seconds, width)."""
        return self.waveform(to_patches(x)).mT.flatten(3)

    def fill_in(self, tokens: Tensor, channels: Sequence[str], mask: Tensor) -> Tensor:
        """Hide the masked tokens, and let the transformer work them out."""
        tokens = torch.where(mask[..., None], self.mask_token, tokens)
        return self.norm(self.transform(tokens, channels, pretraining=True))

    def forward(self, x: Tensor, channels: Sequence[str], mask: Tensor) -> Tensor:
        return self.predict(self.fill_in(self.embed(x), channels, mask))

    def encode(self, x: Tensor, channels: Sequence[str]) -> Tensor:
        return self.transform(self.embed(x), channels).movedim(-1, 1)
