"""Stored files: damaged, newer, and those of format 1, which must open for ever."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import bfm2
from bfm2._base import tensors

FORMAT_1 = Path(__file__).parents[1] / "format-1"


def test_format_1_store_and_models_give_their_recorded_outputs():
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    windows = bfm2.Windows.open(FORMAT_1 / "store")
    assert (
        windows.data.shape == (8, 4, 200) and windows.identity == expected["identity"]
    )
    assert windows.table["label"].tolist() == ["rest", "rest", "task", "task"] * 2
    features = bfm2.embed(bfm2.load(FORMAT_1 / "run", "cpu"), windows, pooling="mean")
    np.testing.assert_allclose(features, expected["features"], atol=1e-4)
    probabilities = bfm2.predict(bfm2.load(FORMAT_1 / "tuned", "cpu"), windows)
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)


def test_format_1_shaped_model_gives_its_recorded_features_and_sample():
    expected = json.loads((FORMAT_1 / "shaped" / "expected.json").read_text())
    model = bfm2.load(FORMAT_1 / "shaped", "cpu")
    features = bfm2.embed(model, bfm2.Windows.open(FORMAT_1 / "store"), pooling="mean")
    np.testing.assert_allclose(features[0], expected["features"], atol=1e-4)
    uv = bfm2.sample(model, 1, label="task", guidance=2).get_data(units="uV")
    np.testing.assert_allclose(uv[0, :, 100], expected["sample"], atol=0.05)


def test_format_1_run_continues(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    windows, record = bfm2.Windows.open(FORMAT_1 / "store"), bfm2.read_record(run)[0]
    network = record["settings"]["network"]
    bfm2.pretrain(windows, run, model="splitunet-tiny", settings=network, steps=12)
    assert bfm2.read_record(run)[1]["step"].tolist() == [10, 12]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: content.replace(b"O1", b"P3"),
        lambda content: pickle.dumps({"weights": 1}),
    ],
    ids=["empty", "truncated", "one bit", "edited card", "pickle"],
)
def test_damage_is_named(tmp_path, damage):
    content = (FORMAT_1 / "run" / "model.safetensors").read_bytes()
    (tmp_path / "model.safetensors").write_bytes(damage(content))
    with pytest.raises(ValueError, match="damaged"):
        bfm2.load(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(tensors, "FORMAT", tensors.FORMAT + 1)
        bfm2.untrained("splitunet-tiny").save(tmp_path)
    with pytest.raises(ValueError, match="Upgrade bfm2"):
        bfm2.load(tmp_path)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        bfm2.load(tmp_path)
