"""The chapters, through the command that users type."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bfm2
from bfm2.data.simulate import simulate_recording, write_edf
from book.scaffolding.chapter import Chapter
from book.scaffolding.profiles import PROFILES

CHAPTER = Path(__file__).parents[2] / "notebooks" / "04_pretraining.ipynb"


def papermill(folder, **parameters):
    options = [text for item in parameters.items() for text in ("-p", *map(str, item))]
    command = [
        sys.executable,
        "-m",
        "papermill",
        CHAPTER,
        folder / "out.ipynb",
        *options,
    ]
    places = {"BFM2_RUNS": str(folder / "runs"), "BFM2_DATA": str(folder)}
    return subprocess.run(
        command, env=os.environ | places, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"profile": "opne"}, "profile is 'opne'"), ({"profle": "open"}, "['profle']")],
)
def test_a_misspelling_stops_the_notebook(tmp_path, parameters, message):
    result = papermill(tmp_path, **parameters)
    assert result.returncode and message in result.stderr


@pytest.mark.slow
def test_the_paper_profile_pretrains_on_files_in_tuegs_layout(tmp_path):
    for number, patient in enumerate(["aaaaaaaa", "aaaaaaab"]):
        folder = tmp_path / "tueg/edf/000" / patient / "s001_2015_12_30/01_tcp_ar"
        microvolts = simulate_recording(300, number, mains_hz=60)
        microvolts[0, 100 * 250 :: 250] = 900  # One clean window each keeps this short.
        write_edf(folder / f"{patient}_s001_t000.edf", 0.3 * microvolts)
    result = papermill(tmp_path, profile="paper", device="cpu", steps=1, batch_size=1)
    assert result.returncode == 0, result.stderr
    [record] = tmp_path.glob("runs/paper/splitunet-*/record.json")
    assert json.loads(record.read_text())["step"] == 1
    card = bfm2.load(record.parent).card
    assert (card.preset, len(card.subjects)) == ("splitunet", 1)
    assert (card.preprocessing.seconds, card.preprocessing.mains_hz) == (30, 60)


def test_only_the_unchanged_demo_is_held_to_its_numbers():
    cpu = torch.device("cpu")
    with pytest.raises(AssertionError, match="gave 0.7"):
        Chapter(PROFILES["demo"], cpu, changed=False).expect(0.7, demo=0.5, within=0.1)
    Chapter(replace(PROFILES["demo"], steps=1), cpu, changed=True).expect(0.7, 0.5, 0.1)
    Chapter(PROFILES["open"], cpu, changed=False).expect(0.7, 0.5, 0.1)


@pytest.mark.parametrize("side", [{"above": {"it": 0.55}}, {"below": {"it": 0.65}}])
def test_a_claim_fails_in_the_demo_and_is_reported_on_real_eeg(side, capsys):
    demo, real = (
        Chapter(PROFILES[name], torch.device("cpu"), False) for name in ("demo", "open")
    )
    demo.claim("Score", 0.6, by=0.04, **side)
    assert "NOT" not in capsys.readouterr().out
    real.claim("Score", 0.6, by=0.06, **side)
    assert "NOT better" in capsys.readouterr().out
    with pytest.raises(AssertionError, match="Score: 0.600, against"):
        demo.claim("Score", 0.6, by=0.06, **side)
