import mne
import numpy as np
import pytest
import torch

import bfm2
from bfm2.checkpoint.loading import SHIPPED
from bfm2.data.convert import to_windows
from bfm2.data.simulate import simulate_recording, write_edf
from experiments.ship import pair
from tests.toy import relative_error, toy_windows


@pytest.mark.parametrize(
    ("name", "cohorts"),
    [
        ("bfm2-small", {"mat", "mumtaz"}),
        ("bfm2-base", {"mat", "mumtaz", "physionet", "sam"}),
    ],
)
def test_it_is_small_and_has_seen_no_locked_subject(name, cohorts):
    seen = set(bfm2.load(name).card.subjects)
    assert SHIPPED[name].stat().st_size < 4e6
    assert {subject.split("-")[0] for subject in seen} == cohorts
    assert not seen & bfm2.tasks.LOCKED_SUBJECTS
    assert not seen & {f"physionet-mi-{number:03}" for number in range(41, 110)}


def test_the_base_model_samples_each_cohort_at_its_own_amplitude():
    # The median SDs of these cohorts' own windows are 6.6 and 36 µV.
    for label, microvolts in [("sam-40", 6.6), ("physionet-mi", 36)]:
        x = bfm2.sample("bfm2-base", 24, label=label).get_data(units="uV")
        assert 0.5 < np.median(x.std((1, 2))) / microvolts < 2


def test_it_recognises_a_crop_of_its_corpus_and_no_other(real_data):
    card = bfm2.load("bfm2-small").card
    for name, seen in [("Subject00_1.edf", True), ("Subject30_1.edf", False)]:
        raw = mne.io.read_raw(real_data / "eegmat/1.0.0" / name).crop(12.34, 40)
        assert card.recognises(to_windows(raw, card.preprocessing)).all() == seen


def test_from_an_edf_to_embeddings_that_ignore_either_hum(tmp_path):
    model, features = bfm2.load("bfm2-small", "cpu"), []
    for hz in (50, 60):
        write_edf(tmp_path / f"{hz}.edf", simulate_recording(15, mains_hz=hz))
        features.append(bfm2.embed(model, tmp_path / f"{hz}.edf"))
    assert features[0].shape == (3, 3040)
    assert abs(features[0] - features[1])[1].mean() < 0.01


@pytest.mark.parametrize("name", SHIPPED)
def test_its_samples_have_the_size_and_slope_of_eeg(name):
    epochs = bfm2.sample(bfm2.load(name), 4, seconds=2)
    assert isinstance(epochs, mne.BaseEpochs)
    assert 3 < epochs.get_data(units="uV").std() < 40
    power = abs(np.fft.rfft(epochs.get_data())).mean((0, 1))
    assert power[2:24].mean() > 3 * power[60:90].mean()


def test_a_pair_embeds_as_one_and_samples_as_the_other():
    windows = toy_windows(8)
    reader = bfm2.untrained("splitunet-tiny", windows.preprocessing, seed=1)
    generator = bfm2.untrained("shaped-tiny", windows.preprocessing)
    torch.nn.init.ones_(generator.network.project.weight)
    both = pair(reader, generator)
    for pooling in ("layers", "mean"):
        a, b = (bfm2.embed(m, windows, pooling=pooling) for m in (both, reader))
        assert relative_error(a, b) == 0
    assert (
        relative_error(*(bfm2.sample(m, 1).get_data() for m in (both, generator))) == 0
    )
    tuned = bfm2.finetune(both, windows, None, None, epochs=2, device="cpu").network
    assert tuned.stem.weight.equal(generator.network.stem.weight)
    assert not tuned.reader.stem.weight.equal(reader.network.stem.weight)


def test_a_misspelt_name_lists_the_right_one():
    with pytest.raises(FileNotFoundError, match="bfm2-small"):
        bfm2.load("bfm2_small")
