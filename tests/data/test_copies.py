from contextlib import nullcontext
from dataclasses import asdict, replace

import mne
import numpy as np
import pytest

import bfm2
from bfm2.checkpoint import card as cards
from bfm2.data import fingerprints
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.convert import to_windows
from bfm2.data.copies import fingerprints_of, matches
from bfm2.data.recordings import Recording
from bfm2.data.simulate import SFREQ, simulate_recording, write_edf
from bfm2.evaluation.splits import check_disjoint, subject_groups

PEOPLE = 4
SETTINGS = bfm2.Preprocessing(seconds=2)
BLANK = cards.Card("", "", {}, SETTINGS)


def recorded(subject, task=False):
    volts = 1e-6 * simulate_recording(30, subject, task)
    return mne.io.RawArray(volts, mne.create_info(list(PAPER_CHANNELS), SFREQ, "eeg"))


def disguised(raw, rng):
    """Cropped anywhere, re-referenced, filtered, resampled and rescaled."""
    start = rng.uniform(0, 13)
    raw = raw.copy().crop(start, start + 16)
    raw.set_eeg_reference(["average", ["Cz"], ["C3"]][rng.integers(3)])
    band = [(1, 30), (0.5, 20), (4, 38), (None, 40)][rng.integers(4)]
    raw.filter(*band, method=rng.choice(["fir", "iir"]))
    raw.resample(rng.choice([64, 100, 128, 256, 500]))
    gain = rng.choice([-1, 1]) * 3 ** rng.uniform(-1, 1)
    return raw.apply_function(lambda x: gain * x)


def in_memory(source, subject, settings=SETTINGS):
    windows = to_windows(source, settings)
    return replace(windows, table=windows.table.assign(subject=subject))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Each person's EDF, and a disguised FIF copy of it under another id."""
    folder, recordings = tmp_path_factory.mktemp("copies"), []
    for i in range(PEOPLE):
        edf, fif = folder / f"{i}.edf", folder / f"{i}_raw.fif"
        write_edf(edf, recorded(i).get_data() * 1e6)
        disguised(recorded(i), np.random.default_rng(i)).save(fif)
        recordings += [Recording(edf, f"a{i}", i % 2), Recording(fif, f"b{i}", i % 2)]
    return bfm2.prepare(recordings, folder / "windows", seconds=2)


def of(windows, *subjects):
    return windows[windows.table["subject"].isin(subjects)]


@pytest.mark.parametrize("seed", range(12))
def test_a_disguised_copy_is_found_and_the_same_person_again_is_not(cohort, seed):
    rng, person = np.random.default_rng([1, seed]), seed % PEOPLE
    settings = bfm2.Preprocessing(seconds=rng.choice([0.5, 1, 4]))
    for task, expected in [(False, [f"{person}.edf"]), (True, [])]:
        copy = in_memory(disguised(recorded(person, task), rng), "x", settings)
        found = bfm2.find_copies(copy, of(cohort, "a0", "a1", "a2", "a3"))
        assert found["other_file"].tolist() == expected


def test_splits_keep_copies_together(cohort):
    pairs = bfm2.find_copies(cohort)[["subject", "other_subject"]].to_numpy().tolist()
    assert pairs == [[f"a{i}", f"b{i}"] for i in range(PEOPLE)]
    people = cohort.table["subject"].str[1].astype(int)
    assert subject_groups(cohort).tolist() == people.tolist()
    for train, test in bfm2.grouped_folds(cohort, PEOPLE):
        assert test.table["subject"].str[1].nunique() == 1
        check_disjoint(train, test)
    with pytest.raises(ValueError, match="1.edf of a1 and 1_raw.fif of b1 hold the"):
        check_disjoint(of(cohort, "a0", "a1"), of(cohort, "b1", "b2"))


def test_a_selection_is_known_by_its_whole_file_which_is_read_once(cohort, monkeypatch):
    bfm2.find_copies(cohort)
    monkeypatch.delattr(fingerprints, "hashes")
    with pytest.raises(ValueError, match="same signal"):
        check_disjoint(of(cohort, "a0")[:1], of(cohort, "b0")[-1:])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (PAPER_CHANNELS, ["F4-C4", "C4-P4"]),
        (["Fp1", "Fp2", "T3", "T4"], ["T4", "Fp2", "Fp1", "T3"]),
        (["Fz-Cz"], ["Fz-Cz"]),
    ],
)
def test_other_montages(ours, theirs):
    whole = in_memory(recorded(0), "a", bfm2.Preprocessing(ours, 5))
    for person in (0, 1):
        part = in_memory(
            recorded(person).crop(7.77), "b", bfm2.Preprocessing(theirs, 3)
        )
        assert len(bfm2.find_copies(whole, part)) == (person == 0)


def test_epochs_in_memory_are_one_person_only_if_they_share_a_signal():
    raws = [recorded(0), recorded(1), recorded(0).crop(0.3)]
    parts = [mne.make_fixed_length_epochs(raw, 3, preload=True)[:9] for raw in raws]
    parts[2] = parts[2][::-1]
    windows = in_memory(parts, np.repeat(["a", "b", "c"], 9))
    assert subject_groups(windows)[::9].tolist() == [0, 1, 0]
    check_disjoint(of(windows, "a"), of(windows, "b"))


def test_a_checkpoint_refuses_a_copy_of_what_it_trained_on(cohort, tmp_path):
    options = {"model": "splitunet-tiny", "steps": 1, "validation": 0, "device": "cpu"}
    bfm2.pretrain(of(cohort, "a0", "a1"), tmp_path, **options)
    card = BLANK.having_seen(bfm2.load(tmp_path).card)
    card.check_unseen(of(cohort, "a2", "b3"))
    card.check_unseen(cohort[:0])
    with pytest.raises(ValueError, match="seen the signal of 1_raw.fif of b1"):
        card.check_unseen(of(cohort, "a2", "b1"))
    assert card.recognises(to_windows(recorded(0).crop(4.321), SETTINGS)).all()
    assert not card.recognises(to_windows(recorded(2), SETTINGS)).any()


@pytest.mark.parametrize(
    ("seen", "tested", "same"),
    [("ds1/sub-01", "sub-01", True), ("sub-01", "ds1/sub-01", True)]
    + [("ds1/sub-01", "ds2/sub-01", False)],
)
def test_a_bids_id_is_known_with_or_without_its_folder(cohort, seen, tested, same):
    windows = of(cohort, "a0")
    windows = replace(windows, table=windows.table.assign(subject=tested))
    refused = pytest.raises(ValueError, match="its subject") if same else nullcontext()
    with refused:
        replace(BLANK, subjects=[seen]).check_unseen(windows)


def test_a_card_of_a_large_corpus_is_thinned_evenly(cohort, monkeypatch):
    originals = of(cohort, "a0", "a1", "a2")
    whole = BLANK.having_seen(originals)
    monkeypatch.setattr(cards, "MOST_HASHES", 60)
    card = cards.Card.from_json(asdict(BLANK.having_seen(originals)))
    assert len("".join(card.fingerprints)) < 6 * 60 < len("".join(whole.fingerprints))
    for person in range(PEOPLE):
        cropped = to_windows(recorded(person).crop(3.21), SETTINGS)
        assert card.recognises(cropped).all() == (person < 3)


T = np.arange(12_000) / 200
SHARED = {
    "nothing": 0 * T,
    "a sine": 10 * np.sin(2 * np.pi * 10 * T),
    "a comb": 20 * abs(np.sin(np.pi * 9 * T)),
    "a square wave": 10 * np.sign(np.sin(2 * np.pi * T + 0.1)),
    "pops": 1000 * (np.arange(len(T)) % 311 == 0),
}


@pytest.mark.parametrize("shared", SHARED)
def test_a_shared_rhythm_or_artefact_makes_no_copy(shared):
    noise = np.random.default_rng(0).normal(size=(40, len(T)))
    found = [np.unique(fingerprints.hashes(SHARED[shared] + one)) for one in noise]
    assert np.array_equal(*matches(found, found))


@pytest.mark.parametrize("value", [0, 3, np.nan, np.inf])
def test_a_dead_channel_has_no_hashes(value):
    assert not len(fingerprints.hashes(np.full(2000, value, np.float32)))


def test_long_recordings_need_more_in_common_than_chance_gives_them():
    rng = np.random.default_rng(0)
    day, other = (
        np.unique(rng.integers(2**32, size=200_000, dtype="u4")) for _ in "ab"
    )
    assert len(np.intersect1d(day, other)) > 3
    found = matches([day], [other, np.union1d(other, day[:200]), day[:8], day[:2]])
    assert sorted(found[1]) == [1, 2]


def test_a_long_file_is_read_in_blocks(cohort, monkeypatch):
    rows = np.arange(15)
    whole = fingerprints_of(cohort[rows])[1][0]
    monkeypatch.setattr(fingerprints, "BLOCK", 2500)
    in_blocks = fingerprints.fingerprint(cohort.data, cohort.channels, rows)
    assert 0.8 * len(whole) < np.isin(in_blocks, whole).sum() < len(whole)


def test_mumtaz_has_five_pairs_of_copies_and_no_more(real_data, tmp_path):
    windows = bfm2.prepare(real_data / "mumtaz2016", tmp_path, seconds=5)
    pairs, bytes_of = bfm2.find_copies(windows), windows.report.set_index("file")
    sides = [bytes_of["recording"][pairs[c]].tolist() for c in ("file", "other_file")]
    assert len(pairs) == 5 and sides[0] == sides[1]


def test_random_labels_on_cropped_copies_of_mat_score_chance(real_data, tmp_path):
    rng, recordings = np.random.default_rng(0), []
    files = sorted((real_data / "eegmat").rglob("*_1.edf"))[:20]
    for i, label in enumerate(rng.permutation(20) % 2):
        raw = mne.io.read_raw(files[i], verbose="error").crop(rng.uniform(1, 30))
        raw.save(copy := tmp_path / f"{i}_raw.fif", verbose="error")
        recordings += [Recording(files[i], f"a{i}", label)]
        recordings += [Recording(copy, f"b{i}", label)]
    windows = bfm2.prepare(recordings, tmp_path / "windows", seconds=5)
    assert subject_groups(windows).max() == 19
    folds = bfm2.grouped_folds(windows)
    scores = [bfm2.Classifier("plain").fit(train).score(test) for train, test in folds]
    assert np.mean(scores) < 0.7
