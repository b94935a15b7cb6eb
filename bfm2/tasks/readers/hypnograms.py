"""Sleep stages, one for each 30 s."""

from pathlib import Path

import pandas as pd

from bfm2.tasks.readers.common import Spans, class_index, consecutive

_HMC_STAGES = [f"Sleep stage {stage}" for stage in ("W", "N1", "N2", "N3", "R")]


def isruc_spans(file: Path) -> Spans:
    """Read the first scorer's column of codes, in which REM is 5."""
    codes = file.with_name(f"{file.stem}_1.txt").read_text("ascii").split()
    return consecutive((class_index(int(code), (0, 1, 2, 3, 5)) for code in codes), 30)


def hmc_spans(file: Path) -> Spans:
    """Read the table of scored epochs, without its rows for the lights."""
    scoring = file.with_name(f"{file.stem}_sleepscoring.txt")
    rows = pd.read_csv(scoring, skipinitialspace=True).query("Duration == 30")
    return [
        (onset, 30, class_index(stage, _HMC_STAGES))
        for onset, stage in zip(
            rows["Recording onset"], rows["Annotation"], strict=True
        )
    ]
