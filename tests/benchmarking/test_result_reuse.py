"""Features, predictions and results are derived work too."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bfm2
from bfm2.benchmarking import estimators, features
from bfm2.data.convert import to_epochs
from tests.toy import footprint, toy_windows

WINDOWS = toy_windows(24, channels=("C3", "C4"))
NETWORK = bfm2.untrained("cbramod-tiny", WINDOWS.preprocessing)
MODELS = {"net": bfm2.Classifier(NETWORK, plain=False)}


def benchmark(out, models=MODELS, windows=WINDOWS, **options):
    return bfm2.benchmark(models, windows, out, **{"folds": 2, "repeats": 1, **options})


@pytest.fixture
def calls(monkeypatch):
    made = []
    for module, name in [(features, "embed"), (estimators, "fit_stack")]:
        real = getattr(module, name)

        def spy(*arguments, real=real, **options):
            made.append(real.__name__)
            return real(*arguments, **options)

        spy.__module__ = real.__module__
        monkeypatch.setattr(module, name, spy)
    return made


@pytest.mark.parametrize(
    ("file", "line", "redone"),
    [
        ("checkpoint/inference.py", "fixed = 1", ["embed", "fit_stack", "fit_stack"]),
        ("benchmarking/probe.py", "fixed = 1", ["fit_stack", "fit_stack"]),
        ("checkpoint/inference.py", "# A comment.", []),
    ],
)
def test_a_fix_redoes_what_it_touches_and_only_that_gets_the_new_version(
    tmp_path, calls, upgrade, monkeypatch, file, line, redone
):
    benchmark(tmp_path)
    calls.clear()
    upgrade(file, line)
    monkeypatch.setattr("bfm2._base.versions.__version__", "9.0")
    software = benchmark(tmp_path).records["net", "grouped"]["software"]
    assert calls == redone and (software["bfm2"] == "9.0") == bool(redone)


def test_a_finished_call_writes_nothing_and_needs_no_work_folder(tmp_path, calls):
    first = benchmark(tmp_path)
    shutil.rmtree(tmp_path / "work")
    calls.clear()
    written = footprint(tmp_path)
    assert benchmark(tmp_path) == first and not calls and not written()


@pytest.mark.parametrize("name", ["net", "another"])
@pytest.mark.parametrize("change", [{"folds": 3}, {"repeats": 2}])
def test_other_folds_neither_replace_a_result_nor_join_it(tmp_path, name, change):
    before = benchmark(tmp_path)
    with pytest.raises(ValueError, match=f"{[*change][0]} is . for 'net' and . for"):
        benchmark(tmp_path, {name: MODELS["net"]}, **change)
    assert bfm2.read_benchmark(tmp_path) == before


def test_two_functions_are_two_models(tmp_path):
    benchmark(tmp_path, {"mine": lambda x: x.std(2)})
    benchmark(tmp_path, {"mine": lambda x: x.std(2)})
    with pytest.raises(ValueError, match="another model as 'mine'"):
        benchmark(tmp_path, {"mine": lambda x: x.mean(2)})


def test_a_regressor_is_no_classifier_and_shares_no_table_with_one(tmp_path):
    numbered = replace(WINDOWS, table=WINDOWS.table.assign(label=np.arange(24) % 2))
    both = {"a": bfm2.Classifier("riemann"), "b": bfm2.Regressor("riemann")}
    with pytest.raises(ValueError, match="score is balanced accuracy for 'a' and R²"):
        benchmark(tmp_path, both, numbered)
    assert not [*tmp_path.iterdir()]
    benchmark(tmp_path, {"a": both["a"]}, numbered)
    with pytest.raises(ValueError, match="another model as 'a'"):
        benchmark(tmp_path, {"a": both["b"]}, numbered)


def test_a_folder_that_the_release_mixed_opens_but_makes_no_mixed_table(tmp_path):
    [file] = (Path(__file__).parents[1] / "format-1" / "benchmark").glob("*.json")
    other = json.loads(file.read_text()) | {"model": "other", "folds": 3}
    shutil.copy(file, tmp_path)
    (tmp_path / "other.json").write_text(json.dumps(other))
    found = bfm2.read_benchmark(tmp_path)
    for mixing in (found.table, lambda: found.difference("bands", "other")):
        with pytest.raises(ValueError, match="folds is 2 for 'bands' and 3"):
            mixing()
    assert found.table(models=["other"])["score"].item() == 1


def test_zeroed_features_and_predictions_change_no_score(tmp_path):
    before = benchmark(tmp_path).records["net", "grouped"]
    next(tmp_path.glob("*.json")).unlink()
    for path in tmp_path.glob("work/*.npy"):
        content = np.memmap(path, mode="r+")
        content[len(content) // 2 :] = 0
    assert benchmark(tmp_path).records["net", "grouped"] == before


@pytest.mark.parametrize(
    "damage", [lambda text: text[:99], lambda text: text.replace('"n": [2', '"n": [3')]
)
def test_a_damaged_result_is_named_and_made_again(tmp_path, caplog, damage):
    before = benchmark(tmp_path, {"a": "riemann", "b": "band-power"})
    path = next(tmp_path.glob("*.json"))
    path.write_text(damage(path.read_text()))
    assert len(bfm2.read_benchmark(tmp_path).records) == 1 and path.name in caplog.text
    assert benchmark(tmp_path, {"a": "riemann", "b": "band-power"}) == before


def test_copies_of_one_call_share_the_work(tmp_path, calls):
    with ThreadPoolExecutor(3) as pool:
        found = [*pool.map(benchmark, [tmp_path] * 3)]
    assert found[0] == found[1] == found[2] and len(calls) == 3


def test_a_fine_tune_in_a_folder_is_not_passed_off_as_that_of_other_epochs(tmp_path):
    x = np.random.default_rng(0).normal(0, 0.1, (2, 8, 19, 200))
    first, second = (to_epochs(one, bfm2.Preprocessing(seconds=1)) for one in x)
    classifier = bfm2.Classifier("eegnet", epochs=1)
    for _ in range(2):
        classifier.fit(first, [0, 1] * 4, out=tmp_path)
    with pytest.raises(ValueError, match="windows was"):
        classifier.fit(second, [0, 1] * 4, out=tmp_path)
