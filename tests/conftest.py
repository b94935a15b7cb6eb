import os
import shutil
from pathlib import Path

import pytest

from bfm2._base import derived

#: The longest files. They start first, so that no core is left alone at the end.
LONGEST = ("test_papermill.py", ".ipynb", "test_gpu_job.py", "test_interruption.py")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings; tests that ask for it skip when there is none."""
    root = os.environ.get("BFM2_DATA")
    if not root or not (Path(root) / "eegmat").is_dir():
        pytest.skip("BFM2_DATA does not hold the real recordings")
    return Path(root)


@pytest.fixture
def upgrade(tmp_path_factory, monkeypatch):
    """Add a line to a copy of bfm2's source, from which stored work is then keyed."""
    copy = tmp_path_factory.mktemp("source") / "bfm2"
    shutil.copytree(derived.PACKAGE, copy, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(derived, "PACKAGE", copy)

    def upgrade(file, line="fixed = True"):
        with (copy / file).open("a", encoding="utf-8") as source:
            print(line, file=source)
        derived.code_digest.cache_clear()
        derived._syntax.cache_clear()

    yield upgrade
    derived.code_digest.cache_clear()


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.real_data)
    items.sort(key=lambda item: [not item.path.name.endswith(end) for end in LONGEST])
