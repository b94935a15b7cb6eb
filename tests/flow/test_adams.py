import math

import pytest
import torch

from bfm2.flow.solve import integrate


@pytest.mark.parametrize("early", [1, 2])
def test_adams_is_of_second_order_with_one_evaluation_a_step(early):
    times, errors = [], []

    def growth(x, t):
        times.append(t.item())
        return x

    for steps in (32, 64):
        start, grid = torch.ones(1, dtype=torch.double), {"crowding": 1, "early": early}
        end = integrate(growth, start, method="adams", steps=steps, **grid)[-1]
        errors.append(abs(end.item() - math.e))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)
    assert len(times) == 96 and times[16] == pytest.approx(0.5**early)
