"""The official classes' outputs on reproducible weights (see tests/parity)."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch

import bfm2
from bfm2.training.masked import SpectrumPrediction
from tests.parity.weights import state_dict
from tests.toy import relative_error

with np.load(Path(__file__).parents[1] / "parity" / "outputs.npz") as file:
    OFFICIAL = dict(file)
X = torch.from_numpy(OFFICIAL["x"]).flatten(2)
MASK, CHANNELS = torch.from_numpy(OFFICIAL["mask"]), OFFICIAL["channels"].tolist()


def weights(layout):
    return {key: torch.from_numpy(value) for key, value in state_dict(layout).items()}


@pytest.fixture
def opened(tmp_path):
    def write_and_import(name, content):
        torch.save(content, tmp_path / "official.pth")
        return bfm2.import_official(name, tmp_path / "official.pth")

    return write_and_import


def test_cbramod(opened):
    model = opened("cbramod", weights("cbramod"))
    features = model.features(X, CHANNELS).movedim(1, -1)
    assert relative_error(features, OFFICIAL["cbramod_features"]) < 1e-4
    rebuilt = model.network(X, MASK).unflatten(2, (4, 200))
    assert relative_error(rebuilt, OFFICIAL["cbramod_masked_reconstruction"]) < 1e-4


def test_labram_as_released(opened, tmp_path):
    released = {
        "model": weights("labram_pretrain") | {"logit_scale": torch.ones(())},
        "optimizer": {"param_groups": [{"lr": np.float64(1e-5)}]},
        "args": argparse.Namespace(epochs=50),
    }
    opened("labram", released).save(tmp_path)
    logits = bfm2.load(tmp_path, "cpu").network(X, CHANNELS, MASK)[MASK][:, :32]
    assert relative_error(logits, OFFICIAL["labram_pretrain_logits"]) < 1e-4


def test_labram_in_its_fine_tuning_layout(opened):
    model = opened("labram", weights("labram_finetune"))
    pooled = model.network.norm(model.features(X, CHANNELS).mean((2, 3)))
    assert relative_error(pooled, OFFICIAL["labram_finetune_pooled"]) < 1e-4


def test_tokenizer(opened):
    network = opened("labram-tokenizer", {"model": weights("labram_tokenizer")}).network
    codes = network.codes(X, CHANNELS).flatten(1)
    assert codes.tolist() == OFFICIAL["labram_tokenizer_codes"].tolist()
    objective = SpectrumPrediction(network, CHANNELS)
    loss = objective(*objective.draw(X, torch.Generator()))
    assert loss.item() == pytest.approx(OFFICIAL["labram_tokenizer_loss"], rel=1e-4)


def test_missing_extra_and_misshapen_tensors_are_named(opened):
    whole = weights("cbramod")
    for content, message in [
        ({k: v for k, v in whole.items() if k != "proj_out.0.bias"}, "lacks rebuild"),
        (
            whole | {"classifier.weight": torch.ones(1)},
            "classifier.weight has no place",
        ),
        (whole | {"proj_out.0.bias": torch.ones(3)}, r"proj_out.0.bias .* \(3,\)"),
        ([1, 2], "no dictionary"),
    ]:
        with pytest.raises(ValueError, match=message):
            opened("cbramod", content)


def test_code_in_the_file_does_not_run(opened, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(ValueError, match="run code"):
        opened("labram", {"model": {}, "args": MakesAFile()})
    assert not (tmp_path / "ran").exists()
