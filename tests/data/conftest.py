from itertools import count

import pytest
from eeg_files import THREE, write_edf

from bfm2.data import preparation
from bfm2.data.prepare import prepare


@pytest.fixture
def run(tmp_path):
    """``prepare`` with three channels and 5 s windows, by default into a new folder."""
    folders = (tmp_path / f"store{number}" for number in count())

    def run(source, out=None, **options):
        options = {"channels": THREE, "seconds": 5} | options
        return prepare(source, out or next(folders), **options)

    return run


@pytest.fixture
def folder(tmp_path):
    for seed in range(4):
        write_edf(tmp_path / "in" / f"{seed}.edf", seed=seed)
    return tmp_path / "in"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files opened so far. Opening ``opened.stop_at`` interrupts."""

    class Opened(list):
        stop_at = None

    names, open_signals = Opened(), preparation.open_signals

    def spy(source, read):
        if source.name == names.stop_at:
            raise KeyboardInterrupt
        names.append(source.name)
        return open_signals(source, read)

    monkeypatch.setattr(preparation, "open_signals", spy)
    return names
