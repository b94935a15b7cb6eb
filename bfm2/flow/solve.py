"""Following a velocity field from noise to data."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchdiffeq import odeint

from bfm2._base import Json
from bfm2.flow.matching import Field

#: Fixed-step methods, with the network evaluations that each step takes.
FIXED_STEP = {"euler": 1, "adams": 1, "midpoint": 2, "rk4": 4}
ADAPTIVE = ("dopri5", "bosh3")


@torch.no_grad()
def integrate(
    field: Field,
    x_0: Tensor,
    times: Sequence[float] = (0.0, 1.0),
    method: str = "midpoint",
    steps: int = 16,
    tolerance: float = 1e-4,
    crowding: float = 2,
    early: float = 1,
) -> Tensor:
    """Solve ``dx/dt = field(x, t)`` from ``x_0``; return (len(times), *x_0.shape).

    Fixed-step methods take ``steps`` steps. A ``crowding`` of 1 makes them equal, and
    2 shrinks them towards the end, where the paper's field changes fastest. An
    ``early`` of 2 shrinks them towards the start. Adaptive methods hold the error of
    each step to ``tolerance``, relative and absolute.
    """
    t = torch.as_tensor(times, dtype=x_0.dtype, device=x_0.device)
    options: Json
    if method in ADAPTIVE:
        # Land on the end, which no training went past. Apple's GPUs have no float64.
        options = {"step_t": t[-1:], "dtype": x_0.dtype}
    elif method not in FIXED_STEP:
        raise ValueError(f"method is {method!r}; use {[*FIXED_STEP, *ADAPTIVE]}.")
    elif steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}.")
    else:
        left = (1 - torch.linspace(0, 1, steps + 1).to(t) ** early) ** crowding
        grid = torch.lerp(t[-1], t[0], left)
        options = {"grid_constructor": lambda *_: grid}
        if method == "adams":
            field, method = _extrapolated(field, grid.diff()), "euler"
    return odeint(
        lambda now, x: field(x, now.expand(len(x))).to(x.dtype),
        x_0, t, method=method, options=options, rtol=tolerance, atol=tolerance,
    )  # fmt: skip


def _extrapolated(field: Field, sizes: Tensor) -> Field:
    """Euler's steps of these ``sizes`` on this field are two-step Adams-Bashforth's."""
    ahead, last = iter(sizes[1:] / sizes[:-1] / 2), None

    def at_midpoint(x: Tensor, t: Tensor) -> Tensor:
        nonlocal last
        before, last = last, field(x, t)
        return last if before is None else last + next(ahead) * (last - before)

    return at_midpoint
