import re
from pathlib import Path

import mne
import numpy as np
import pytest
from study_packs import contents, epochs, ink, key_of, noise, pictures

import bfm2
from bfm2.data.convert import to_epochs
from bfm2.study import pack
from bfm2.study.display import MONTAGE, bipolar

T = np.arange(400) / 200


@pytest.fixture(scope="module")
def sources():
    smooth = np.repeat(noise(6, 1, 20), 10, axis=-1)  # Compresses better than noise.
    return epochs(noise(6)), epochs(smooth)


@pytest.fixture(scope="module")
def study(sources, tmp_path_factory):
    return pack(*sources, tmp_path_factory.mktemp("s") / "pack", n=6, checks=2, seed=0)


def test_readers_see_the_same_segments_in_different_orders(study):
    first, second = map(pictures, study.pages.values())
    key = key_of(study)
    assert first == second and [*first] != [*second] and sorted(first) == [*key.index]
    assert key["kind"].value_counts().to_dict() == {
        "real": 6, "generated": 6, "check": 2
    }  # fmt: skip
    for order in (first, second, key.index):
        kinds = key["kind"][list(order)].to_numpy()
        assert np.sum(kinds[1:] != kinds[:-1]) > 2  # Not in three blocks.


def test_a_page_says_nothing_of_a_segments_kind(study):
    page = study.pages["Reader 1"]
    shapes = {
        (*trial, len(trial["png"]), trial["png"][:100], ink(trial["png"]).shape)
        for trial in contents(page)["trials"]
    }
    assert len(shapes) == 1 and shapes.pop()[:2] == ("segment", "png")
    assert all(re.fullmatch(r"[^\W\dAEIOUYa-z]{8}", id_) for id_ in pictures(page))
    assert "generated" not in page.read_text("utf-8")


def test_the_same_samples_give_the_same_picture_from_either_source(tmp_path):
    info = mne.create_info(list(bfm2.Preprocessing().channels), 200, "eeg")
    raw = mne.io.RawArray(1e-4 * noise(1, n_times=600)[0], info, verbose="error")
    windows = bfm2.prepare(raw, tmp_path / "windows", seconds=1)
    copies = to_epochs(windows.data, windows.preprocessing)
    copies.reorder_channels(copies.ch_names[::-1])
    study = pack(windows, copies, tmp_path / "pack", ["A"], n=3)
    key = key_of(study).assign(png=pictures(study.pages["A"]))
    assert key.groupby("window")["png"].nunique().tolist() == [1, 1, 1]
    assert key["png"].nunique() == 3


def test_bipolar_windows_are_drawn_like_their_electrodes(tmp_path):
    x = noise(1).astype(np.float32)
    paired = epochs(bipolar(x) / 100, channels=tuple(MONTAGE))
    study = pack(epochs(x), paired, tmp_path / "pack", ["A"], n=1)
    first, second = map(ink, pictures(study.pages["A"]).values())
    assert np.abs(first - second).sum() < 0.001 * first.sum()


def test_a_seed_repeats_a_pack_but_does_not_rebuild_its_key(study, sources, tmp_path):
    def ids(name, *sources, **options):
        return {*key_of(pack(*sources, tmp_path / name, n=6, **options)).index}

    again = pack(*sources, tmp_path / "again", n=6, checks=2, seed=0)
    assert again.pages["Reader 2"].read_bytes() == study.pages["Reader 2"].read_bytes()
    guess = ids("guess", epochs(noise(6, 2)), epochs(noise(6, 3)), checks=2, seed=0)
    assert not guess & {*key_of(study).index}
    assert not ids("a", *sources) & ids("b", *sources)


@pytest.mark.parametrize("kind", ["real", "generated"])
def test_one_rule_selects_both_kinds(tmp_path, kind):
    x = noise(5)
    x[0, 3, 50], x[1, 4], x[2, 5, 9], x[3, 3, 50] = -1.0, 0, np.nan, 0.99
    sources = {"real": epochs(noise()), "generated": epochs(noise()), kind: epochs(x)}
    message = f"2 of the 5 {kind} .* 1 reach max_uv=100, 1 have a flat .* 1 are not"
    with pytest.raises(ValueError, match=message):
        pack(**sources, out=tmp_path / "pack", n=3)
    assert not any(tmp_path.iterdir())
    key = key_of(pack(**sources, out=tmp_path / "pack", n=2))
    assert sorted(key["window"][key["kind"] == kind]) == [3, 4]


@pytest.mark.parametrize(
    ("hz", "mains_hz", "shown"),
    [(60, None, False), (50, None, False), (50, 60, True), (95, 0, False)],
)
def test_the_display_filters(tmp_path, hz, mains_hz, shown):
    x = 0.1 * noise(1, n_times=400)
    x[0, 0] += 0.35 * np.sin(2 * np.pi * hz * T) * np.hanning(400)  # 5 mm, at Fp1
    study = pack(epochs(x), epochs(x), tmp_path / "p", ["A"], n=1, mains_hz=mains_hz)
    for png in pictures(study.pages["A"]).values():
        above_the_first_row = ink(png)[: 8 * 11]  # 3 mm and more
        assert above_the_first_row.any() == shown


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: epochs(noise(n_times=400)), "real seconds=1 and the gen.* seconds=2"),
        (lambda: epochs(noise(), band=(1, 40)), r"generated band=\(1.0, 40.0\)"),
        (lambda: epochs(noise(), mains_hz=50), "generated mains_hz=50"),
        (lambda: epochs(noise()).resample(100, verbose="error"), "by bfm2 alone"),
        (
            lambda: epochs(noise()).filter(None, 30, method="iir", verbose="error"),
            "by bfm2 alone",
        ),
        (lambda: epochs(noise()).drop_channels("Cz"), "generated .* Cz are missing"),
        (noise, "generated must be Windows"),
    ],
)
def test_kinds_that_differ_in_more_than_their_eeg_are_refused(
    sources, tmp_path, make, message
):
    with pytest.raises((ValueError, TypeError), match=message):
        pack(sources[0], make(), tmp_path / "pack", n=1)


def test_the_key_lies_apart_and_nothing_is_overwritten(study, sources, tmp_path):
    out = study.pages["Reader 1"].parent
    assert sorted(out.iterdir()) == [*study.pages.values()]
    before = study.key.read_bytes()
    with pytest.raises(FileExistsError, match="pack exists"):
        pack(*sources, out, n=1, key=tmp_path / "key.csv")
    with pytest.raises(FileExistsError, match="SEND.csv exists"):
        pack(*sources, tmp_path / "new", n=1, key=study.key)
    with pytest.raises(ValueError, match="would be sent"):
        pack(*sources, tmp_path / "new", n=1, key=tmp_path / "new" / "key.csv")
    assert study.key.read_bytes() == before and not any(tmp_path.iterdir())


def test_a_full_disk_leaves_no_half_of_a_pack(sources, tmp_path, monkeypatch):
    def write_only_the_key(path, content):
        if path.suffix == ".html":
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", write_only_the_key)
        pack(*sources, tmp_path / "pack", n=1)
    assert len(key_of(pack(*sources, tmp_path / "pack", n=1))) == 2


def test_any_name_gives_a_safe_file(sources, tmp_path):
    readers = ["../../A", "a", "CON", "Dr. Müller: C\\D", "?", "長" * 300]
    study = pack(*sources, tmp_path / "pack", readers, n=1)
    assert [path.name for path in sorted((tmp_path / "pack").iterdir())][:5] == [
        "eeg-1-A.html", "eeg-2-a.html", "eeg-3-CON.html", "eeg-4-Dr-Müller-C-D.html",
        "eeg-5.html",
    ]  # fmt: skip
    assert [contents(page)["reader"] for page in study.pages.values()] == readers


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"readers": "Ann"}, "must list names"),
        ({"readers": ["A", "A"]}, "'A' needs another name"),
        ({"readers": ["pooled"]}, "needs another name"),
        ({"readers": ["A\nB"]}, "needs another name"),
        ({"n": 0}, "n=0"),
        ({"checks": 1.5}, "checks=1.5"),
        ({"max_uv": np.nan}, "max_uv=nan"),
    ],
)
def test_a_bad_option_is_named(sources, tmp_path, option, message):
    with pytest.raises(ValueError, match=message):
        pack(*sources, tmp_path / "pack", **option)
