"""Which software made a result."""

import platform
import shutil
import subprocess
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bfm2 import __version__


def software() -> dict[str, str | None]:
    """Versions, and the commit if bfm2 runs from its own checkout."""
    root, commit = Path(__file__).parents[2], None
    if (root / ".git").exists() and shutil.which("git"):
        git = partial(subprocess.run, cwd=root, capture_output=True, text=True)
        commit = git(["git", "rev-parse", "--short", "HEAD"]).stdout.strip() or None
        if commit:
            commit += "-dirty" * bool(git(["git", "status", "-s", "bfm2"]).stdout)
    libraries = {name: version(name) for name in ("torch", "numpy", "scipy")}
    ours = {"bfm2": __version__, "commit": commit}
    return {**ours, "python": platform.python_version(), **libraries}
