"""Memory use, without importing anything that would add to it."""

import re
from pathlib import Path


def peak_megabytes() -> float:
    """This process's peak resident memory. Linux only."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
    return int(found[1]) / 1024 if found else float("nan")
