import mne
import numpy as np
import pytest

from bfm2.data.channels import PAPER_CHANNELS, canonical, find_channels
from bfm2.data.labels import sockets
from bfm2.data.montage import CHAINS
from bfm2.data.windows import derive

NEWER = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
OTHERS = ["ECG", "EOG Fp1", "EMG C3", "Status", "-", ".", "EEG A2-A1", "POL $A1", "Fpz"]


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("EEG FP1-REF", "Fp1"),
        ("EEG Fp1-LE", "Fp1"),
        ("Fcz.", "FCz"),
        ("T7..", "T3"),
        ("Po7.", "PO7"),
        ("AFP3H", "AFp3h"),
        ("EEG C4-M1", "C4-A1"),
        ("T8-P8-1", "T4-T6"),
        ("FP1 - F7", "Fp1-F7"),
        ("ECG ECG", "ECG ECG"),
    ],
)
def test_canonical(label, name):
    assert canonical(label) == name
    assert canonical(name) == name


@pytest.mark.parametrize("seed", range(30))
def test_any_spelling_order_and_company_gives_the_same_channels(seed):
    rng = np.random.default_rng(seed)
    reference = rng.choice(["", "-REF", "-Ref", "-LE", "-AVG", "_ref", ".", ".."])

    def respell(name):
        name = NEWER.get(name, name) if rng.random() < 0.5 else name
        name = rng.choice([name, name.upper(), name.lower()])
        return rng.choice(["", "EEG ", "eeg ", " "]) + name + reference

    values = {name: rng.normal(size=4) for name in [*PAPER_CHANNELS, *OTHERS]}
    stored = rng.permutation(list(values))
    labels = [respell(name) if name in PAPER_CHANNELS else name for name in stored]
    x = np.array([values[name] for name in stored])
    a, b = rng.choice(PAPER_CHANNELS, 2, replace=False)

    found = derive(x, find_channels([*PAPER_CHANNELS, f"{a}-{b}"], labels))
    expected = [*(values[name] for name in PAPER_CHANNELS), values[a] - values[b]]
    np.testing.assert_array_equal(found, expected)


def test_a_stored_derivation_is_preferred_and_may_be_reversed():
    labels = ["Fp1", "F7", "FP1-F7", "T7-F7"]
    assert find_channels(["Fp1-F7", "F7-T3"], labels) == [(2, None), (None, 3)]


def test_an_ear_is_a_reference_and_a_scalp_electrode_is_not():
    assert find_channels(["C3"], ["C3-M2"]) == [(0, None)]
    with pytest.raises(ValueError, match="channels C3 are missing"):
        find_channels(["C3"], ["C3-P3"])


def test_electrodes_with_different_references_are_not_subtracted():
    with pytest.raises(ValueError, match="references differ"):
        find_channels(["C3-C4"], ["C3-A1", "C4-A2"])


def test_only_a_wanted_duplicate_is_ambiguous():
    labels = ["T3", "EEG T7-REF", "Cz"]
    assert find_channels(["Cz"], labels) == [(2, None)]
    with pytest.raises(ValueError, match="'T3', 'EEG T7-REF'.* different signals"):
        find_channels(["T3"], labels)


@pytest.mark.parametrize("reference", ["CPz", "FCz", "LER", "CLE", "Nose", "(A1+A2)/2"])
def test_a_reference_that_the_labels_share_is_one(reference):
    labels = ["ECG", *(f"EEG {name}-{reference}" for name in ("T7", "Fp1", "F7"))]
    found = find_channels(["Fp1", "T3", "Fp1-F7"], labels)
    assert found == [(2, None), (1, None), (2, 3)]


def test_no_electrode_is_read_from_a_bipolar_montage():
    labels = [pair for chain in CHAINS for pair in chain] + ["C3-Cz", "C4-Cz"]
    for name in PAPER_CHANNELS:
        with pytest.raises(ValueError, match=f"channels {name} are missing"):
            find_channels([name], labels)


def test_the_reference_itself_is_named_when_it_is_wanted():
    with pytest.raises(ValueError, match="Cz is the reference of the others"):
        find_channels(["C3", "Cz"], ["C3-Cz", "C4-Cz"])


@pytest.mark.parametrize("banks", ["AB", "ABCD", "ABCDEFGH"])
def test_sockets_are_not_sites(banks):
    labels = [f"{bank}{n}" for bank in banks for n in range(1, 33)] + ["M1"]
    for name in ("C3", "F4", "A2", "C3-C4", "Fp1"):
        with pytest.raises(ValueError, match="sockets.*rename_channels"):
            find_channels([name], labels)
    assert find_channels(["M1"], labels) == [(len(labels) - 1, None)]
    assert find_channels(["A2", "B1"], labels) == [(1, None), (32, None)]


def test_no_cap_of_the_10_5_system_is_taken_for_sockets():
    labels = mne.channels.make_standard_montage("colin27_1005").ch_names
    assert not sockets([*labels, "A3", *(f"E{n}" for n in range(1, 257))])
