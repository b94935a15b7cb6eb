import re

import pytest
import torch
import torch.nn.functional as F

from benchmarks.yardstick.standard_splitunet import StandardSplitUNet
from bfm2 import SplitUNet, untrained
from bfm2.models.norm import rms_norm, scaled_silu
from bfm2.training.flow_matching import FlowMatching
from tests.toy import FOUR, relative_error

SMALL = (8, (1, 2, 2, 4), (1, 16))
PAPER = (32, (1, 2, 4, 8), (4, 32))


def our_name(name):
    name = re.sub(r"(first|second|resample)\.0\.", r"\1.temporal.", name)
    name = re.sub(r"(first|second|resample)\.2\.", r"\1.electrode.", name)
    return name.replace("_norm.gain", "_gain").replace("norm.gain", "gain")


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("size", [SMALL, PAPER, (8, (1, 2), (3, 4))])
def test_outputs_and_gradients_equal_the_yardstick(size):
    torch.manual_seed(0)
    standard, ours = StandardSplitUNet(*size), SplitUNet(*size)
    mine = dict(ours.named_parameters())
    pairs = [(mine.pop(our_name(name)), p) for name, p in standard.named_parameters()]
    assert not mine
    with torch.no_grad():
        for own, theirs in pairs:
            theirs += 0.2 * torch.randn_like(theirs) * (theirs.ndim == 1)  # Gains too.
            own.copy_(theirs.view_as(own))
    x, t, direction = torch.randn(2, 5, 64), torch.rand(2), torch.randn(2, 5, 64)
    assert relative_error(ours.features(x, t), standard.features(x, t)) < 1e-4
    assert relative_error(ours(x, t), standard(x, t)) < 1e-4
    for network in (ours, standard):
        (network(x, t) * direction).sum().backward()
    gradients = (torch.cat([pair[i].grad.flatten() for pair in pairs]) for i in (0, 1))
    assert relative_error(*gradients) < 1e-4


def test_parameter_counts():
    assert count(SplitUNet()) == count(StandardSplitUNet()) == 6_330_273
    assert count(SplitUNet(backbone="2d")) == 8_970_945
    assert round(count(untrained("splitunet-small")), -3) == 135_000


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 201), (1, 64, 37)])
@pytest.mark.parametrize("backbone", ["split", "2d", "independent"])
def test_any_electrode_count_and_length(shape, backbone):
    network = SplitUNet(*SMALL, backbone=backbone)
    assert network(torch.randn(shape), torch.rand(shape[0])).shape == shape


@pytest.mark.parametrize("backbone", ["split", "2d", "independent", "joint"])
def test_only_the_independent_backbone_never_mixes_electrodes(backbone):
    network = SplitUNet(*SMALL, backbone, FOUR if backbone == "joint" else ())
    x = torch.randn(2, 4, 40, requires_grad=True)
    network(x, torch.rand(2))[1, 0].sum().backward()
    assert x.grad[1, 0].any() and not x.grad[0].any()
    assert x.grad[1, 1:].any() == (backbone != "independent")


def test_norm_gradient_matches_finite_differences():
    z = torch.randn(2, 4, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(rms_norm, z)
    scale, shift = torch.randn(2, 2, 4, 1, 1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(scaled_silu, (z, scale, shift))
    assert torch.autograd.gradcheck(scaled_silu, (z, scale[0]))


def test_norm_survives_values_whose_squares_overflow_half_precision():
    z = 3000 * torch.randn(1, 8, 2, 5, generator=torch.Generator().manual_seed(0))
    expected = F.rms_norm(z.movedim(1, -1), [8]).movedim(-1, 1)
    assert relative_error(rms_norm(z.half()).float(), expected) < 2e-3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_loss_is_float32_and_close(dtype):
    torch.manual_seed(0)
    objective = FlowMatching(SplitUNet(*SMALL))
    batch = objective.draw(20 * torch.randn(2, 3, 64), torch.Generator().manual_seed(0))
    with torch.autocast("cpu", dtype), torch.no_grad():
        loss = objective(*batch)
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(objective(*batch).item(), rel=0.01)
