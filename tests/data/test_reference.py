import json
from dataclasses import asdict
from pathlib import Path

import mne
import numpy as np
import pytest
from eeg_files import THREE, make_raw, noise, write_edf

import bfm2
from bfm2._base.hashing import digest
from bfm2.data.convert import to_array, to_epochs
from bfm2.data.windows import Preprocessing, Windows

FIVE = (*THREE, "M1", "M2")


def assert_close(first, second):
    np.testing.assert_allclose(np.asarray(first), np.asarray(second), atol=1e-5)


@pytest.mark.parametrize(
    ("reference", "in_mne"),
    [("average", list(THREE)), ("A2", ["M2"]), (["M2", "a1"], ["M1", "M2"])],
)
def test_the_reference_is_mnes(run, reference, in_mne):
    raw = make_raw(labels=FIVE)
    expected = run(raw.copy().set_eeg_reference(in_mne, verbose="error")).data
    windows = run(raw, reference=reference)
    assert_close(windows.data, expected)
    assert windows.table["clean"].all()
    pair = {"channels": ["Fp1-F7", "F7", "T3"]}
    assert_close(
        run(raw, **pair, reference=reference).data[:, 0], run(raw, **pair).data[:, 0]
    )


def test_an_average_leaves_out_bad_channels(run):
    raw = make_raw()
    raw.info["bads"] = ["T3"]
    expected = run(raw.copy().set_eeg_reference(verbose="error")).data
    assert_close(run(raw, reference="average").data[:, :2], expected[:, :2])


def test_the_chosen_electrode_is_zero_and_not_dead(run):
    windows = run(make_raw(), reference="F7")
    assert not windows.data[:, 1].any() and windows.table["clean"].all()


def test_a_flat_reference_is_named_and_can_be_brought_back(run, tmp_path):
    x, labels = noise(), ["Fp1", "Cz", "T3"]
    file, options = (
        write_edf(tmp_path / "a.edf", x - x[1], labels),
        {"channels": labels},
    )
    with pytest.raises(ValueError, match="dead: Cz; if Cz .* reference='average'"):
        run(file, **options, reject_uv=100)
    windows = run(file, **options, reference="average", reject_uv=100)
    expected = run(make_raw(x - x.mean(0), labels), **options).data
    np.testing.assert_allclose(windows.data, expected, atol=1e-3)
    assert run(file, channels=["Fp1-Cz"]).table["clean"].all()


@pytest.mark.parametrize(("name", "start"), [("F7", 0), ("Cz", 2500)])
def test_a_new_reference_does_not_hide_a_dead_channel(run, name, start):
    x, labels = noise(), ["Fp1", name, "T3"]
    x[1, start:] = 0
    windows = run(make_raw(x, labels), channels=labels, reference="average")
    assert windows.table["clean"].sum() == start // 1250
    assert f"dead: {name}" in windows.report["notes"][0]


def test_a_reference_that_cannot_be_formed_is_refused(run):
    with pytest.raises(ValueError, match="channels A1 are missing"):
        run(make_raw(), reference="A1")
    with pytest.raises(ValueError, match="reference='average' .* references differ"):
        run(make_raw(labels=["Fp1-A2", "F7-A2", "T3-A1"]), reference="average")
    for wrong in (True, [], "C3-C4"):
        with pytest.raises(ValueError, match="^reference="):
            run(make_raw(), reference=wrong)


def test_stores_cards_and_epochs_record_it(run, tmp_path):
    run(make_raw(labels=FIVE), tmp_path / "out", reference=["M1", "M2"])
    settings = Windows.open(tmp_path / "out").preprocessing
    assert settings.reference == ("A1", "A2")
    assert Preprocessing(**json.loads(json.dumps(asdict(settings)))) == settings
    bfm2.untrained("splitunet-tiny", settings).save(tmp_path / "model")
    assert bfm2.load(tmp_path / "model").card.preprocessing == settings
    x = noise(3, 5, 200)[None] / 100
    assert_close(to_array(to_epochs(x, settings), settings), x)
    with pytest.raises(ValueError, match=r"reference=None.*\('A1', 'A2'\)"):
        settings.check_same_filters(Preprocessing(THREE))


def test_every_kind_of_input_gets_a_models_reference(run):
    raw, model = make_raw(labels=FIVE), Preprocessing(THREE, 5, reference="average")
    expected = run(raw, reference="average").data
    plain, wider = run(raw), run(raw, channels=FIVE, reference="average")
    for source in (raw, plain, wider, to_epochs(plain.data, plain.preprocessing)):
        assert_close(to_array(source, model), expected)


def test_windows_without_a_reference_keep_the_identity_of_format_1():
    folder = Path(__file__).parents[1] / "format-1/store"
    windows = Windows.open(folder)
    settings = json.loads((folder / "bfm2-store.json").read_text())["preprocessing"]
    rows = [
        windows.table[c].tolist() for c in ("recording", "subject", "onset", "label")
    ]
    assert windows.identity == digest(settings, windows._content, rows)


def test_a_pending_projector_counts(run, tmp_path):
    raw = make_raw(labels=FIVE)
    expected = run(raw.copy().set_eeg_reference(verbose="error")).data
    run(raw, tmp_path / "out")
    raw.set_eeg_reference(projection=True, verbose="error")
    raw.save(tmp_path / "a_raw.fif", verbose="error")
    assert_close(run(raw, tmp_path / "out").data, expected)
    assert_close(run(tmp_path / "a_raw.fif").data, expected)
    applied, pending = (
        run(mne.make_fixed_length_epochs(raw, 5, proj=proj, verbose="error")).data
        for proj in (True, False)
    )
    assert_close(pending, applied)
    assert not raw.info["projs"][0]["active"]
