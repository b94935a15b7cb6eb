"""The GPU path. The GPU job runs these first; TEST_DEVICE=cpu rehearses them."""

import os

import numpy as np
import pytest
import torch

import bfm2
from bfm2.training.learner import Learner
from bfm2.training.pretraining import OBJECTIVES
from tests.toy import FOUR, TINY, relative_error, toy_windows

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
NETWORKS = [*TINY, "patch-tiny"]
compiled = pytest.mark.compiled
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(
        DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA GPU"
    ),
    # The compiler warns about its own internals.
    pytest.mark.filterwarnings("ignore:::torch"),
]


def losses(folder):
    return bfm2.read_record(folder)[1]["loss"].to_numpy()


@pytest.mark.parametrize("pooling", ["mean", "moments", "flatten"])
@pytest.mark.parametrize("name", NETWORKS)
def test_embeddings_match_the_cpu(name, pooling):
    """Against their spread between windows, which is what a classifier reads."""
    model, windows = bfm2.untrained(name), toy_windows(8)
    expected = bfm2.embed(model, windows, pooling=pooling)
    drift = bfm2.embed(model.to(DEVICE), windows, pooling=pooling) - expected
    assert np.linalg.norm(drift) < 1e-3 * np.linalg.norm(expected - expected.mean(0))


@pytest.mark.parametrize("name", ["bfm2-small", "bfm2-base"])
def test_a_classifier_fitted_on_the_cpu_predicts_alike_on_a_gpu(name):
    model, test = bfm2.load(name, "cpu"), toy_windows(seed=1)
    fitted = bfm2.Classifier(model, plain=False).fit(toy_windows())
    expected = fitted.predict_proba(test)
    model.to(DEVICE)
    np.testing.assert_allclose(fitted.predict_proba(test), expected, atol=0.02)


@pytest.mark.parametrize(
    ("compile", "batch_size"),
    [(False, 4), *(pytest.param(True, n, marks=compiled) for n in (4, 8))],
)
def test_pretraining_follows_the_cpu(tmp_path, compile, batch_size):
    options = {"model": "splitunet-tiny", "steps": 30, "batch_size": batch_size}
    options["settings"] = {"multipliers": [1, 1]}  # Less to compile.
    bfm2.pretrain(toy_windows(), tmp_path / "cpu", device="cpu", **options)
    bfm2.pretrain(
        toy_windows(), tmp_path / "gpu", device=DEVICE, compile=compile, **options
    )
    np.testing.assert_allclose(
        losses(tmp_path / "gpu"), losses(tmp_path / "cpu"), rtol=0.1
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_a_run_moves_between_devices_and_fine_tunes(tmp_path, name):
    for steps, device in [(10, DEVICE), (20, "cpu"), (30, DEVICE)]:
        model = bfm2.pretrain(
            toy_windows(), tmp_path, model=name, steps=steps, device=device
        )
    assert losses(tmp_path)[-1] < losses(tmp_path)[0]
    parts = [toy_windows(seed=seed) for seed in (1, 2, 3)]
    tuned = bfm2.finetune(
        model, *parts[:2], None, epochs=10, batch_size=8, head="moments", device=DEVICE
    )
    assert tuned.device.type == DEVICE and bfm2.evaluate(tuned, parts[2])["auroc"] > 0.9


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")
@pytest.mark.parametrize("family", ["splitunet", "shaped"])
def test_a_step_never_waits_for_the_gpu(family):
    model = bfm2.untrained(f"{family}-tiny", bfm2.Preprocessing(FOUR, 1))
    objective = OBJECTIVES[family](model.network)
    learner = Learner(objective, bfm2.Recipe(), torch.device("cuda", 0))
    batch = tuple(
        t.cuda() for t in objective.draw(torch.randn(4, 4, 200), torch.Generator())
    )
    learner.step([batch], [0], 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step([batch], [1], 1.0)
        learner.keep(0.9)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("method", ["midpoint", "dopri5"])
@pytest.mark.parametrize("name", ["splitunet-tiny", "bfm2-base"])
def test_samples_match_the_cpu(name, method):
    if name == "bfm2-base":
        model = bfm2.load(name, "cpu")
    else:
        model = bfm2.untrained(name, bfm2.Preprocessing(FOUR, 1))
    expected = bfm2.sample(model, 2, method=method).get_data()
    assert (
        relative_error(
            bfm2.sample(model.to(DEVICE), 2, method=method).get_data(), expected
        )
        < 0.05
    )


@compiled
def test_a_conditional_shaped_model_compiles_samples_and_is_audited(tmp_path):
    train, held_out = toy_windows(), toy_windows(seed=1)
    options = {"model": "shaped-tiny", "steps": 30, "conditional": True}
    model = bfm2.pretrain(train, tmp_path, device=DEVICE, compile=True, **options)
    ours, expected = (
        bfm2.sample(one, 4, label="strong", guidance=2).get_data()
        for one in (model, bfm2.load(tmp_path, "cpu"))
    )
    assert relative_error(ours, expected) < 0.05
    assert bfm2.audit(model, train, held_out).loc["training windows", "copies"] == 1


@compiled
@pytest.mark.parametrize("name", ["cbramod-tiny", "labram-tiny"])
def test_the_rivals_and_fine_tuning_compile(tmp_path, name):
    options = {"device": DEVICE, "compile": True}
    model = bfm2.pretrain(toy_windows(), tmp_path, model=name, steps=30, **options)
    assert losses(tmp_path)[-1] < losses(tmp_path)[0]
    tuned = bfm2.finetune(
        model, toy_windows(), None, None, epochs=20, head="flatten", **options
    )
    assert bfm2.evaluate(tuned, toy_windows(seed=1))["auroc"] > 0.8
