import pytest

import bfm2


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Simulated EEG: its folder, and windows to train on and to hold out."""
    folder = tmp_path_factory.mktemp("cohort")
    bfm2.simulate_cohort(folder / "edf", n_subjects=12, seconds=30)
    windows = bfm2.prepare(folder / "edf/manifest.csv", folder / "w", seconds=2)
    held = windows.table["subject"].isin(windows.table["subject"].unique()[::2])
    return folder / "edf", windows.select(~held), windows.select(held)


@pytest.fixture(scope="session")
def shaped(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("shaped")
    options = {"model": "shaped-tiny", "steps": 5, "validation": 0, "device": "cpu"}
    return bfm2.pretrain(cohort[1], out, **options)
