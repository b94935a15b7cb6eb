"""Makes ``pytest --nbval`` start cold and on the CPU, whatever the machine."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

RUNS = pytest.StashKey[str]()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """pytest-xdist's processes share the folder, so that no model is trained twice."""
    node.workerinput["runs"] = node.config.stash[RUNS]


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    config.stash[RUNS] = getattr(config, "workerinput", {}).get("runs", folder.name)
    config.option.nbval_current_env = True
    config.option.nbval_sanitize_with = str(Path(__file__).with_name("sanitize.cfg"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """The kernel starts here, and inherits this environment."""
    cold = {"BFM2_RUNS": item.config.stash[RUNS], "CUDA_VISIBLE_DEVICES": ""}
    with patch.dict(os.environ, cold, TQDM_DISABLE="1"):
        return (yield)
