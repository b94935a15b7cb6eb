import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bfm2.data.windows import Preprocessing, Windows
from bfm2.evaluation.splits import (
    check_disjoint,
    grouped_folds,
    grouped_split,
    hold_out,
    subject_groups,
)


def cohort(subjects, labels=None, recordings=None):
    """One window for each subject given, whose onset is its row."""
    rows = np.arange(len(subjects))
    table = pd.DataFrame(
        {
            "file": [f"{row}.edf" for row in rows],
            "subject": subjects,
            "onset": rows,
            "label": labels,
            "clean": True,
            "recording": rows if recordings is None else recordings,
        }
    )
    return Windows(rows[:, None, None], Preprocessing(), table, pd.DataFrame(), "")


def random_cohort(seed):
    """Return windows and each one's true person, some of whom go by two ids."""
    rng = np.random.default_rng(seed)
    n_people, rows = rng.integers(4, 30), []
    for person in range(n_people):
        for visit in range(rng.integers(1, 4)):
            label = [person % 2, rng.integers(5), rng.random(), None][seed % 4]
            row = (person, f"s{person}", label, f"{person}.{visit}")
            rows += [row] * rng.integers(1, 9)
        if rng.random() < 0.3:
            rows.append((person, f"alias{person}", label, f"{person}.0"))
            rows.append((person, f"alias{person}", label, f"{person}.own"))
    rng.shuffle(rows)
    people, *columns = zip(*rows, strict=True)
    return cohort(*columns), np.array(people)


def rows_of(windows):
    return windows.table["onset"].tolist()


@pytest.mark.parametrize("seed", range(60))
def test_every_window_is_in_one_part_and_every_person_on_one_side(seed):
    windows, people = random_cohort(seed)
    folds = grouped_folds(windows, 4, seed)
    fraction = np.random.default_rng(seed).uniform(0.001, 0.999)
    for parts in (
        grouped_split(windows, seed),
        hold_out(windows, fraction, seed),
        [test for _, test in folds],
        *folds,
    ):
        assert sorted(sum(map(rows_of, parts), [])) == rows_of(windows)
        present = [set(people[rows_of(part)]) for part in parts]
        assert all(present)
        assert sum(map(len, present)) == len(set(people))
        check_disjoint(*parts)


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_the_true_people(seed):
    windows, people = random_cohort(seed)
    groups = subject_groups(windows)
    assert np.array_equal(groups[:, None] == groups, people[:, None] == people)
    assert set(groups) == set(range(len(set(people))))


def test_a_chain_of_copies_is_one_person():
    windows = cohort(list("abbcd"), recordings=list("xxyyz"))
    assert subject_groups(windows).tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("seed", range(20))
def test_a_rare_class_reaches_every_part(seed):
    subjects = [f"s{n}" for n in range(30)]
    between = cohort(subjects, ["ill"] * 3 + ["well"] * 27)
    within = cohort(subjects + subjects[:3], [0] * 30 + [1] * 3)
    for windows in (between, within):
        tests = [test for _, test in grouped_folds(windows, 3, seed)]
        held = hold_out(windows, 0.1, seed)
        for part in (*grouped_split(windows, seed), *held, *tests):
            assert part.table["label"].nunique() == 2


@pytest.mark.parametrize(
    "labels",
    [None, [0] * 60 + [1] * 40, range(100), np.arange(100) / 7, [(0.5, 1.0)] * 100],
    ids=["none", "classes", "ages", "real", "vector"],
)
def test_parts_have_the_stated_sizes(labels):
    windows = cohort([f"s{n}" for n in range(100)], labels)
    assert [len(part) for part in grouped_split(windows)] == [70, 15, 15]
    assert [len(part) for part in hold_out(windows, 0.2)] == [80, 20]
    assert [len(test) for _, test in grouped_folds(windows, 5)] == [20] * 5


def test_classes_keep_their_proportions():
    windows = cohort([f"s{n}" for n in range(100)], [0] * 60 + [1] * 40)
    assert [part.table["label"].sum() for part in grouped_split(windows)] == [28, 6, 6]


def test_the_seed_decides_and_the_order_of_files_does_not():
    windows = cohort([f"s{n}" for n in range(40)], [0, 1] * 20)

    def tested(windows, seed):
        return frozenset(grouped_split(windows, seed).test.table["subject"])

    assert tested(windows, 3) == tested(windows.select(slice(None, None, -1)), 3)
    assert len({tested(windows, seed) for seed in range(10)}) == 10


@pytest.mark.parametrize("split", [subject_groups, grouped_split, check_disjoint])
def test_a_split_is_refused_without_subject_ids(split):
    with pytest.raises(ValueError, match="2.edf has no subject id"):
        split(cohort(["a", "b", None, "c"]))


def test_impossible_requests_are_refused():
    windows = cohort(list("abc"), recordings=list("xxy"))
    with pytest.raises(ValueError, match="at least 3 people.* come from 2"):
        grouped_split(windows)
    with pytest.raises(ValueError, match="between 0 and 1, got 20"):
        hold_out(windows, 20)
    with pytest.raises(ValueError, match="at least 2, got 1"):
        grouped_folds(windows, 1)


def test_check_disjoint_names_what_is_shared():
    windows = cohort(list("abacd"), recordings=list("vwxyw"))
    first, second, *others = (windows.select([row]) for row in range(5))
    with pytest.raises(ValueError, match="Subject a is on both sides"):
        check_disjoint(first, second, others[0])
    with pytest.raises(ValueError, match="1.edf and 4.edf are the same recording"):
        check_disjoint(second, *others)


def test_splits_import_without_mne():
    code = "import sys, bfm2.evaluation.splits; assert 'mne' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
