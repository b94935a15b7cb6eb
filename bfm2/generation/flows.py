"""How each family of flow model gets from noise to EEG."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from bfm2._base import SFREQ, Json
from bfm2.checkpoint.model import Model
from bfm2.data.montage import positions
from bfm2.flow.matching import Field
from bfm2.flow.prior import ShapedPrior
from bfm2.flow.solve import FIXED_STEP
from bfm2.flow.tiles import tiled
from bfm2.models.envelope import state_size, synthesise
from bfm2.models.patch_flow import PatchFlow
from bfm2.models.shaped import ShapedUNet

#: In seconds. Attention is quadratic in length, so a longer sample goes in tiles.
TILE, OVERLAP = 30, 2


class Flow(NamedTuple):
    noise: Callable[[Generator], Tensor]  # Where one window starts.
    field: Field
    to_eeg: Callable[[Tensor], Tensor] = lambda state: state


def flow_of(
    model: Model,
    channels: Sequence[str],
    samples: int,
    index: int | None = None,
    guidance: float = 1,
) -> Flow:
    """The flow for windows of this size, and for the class with this ``index``."""
    network = model.network
    if isinstance(network, PatchFlow):
        places = torch.tensor(positions(channels), device=model.device)[None]
        size = len(channels), state_size(samples)
        return Flow(
            lambda source: torch.randn(size, generator=source),
            _guided(network, index, guidance, places),
            lambda state: synthesise(state, samples),
        )
    if tuple(channels) != model.channels:
        raise ValueError(f"{model.card.preset} generates only {list(model.channels)}.")
    prior = shaped_prior(model) if isinstance(network, ShapedUNet) else None

    def noise(source: Generator) -> Tensor:
        if prior is None:
            return torch.randn(len(channels), samples, generator=source)
        code = prior.draw_code(source, index, guidance)
        return prior.noise(code, samples, source)[0]

    longest = max(TILE * SFREQ, model.card.preprocessing.n_times)
    field = tiled(_guided(network, index, guidance), longest, OVERLAP * SFREQ)
    return Flow(noise, field)


def default_solver(model: Model, method: str | None = None) -> Json:
    """Arguments of :func:`~bfm2.flow.solve.integrate` that suit a model."""
    if isinstance(model.network, PatchFlow):
        # Its start decides what a whole window shares, such as the covariance.
        steps = 8 // FIXED_STEP.get(method := method or "adams", 1)
        return {"method": method, "steps": steps, "crowding": 1, "early": 2}
    solver: Json = {"method": method or "midpoint"}
    if isinstance(model.network, ShapedUNet):
        # One step of Euler's would see only the start's zero field.
        solver |= {"steps": 4 if method in ("euler", "adams") else 1, "crowding": 1}
    return solver


def shaped_prior(model: Model) -> ShapedPrior:
    """A shaped model's prior, on the host."""
    if not isinstance(model.network, ShapedUNet):
        raise ValueError(
            f"This needs a shaped model or a patch model, not {model.card.preset}."
        )
    if tuple(model.card.settings["prior_channels"]) != model.channels:
        raise ValueError(
            "The prior belongs to the montage of pretraining; use that model."
        )
    return deepcopy(model.network.prior).cpu()


def _guided(
    network: nn.Module, index: int | None, guidance: float, *given: Tensor
) -> Field:
    """Classifier-free guidance: from the flow for no class, past this class's."""

    def field(x: Tensor, t: Tensor) -> Tensor:
        if index is None:
            return network(x, t, *given)
        own = network(x, t, *given, torch.full_like(t, index, dtype=torch.long))
        if guidance == 1:
            return own
        return torch.lerp(network(x, t, *given), own, guidance)

    return field
