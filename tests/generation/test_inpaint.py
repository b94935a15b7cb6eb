import mne
import numpy as np
import pytest
from scipy import signal

import bfm2
from bfm2.data.channels import PAPER_CHANNELS, canonical
from bfm2.data.convert import to_array, to_windows
from bfm2.flow.conditioning import bridge, channel_weights, mix_channels
from bfm2.flow.cross_spectrum import COVARIANCE_HZ
from bfm2.flow.scalp import distance_covariance, extend
from tests.toy import relative_error


@pytest.fixture
def raw(cohort):
    folder, _, held_out = cohort
    raw = mne.io.read_raw(folder / held_out.table["file"][0], preload=True)
    return raw.rename_channels(canonical).pick(list(PAPER_CHANNELS))


def spoiled(raw, channel="C3", value=np.nan):
    copy = raw.copy()
    copy[channel, :] = value
    copy.info["bads"] = [channel]
    return copy


def dense_cap(kind):
    """Sources under a whole cap, each seen by its neighbours, and sensor noise."""
    montage = mne.channels.make_standard_montage(kind)
    info = mne.create_info(montage.ch_names, 100, "eeg").set_montage(montage)
    xyz = np.array([channel["loc"][:3] for channel in info["chs"]])
    rng = np.random.default_rng(0)
    under = 0.8 * xyz[rng.integers(len(xyz), size=200)] + rng.normal(0, 0.01, (200, 3))
    gains = 1 / np.linalg.norm(xyz[:, None] - under, axis=2)
    x = gains @ rng.normal(size=(200, 1000))
    x = x / x.std() + rng.normal(0, 0.1, x.shape)
    return mne.io.RawArray(1e-5 * x, info)


def errors(model, raw, name):
    """Those of inpaint and of MNE's spline."""
    given, truth = spoiled(raw, name, 0), raw.get_data(name)
    both = bfm2.inpaint(model, given), given.interpolate_bads()
    return [relative_error(one.get_data(name), truth) for one in both]


def test_weights_are_the_regression_and_pass_a_common_signal():
    covariance = np.array([[[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]])
    bipolar = channel_weights(covariance, np.zeros(3), [1, 2], [0])
    np.testing.assert_allclose(bipolar, [[[0.8, 0]]], atol=0.01)
    referential = channel_weights(covariance, np.ones(3), [1, 2], [0])
    np.testing.assert_allclose(referential, [[[0.9, 0.1]]], atol=0.01)


@pytest.mark.parametrize("sfreq", [100, 256, 499.5])
def test_each_band_has_its_own_weights_and_no_delay(sfreq):
    t = np.arange(2000) / sfreq
    slow, fast = np.sin(2 * np.pi * 5 * t), np.sin(2 * np.pi * 32 * t)
    weights = np.where(np.array(COVARIANCE_HZ) < 12, 2.0, -1.0)[:, None, None]
    mixed = mix_channels((slow + fast)[None], weights, sfreq)[0]
    np.testing.assert_allclose(mixed[300:-300], (2 * slow - fast)[300:-300], atol=0.01)


def test_the_bridge_of_an_autoregression_is_its_closed_form():
    x = signal.lfilter(
        [1], [1, -0.9], np.random.default_rng(0).normal(size=(8, 40_000))
    )
    expected = x[:, -1:] * 0.9 ** np.arange(1, 21)
    assert relative_error(bridge(x + 50, x[:, :0], 20) - 50, expected) < 0.15
    assert relative_error(bridge(x[:, :0], x[:, ::-1], 20)[:, ::-1], expected) < 0.15


def test_a_bad_channel_is_filled_marked_and_nothing_else_changes(shaped, raw):
    given = spoiled(raw)
    filled = bfm2.inpaint(shaped, given)
    others = [name for name in raw.ch_names if name != "C3"]
    assert np.array_equal(filled.get_data(others), raw.get_data(others))
    assert filled.info["bads"] == [] and given.info["bads"] == ["C3"]
    assert np.isnan(given.get_data("C3")).all()
    assert filled.info["description"] == "Filled by bfm2: C3"
    assert filled.annotations == raw.annotations
    assert relative_error(filled.get_data("C3"), raw.get_data("C3")) < 0.5


def test_it_beats_the_spline_where_the_prior_fits(shaped, raw):
    raw.crop(0, 15).filter(1, 40).set_montage("colin27_1005")
    ours, spline = np.mean([errors(shaped, raw, name) for name in raw.ch_names], 0)
    assert ours < 0.9 * spline


def test_reference_order_and_spelling_do_not_matter(shaped, raw):
    expected = bfm2.inpaint(shaped, raw, "C3").set_eeg_reference(["Cz"]).get_data("C3")
    other = raw.set_eeg_reference(["Cz"]).reorder_channels(raw.ch_names[::-1])
    other.rename_channels(lambda name: f"EEG {name.upper()}-REF")
    filled = bfm2.inpaint(shaped, other, ["c3"]).get_data("EEG C3-REF")
    assert relative_error(filled, expected) < 1e-3


def test_an_extended_covariance_keeps_what_was_learned():
    field = distance_covariance(
        np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0.0]])
    )
    learned = np.array([[[2, -0.5], [-0.5, 1]]])
    extended = extend(learned, field, np.ones(4))
    np.testing.assert_allclose(extended[:, :2, :2], learned, atol=1e-6)
    np.testing.assert_allclose(extended[0, 3], extended[0, 1], atol=0.01)
    assert np.linalg.eigvalsh(extended).min() > 0


def test_channels_that_the_model_lacks_are_used_and_filled(shaped):
    raw = dense_cap("biosemi64")
    few = raw.copy().pick([n for n in raw.ch_names if canonical(n) in PAPER_CHANNELS])
    assert errors(shaped, raw, "C3")[0] < 0.8 * errors(shaped, few, "C3")[0]
    ours, spline = np.mean([errors(shaped, raw, n) for n in raw.ch_names[::8]], 0)
    assert ours < spline
    by_name = bfm2.inpaint(shaped, spoiled(raw, "CP3").set_montage(None))
    assert relative_error(by_name.get_data("CP3"), raw.get_data("CP3")) < 0.2
    raw.set_montage(None).rename_channels(lambda name: f"{name}-A1")
    against_an_ear = bfm2.inpaint(shaped, raw, "CP3").get_data("CP3-A1")
    assert relative_error(against_an_ear, by_name.get_data("CP3")) < 1e-6


@pytest.mark.parametrize(("kind", "n"), [("GSN-HydroCel-32", 32), ("biosemi128", 76)])
def test_a_cap_with_other_names_is_filled_by_its_positions(shaped, kind, n):
    raw = dense_cap(kind).pick(range(n))  # BioSemi's C1 to C12 are sockets, not sites.
    ours, spline = np.mean([errors(shaped, raw, c) for c in raw.ch_names[2::8]], 0)
    assert ours < spline
    with pytest.raises(ValueError, match="Cannot fill.*set_montage"):
        bfm2.inpaint(shaped, raw.set_montage(None), raw.ch_names[-10])


def test_a_noisy_neighbour_has_little_say(shaped):
    raw = dense_cap("biosemi64")
    noise = np.random.default_rng(1).normal(0, 5e-5, raw.n_times)
    noisy = raw.copy().apply_function(lambda x: x + noise, "C1")
    assert errors(shaped, noisy, "C3")[0] < 1.5 * errors(shaped, raw, "C3")[0]


def test_a_bipolar_montage_is_filled_from_what_the_model_learned(cohort, tmp_path):
    pairs = ["F3-C3", "C3-P3", "F3-P3", "F4-C4"]
    windows = to_windows(cohort[1], bfm2.Preprocessing(pairs))
    model = bfm2.pretrain(windows, tmp_path, model="shaped-tiny", steps=1, validation=0)
    x = np.hstack(to_array(cohort[2][:10], windows.preprocessing)) * 1e-4
    raw = mne.io.RawArray(x, mne.create_info(pairs, 200, "eeg"))
    filled = bfm2.inpaint(model, spoiled(raw, "F3-P3"))
    assert relative_error(filled.get_data("F3-P3"), x[2:3]) < 0.2


@pytest.mark.parametrize(("samples", "gain"), [(1, 1), (100, 1), (1000, 0)])
def test_a_signal_that_all_share_is_filled_in_however_short(shaped, raw, samples, gain):
    x = gain * raw.get_data("Cz", stop=samples).repeat(19, 0)
    filled = bfm2.inpaint(shaped, spoiled(mne.io.RawArray(x, raw.info)))
    np.testing.assert_allclose(filled.get_data(), x, atol=1e-8)


def test_what_is_not_scalp_eeg_has_no_say(shaped, raw):
    expected = bfm2.inpaint(shaped, raw, "C3").get_data("C3")
    kinds = {"ECG ECG": "eeg", "EEG A2-A1": "eeg", "C1-C5": "eeg", "CP3": "misc"}
    info = mne.create_info([*kinds], raw.info["sfreq"], [*kinds.values()])
    others = mne.io.RawArray(np.full((4, raw.n_times), np.nan), info)
    raw.add_channels([others], force_update_info=True)
    assert np.array_equal(bfm2.inpaint(shaped, raw, "C3").get_data("C3"), expected)


@pytest.mark.parametrize("size", [19, 32, 64])
def test_it_beats_the_spline_on_another_laboratorys_cap(real_data, size):
    raw = mne.io.read_raw(real_data / "eegmmidb/1.0.0/S001/S001R04.edf")
    raw.crop(0, 30).load_data().filter(0.5, 40).rename_channels(canonical)
    thirty_two = map(
        canonical, mne.channels.make_standard_montage("biosemi32").ch_names
    )
    raw.pick([*{19: PAPER_CHANNELS, 32: thirty_two, 64: raw.ch_names}[size]])
    raw.set_montage("colin27_1005")
    model = bfm2.load("bfm2-small")
    ours, spline = np.mean([errors(model, raw, name) for name in raw.ch_names], 0)
    assert ours < spline


def test_a_part_of_the_montage_is_enough_for_a_channel(shaped, raw):
    raw.pick(["C3", "F3", "P3", "T3", "Cz"])
    filled = bfm2.inpaint(shaped, spoiled(raw))
    assert relative_error(filled.get_data("C3"), raw.get_data("C3")) < 0.6


@pytest.mark.parametrize("sfreq", [128, 500])
@pytest.mark.slow
def test_spans_are_filled_smoothly_in_a_cropped_recording(shaped, raw, sfreq, tmp_path):
    raw.filter(1, 30).resample(sfreq).crop(2).set_eeg_reference()
    truth, spans = raw.get_data(), [(11, 12), (0, 1), (10, 11.5), (27, 28)]
    hidden = np.any([(a <= raw.times) & (raw.times < b) for a, b in spans], 0)
    raw[:, :] = np.where(hidden, np.nan, truth)
    filled = bfm2.inpaint(shaped, raw, spans=spans)
    x = filled.get_data()
    assert np.array_equal(x[:, ~hidden], truth[:, ~hidden])
    assert 0.5 < x[:, hidden].std() / truth[:, hidden].std() < 2
    assert abs(x.mean(0)).max() < 1e-3 * x.std()
    joins = np.diff(x)[:, np.flatnonzero(np.diff(hidden))]
    assert joins.std() < 2 * np.diff(truth).std()
    filled.save(tmp_path / "filled_raw.fif")
    saved = mne.io.read_raw(tmp_path / "filled_raw.fif")
    marks = saved.annotations[saved.annotations.description == "BAD_FILLED"]
    np.testing.assert_allclose(marks.onset - saved.first_time, [0, 10, 27], atol=1e-3)
    np.testing.assert_allclose(marks.duration, [1, 2, 1], atol=1e-3)
    again, other = (bfm2.inpaint(shaped, raw, spans=spans, seed=s) for s in (0, 1))
    assert np.array_equal(again.get_data(), x) and not np.allclose(other.get_data(), x)


def test_what_was_hidden_has_no_say(shaped, raw):
    expected = bfm2.inpaint(shaped, raw, ["C3"], [(5, 6)]).get_data()
    given = spoiled(raw, value=1.0)
    given[:, round(5 * raw.info["sfreq"]) : round(6 * raw.info["sfreq"])] = np.inf
    assert np.array_equal(
        bfm2.inpaint(shaped, given, spans=[(5, 6)]).get_data(), expected
    )


def test_invented_eeg_is_no_event_and_no_window(shaped, raw, tmp_path):
    raw.set_annotations(mne.Annotations([1, 2], 0, ["left", "right"]))
    filled = bfm2.inpaint(shaped, raw, "C3", [(10, 14)])
    assert mne.events_from_annotations(filled)[1] == {"left": 1, "right": 2}
    onsets = bfm2.prepare(filled, tmp_path / "w", seconds=2).table["onset"]
    assert len(onsets) == 13 and not onsets.between(9, 13).any()


def test_two_recordings_get_unrelated_waves(shaped, raw):
    raw.filter(1, 30)  # Mains hum rightly carries on through both.
    a, b = (
        bfm2.inpaint(shaped, one, spans=[(5, 12)]).crop(6, 11).get_data()
        for one in (raw, raw.copy().crop(1))
    )
    assert abs(np.corrcoef(np.diff(a).ravel(), np.diff(b).ravel())[0, 1]) < 0.2


def test_nothing_leaks_across_a_join_or_from_a_marked_hole(shaped, raw):
    first, second = raw.copy().crop(0, 15, include_tmax=False), raw.copy().crop(15)
    expected = bfm2.inpaint(shaped, first, "C3", [(13, 14)]).get_data()
    second[:, :] = second.get_data() + 5e-3 * np.arange(19)[:, None]
    second[:, second.time_as_index(2)[0] : second.time_as_index(14)[0]] = np.nan
    second.annotations.append(17, 12, "BAD_gap")
    joined = mne.concatenate_raws([first, second])
    filled = bfm2.inpaint(shaped, joined, "C3", [(13, 14)]).get_data()
    np.testing.assert_allclose(filled[:, : expected.shape[1]], expected, atol=1e-12)
    assert np.array_equal(np.isnan(filled), np.isnan(joined.get_data()))
    with pytest.raises(ValueError, match="cut or joined"):
        bfm2.inpaint(shaped, joined, spans=[(14.5, 15.5)])


def test_what_cannot_be_filled_is_refused(shaped, raw):
    unmarked = spoiled(raw)
    unmarked.info["bads"] = []
    foreign = raw.copy().rename_channels({"Cz": "CPz"})
    crowded = raw.copy().set_annotations(mne.Annotations([0, 6], [5, 9], "BAD_motion"))
    crowd = mne.io.RawArray(np.zeros((1025, 1)), mne.create_info(1025, 100, "eeg"))
    for given, options, message in [
        (raw, {}, "Nothing to fill"),
        (spoiled(raw, value=0).set_eeg_reference(projection=True), {}, "apply_proj"),
        (raw, {"channels": ["Oz"]}, r"Cannot fill \['Oz'\]"),
        (raw, {"channels": raw.ch_names[2:]}, "Only 2"),
        (unmarked, {"channels": "O1"}, "C3 is not a number at 0 s"),
        (raw, {"spans": (3, 4)}, "must be pairs"),
        (raw, {"spans": [(4, 3)]}, "within the recording's 30 s"),
        (raw, {"spans": [(29, 31)]}, "within the recording's 30 s"),
        (raw, {"spans": [(2, 8), (8, 14)]}, "over 10 s"),
        (foreign, {"spans": [(3, 4)]}, r"does not know \['CPz'\]"),
        (spoiled(foreign, "CPz"), {"spans": [(3, 4)]}, r"does not know \['CPz'\]"),
        (crowd, {}, "inpaint: 1,025 channels are past the limit"),
        (raw.copy().drop_channels("Cz"), {"spans": [(3, 4)]}, "Spans need all"),
        (crowded, {"spans": [(5, 6)]}, "no BAD annotation"),
    ]:
        with pytest.raises(ValueError, match=message):
            bfm2.inpaint(shaped, given, **options)
    with pytest.raises(ValueError, match="needs a shaped model"):
        bfm2.inpaint(bfm2.untrained("splitunet-tiny"), raw, "C3")
    with pytest.raises(ValueError, match="is pretrained"):
        bfm2.inpaint(bfm2.untrained("shaped-tiny"), raw, "C3")
    with pytest.raises(TypeError, match="MNE Raw"):
        bfm2.inpaint(shaped, raw.get_data(), "C3")


@pytest.fixture(scope="module")
def patch(cohort, tmp_path_factory):
    options = {"model": "patch-tiny", "steps": 2, "validation": 0}
    return bfm2.pretrain(cohort[1], tmp_path_factory.mktemp("patch"), **options)


def test_a_patch_model_repairs_a_cap_that_it_has_never_seen(patch):
    raw = dense_cap("biosemi32")
    ours, spline = np.mean([errors(patch, raw, name) for name in raw.ch_names[::4]], 0)
    assert ours < spline
    raw.apply_function(lambda x: 10 * x, picks=["PO3"])
    filled = bfm2.inpaint(patch, raw, spans=[(4, 6)])
    ours, real = (one.get_data(tmin=4, tmax=6).std(1) for one in (filled, raw))
    assert ours.argmax() == real.argmax() and 0.5 < np.median(ours / real) < 2
    assert np.array_equal(filled.get_data(tmax=4), raw.get_data(tmax=4))
    assert relative_error(*(one.get_data(tmin=4, tmax=6) for one in (filled, raw))) > 1
