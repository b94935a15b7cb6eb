import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings; tests that ask for it skip when there is none."""
    root = os.environ.get("BFM2_DATA")
    if not root or not (Path(root) / "eegmat").is_dir():
        pytest.skip("BFM2_DATA does not hold the real recordings")
    return Path(root)


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.real_data)
