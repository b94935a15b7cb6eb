import mne
import pytest
from eeg_files import make_raw, patch, write_edf

from bfm2.data.convert import to_array
from bfm2.data.limits import LIMITS
from bfm2.data.windows import Preprocessing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 1e9}, "1,000,000,000 seconds in a window .* limit of 3,600"),
        ({"channels": [f"E{i}" for i in range(1025)]}, "1,025 channels .* of 1,024"),
        ({"max_windows": float("inf")}, "windows in a store .* of 100,000,000"),
        ({"band": (1e-7, 40)}, "0.001 <= low"),
    ],
)
def test_settings_past_a_limit_are_named(run, options, message):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}=.*{message}"):
        run(make_raw(), **options)


@pytest.mark.parametrize(
    ("record_seconds", "seconds", "message"),
    [
        (b"0.000001", 5, "250,000,000 samples a second"),
        (b"99999999", 5, "days in a recording"),
        (b"86400   ", 0.1, "windows in a recording"),
        (b"0.0025  ", 3600, "stored values in a window"),
    ],
)
def test_a_header_past_a_limit_is_named(
    run, tmp_path, record_seconds, seconds, message
):
    file = write_edf(tmp_path / "a.edf")
    patch(file, b"20      1       ", b"20      " + record_seconds)
    with pytest.raises(ValueError, match=f"^a.edf: .*{message} are past the limit"):
        run(file, seconds=seconds)


def test_a_recording_too_long_for_memory_is_sent_to_prepare():
    raw = mne.io.RawArray([[0] * 500] * 100, mne.create_info(100, 0.001), verbose=False)
    with pytest.raises(ValueError, match="values in memory .* bfm2.prepare"):
        to_array(raw, Preprocessing(raw.ch_names))


@pytest.mark.parametrize(
    ("what", "most"),
    [("recordings", 4), ("windows in a store", 16), ("bytes in a table", 28)],
)
def test_counts_reach_their_limit_and_go_no_further(
    run, folder, monkeypatch, what, most
):
    (folder / "list.csv").write_bytes(b"file\n0.edf\n1.edf\n2.edf\n3.edf")
    monkeypatch.setitem(LIMITS, what, most)
    assert len(run(folder / "list.csv")) == 16
    monkeypatch.setitem(LIMITS, what, most - 1)
    with pytest.raises(ValueError, match=f"{most} {what} are past the limit"):
        run(folder / "list.csv")
