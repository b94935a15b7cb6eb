"""What other devices do differently, brought about on a CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bfm2
from bfm2._base.devices import can_compile, pick_device
from bfm2.training.learner import Learner
from bfm2.training.supervised import Supervised
from tests.toy import toy_windows

CPU, WINDOWS = torch.device("cpu"), toy_windows(8)
# The compiler warns about its own internals.
pytestmark = pytest.mark.filterwarnings("ignore:::torch")


@pytest.fixture(scope="module")
def tuned():
    model = bfm2.untrained("splitunet-tiny", WINDOWS.preprocessing)
    return bfm2.finetune(model, WINDOWS, None, None, epochs=1, device="cpu")


def in_bfloat16():
    return torch.autocast("cpu", torch.bfloat16)


@pytest.mark.parametrize("pooling", ["layers", "moments", "mean", "flatten"])
def test_features_are_in_full_precision(tuned, pooling):
    expected, seen = bfm2.embed(tuned, WINDOWS, pooling=pooling), []
    convolutions = torch.backends.cudnn.conv
    spy = tuned.network.stem.register_forward_hook(
        lambda *_: seen.append(convolutions.fp32_precision)
    )
    with in_bfloat16(), spy:
        assert np.array_equal(bfm2.embed(tuned, WINDOWS, pooling=pooling), expected)
        rounded = tuned.pooled(torch.tensor(WINDOWS.data), pooling).detach()
    assert not np.allclose(rounded.float(), expected, atol=1e-4)
    assert seen == ["ieee", "tf32"]


def test_so_are_predictions_and_what_a_frozen_network_gives_its_head(tuned):
    expected, given = bfm2.predict(tuned, WINDOWS), []
    batch = torch.tensor(WINDOWS.data)[None], torch.zeros(8).long(), torch.ones(8)
    with in_bfloat16():
        assert np.array_equal(bfm2.predict(tuned, WINDOWS), expected)
        with tuned.head.register_forward_pre_hook(lambda _, x: given.extend(x)):
            Supervised(tuned, frozen=True, label_smoothing=0)(*batch)
    features = bfm2.embed(tuned, WINDOWS, pooling="moments")
    np.testing.assert_allclose(given[0][0].detach(), features, atol=1e-5)


class WithoutFloat64(TorchDispatchMode):
    """Like an Apple GPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if getattr(result, "dtype", None) in (torch.float64, torch.complex128):
            raise TypeError(f"{function} needs float64")
        return result


def test_predicting_and_adaptive_solvers_need_no_float64(tuned):
    flow = bfm2.untrained("splitunet-tiny", WINDOWS.preprocessing)
    expected = bfm2.sample(flow, 1, steps=32).get_data()
    with WithoutFloat64():
        with pytest.raises(TypeError):
            torch.ones(1).double()
        assert bfm2.predict(tuned, WINDOWS).sum(1) == pytest.approx(1)
        for method in ("dopri5", "bosh3"):
            found = bfm2.sample(flow, 1, method=method, tolerance=1e-2).get_data()
            assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


def test_a_device_that_is_absent_or_unknown_is_named(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="'mps', but torch .* sees no GPU"):
        pick_device("mps")
    with pytest.raises(ValueError, match="'xla'; use"):
        pick_device("xla")


def test_a_broken_compiler_is_found_before_training(monkeypatch, caplog):
    def without_triton(graph, inputs):
        raise RuntimeError("Cannot find a working triton installation.")

    compile = torch.compile
    for backend, works in [("eager", True), (without_triton, False)]:
        monkeypatch.setattr(torch, "compile", partial(compile, backend=backend))
        assert can_compile.__wrapped__(CPU) == works
    assert "Training without torch.compile" in caplog.text


def test_every_shape_of_a_process_is_compiled(monkeypatch):
    class Objective(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).square().mean()

    graphs = []
    counting = partial(torch.compile, backend=lambda g, _: graphs.append(g) or g)
    monkeypatch.setattr(torch, "compile", counting)
    for rows in range(2, 14):
        learner = Learner(Objective(3, 1), bfm2.Recipe(), CPU)
        learner.accelerate(1, compile=True, one_pass=True)
        learner.step([(torch.ones(rows, 3),)], [0], 1.0)
    assert len(graphs) == 12 and torch._dynamo.config.recompile_limit == 8
