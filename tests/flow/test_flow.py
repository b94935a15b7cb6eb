import math
from itertools import permutations

import pytest
import torch

from bfm2.flow.coupling import ot_permutation
from bfm2.flow.matching import straight_path, velocity_loss
from bfm2.flow.solve import ADAPTIVE, FIXED_STEP, integrate
from bfm2.training.flow_matching import FlowMatching


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(5))
def test_pairing_is_the_cheapest_of_all_permutations(seed):
    x_0, x_1 = normal(seed, 2, 5, 3, 7)
    costs = {p: (x_0[list(p)] - x_1).square().sum() for p in permutations(range(5))}
    assert tuple(ot_permutation(x_0, x_1).tolist()) == min(costs, key=costs.get)


def test_pairing_on_a_line_matches_ranks():
    x_0, x_1 = normal(0, 2, 40, 1)
    paired = x_0[ot_permutation(x_0, x_1)]
    assert torch.equal(paired.argsort(0), x_1.argsort(0))


def test_draw_reorders_the_noise_and_nothing_else():
    x_1 = normal(0, 1, 2, 5).repeat(8, 1, 1) + 0.1 * normal(1, 8, 2, 5)
    paired, free = (
        FlowMatching(torch.nn.Identity(), ot=ot).draw(
            x_1, torch.Generator().manual_seed(2)
        )
        for ot in (True, False)
    )
    assert sorted(paired[0].tolist()) == sorted(free[0].tolist())
    assert torch.equal(paired[1], x_1)
    assert (paired[0] - x_1).square().sum() < (free[0] - x_1).square().sum()


def test_path_runs_from_noise_to_data():
    x_0, x_1 = normal(0, 2, 3, 2, 5)
    x_t = straight_path(x_0, x_1, torch.tensor([0, 0.25, 1]))
    expected = torch.stack([x_0[0], 0.75 * x_0[1] + 0.25 * x_1[1], x_1[2]])
    torch.testing.assert_close(x_t, expected)


def gaussian_field(sd):
    def field(x, t):
        t = t[:, None]
        return x * (t * sd**2 - (1 - t)) / ((1 - t) ** 2 + (t * sd) ** 2)

    return field


def test_loss_of_the_exact_gaussian_field_is_its_closed_form():
    x_0, x_1 = normal(0, 2, 20_000, 10)
    loss = velocity_loss(
        gaussian_field(0.5), x_0, 0.5 * x_1, torch.linspace(0, 1, 20_000)
    )
    assert loss.item() == pytest.approx(math.pi * 0.5 / 2, rel=0.01)


@pytest.mark.parametrize("method", [*FIXED_STEP, *ADAPTIVE])
def test_solvers_follow_the_gaussian_flow_within_its_times(method):
    x_0, asked = normal(0, 3, 4), []

    def field(x, t):
        asked.append(t.max().item())
        return gaussian_field(0.5)(x, t)

    path = integrate(field, x_0, (0, 0.5, 1), method, steps=400, tolerance=1e-5)
    spread = torch.tensor([1, math.hypot(0.5, 0.25), 0.5])[:, None, None]
    torch.testing.assert_close(path, spread * x_0, rtol=5e-3, atol=0)
    assert min(asked) >= 0 and max(asked) <= 1
    if method in FIXED_STEP:
        assert len(asked) == 400 * FIXED_STEP[method]


def test_unknown_solver_lists_the_choices():
    with pytest.raises(ValueError, match="midpoint"):
        integrate(gaussian_field(1), normal(0, 1, 1), method="heun")
