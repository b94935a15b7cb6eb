from itertools import count

import pytest
from eeg_files import THREE

from bfm2.data.prepare import prepare


@pytest.fixture
def run(tmp_path):
    """``prepare`` with three channels and 5 s windows, by default into a new folder."""
    folders = (tmp_path / f"store{number}" for number in count())

    def run(source, out=None, **options):
        options = {"channels": THREE, "seconds": 5} | options
        return prepare(source, out or next(folders), **options)

    return run
