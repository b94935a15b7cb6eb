"""The job's steps, most valuable first, and where its files lie."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
KIT, REPORT_FILE = ROOT / "gpu-kit", "report.json"


class Node(NamedTuple):
    """What a step is given.

    ``finish_by`` is a ``time.monotonic()`` that leaves room for the steps that need it.
    """

    device: str
    kit: Path
    out: Path
    scratch: Path
    finish_by: float


class Step(NamedTuple):
    """A function of ``steps.py``.

    It starts only if so many ``seconds`` are left, by device, and after what it
    ``needs``. The GPU's seconds are guesses.
    """

    name: str
    seconds: dict[str, float]
    needs: str | None = None


STEPS = (
    Step("tests", {"cuda": 120, "cpu": 4}),
    Step("compiled_tests", {"cuda": 300, "cpu": 2}),
    Step("training_step", {"cuda": 300, "cpu": 15}),
    Step("pretraining", {"cuda": 450, "cpu": 10}),  # It takes what time there is.
    Step("samples", {"cuda": 60, "cpu": 3}, needs="pretraining"),
    Step("scores", {"cuda": 90, "cpu": 3}, needs="pretraining"),
    Step("patch_network", {"cuda": 300, "cpu": 6}),
)
