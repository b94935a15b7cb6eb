"""A velocity field for long signals, at a cost that is linear in their length."""

from itertools import pairwise
from math import ceil

import torch
from torch import Tensor

from bfm2.flow.matching import Field


def tiled(field: Field, longest: int, overlap: int) -> Field:
    """Apply ``field`` to tiles of at most ``longest`` samples, and cross-fade them.

    Every tile reads the same signal, so neighbours agree where they meet. A signal that
    fits in one tile is passed on as it is.
    """

    def over_tiles(x: Tensor, t: Tensor) -> Tensor:
        size = x.shape[-1]
        if size <= longest:
            return field(x, t)
        count = ceil((size - overlap) / (longest - overlap))
        starts = [i * (size - overlap) // count for i in range(count + 1)]
        fade_in = torch.linspace(0, 1, overlap).to(x)
        velocity = torch.zeros_like(x)
        for start, following in pairwise(starts):
            stop = following + overlap
            tile = field(x[..., start:stop], t).to(x.dtype, copy=True)
            if start:
                earlier = velocity[..., start : start + overlap]
                tile[..., :overlap] = earlier.lerp(tile[..., :overlap], fade_in)
            velocity[..., start:stop] = tile
        return velocity

    return over_tiles
