"""The keys and checks under all derived work."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import bfm2
from bfm2._base.derived import code_digest, function_digest, stored_array
from bfm2._base.files import write_whole


def test_code_counts_through_imports_and_prose_does_not(upgrade):
    def digests():
        return [code_digest(f"bfm2.{m}") for m in ("data.prepare", "flow.solve")]

    first = digests()
    upgrade("data/filtering.py", "# A comment.\n")
    upgrade("training/loop.py")
    assert digests() == first
    upgrade("data/filtering.py", 'def new():\n    """Says one thing."""\n    return 1')
    second = digests()
    assert second[0] != first[0] and second[1] == first[1]
    source = bfm2._base.derived.PACKAGE / "data/filtering.py"
    source.write_text(source.read_text("utf-8").replace("one thing", "more"), "utf-8")
    upgrade("data/filtering.py", "")
    assert digests() == second


def typed(source, **variables):
    """The function f, as if it were typed into a notebook."""
    exec(source, scope := {"np": np, "__name__": "notebook", **variables})
    return scope["f"]


HELPER = "def helper(x):\n    return x * {}\nf = lambda x: [helper(r) for r in x]"
CALLABLE = "class F:\n    def __call__(self, x):\n        return {}\nf = F()\nf.k = {}"
FUNCTIONS = [
    lambda: typed("f = lambda x: x.std(2)"),
    lambda: typed("f = lambda x: x.std(1)"),
    lambda: typed("f = lambda x: x.var(2)"),
    lambda: typed("f = lambda x, axis=2: x.std(axis)"),
    lambda: typed("f = lambda x, axis=1: x.std(axis)"),
    lambda: typed("f = lambda x: x @ w", w=np.eye(2000)),
    lambda: typed("f = lambda x: x @ w", w=np.diag(np.arange(2000) != 1000) * 1.0),
    lambda: typed("f = (lambda k: lambda x: x * k)(1)"),
    lambda: typed("f = (lambda k: lambda x: x * k)(2)"),
    lambda: typed(HELPER.format(1)),
    lambda: typed(HELPER.format(2)),
    lambda: typed(CALLABLE.format("x", 1)),
    lambda: typed(CALLABLE.format("x", 2)),
    lambda: typed(CALLABLE.format("-x", 1)),
    lambda: partial(np.std, axis=2),
    lambda: partial(np.var, axis=2),
    lambda: partial(np.var, axis=1),
    lambda: partial(bfm2.embed, bfm2.untrained("eegnet", seed=0)),
    lambda: partial(bfm2.embed, bfm2.untrained("eegnet", seed=1)),
    lambda: torch.nn.AvgPool1d(2),
    lambda: torch.nn.AvgPool1d(4),
    lambda: typed("f = lambda x: x @ w", w=torch.ones(2, dtype=torch.bfloat16)),
]


def test_functions_that_differ_are_told_apart_and_equal_ones_are_not():
    first, second = ([function_digest(make()) for make in FUNCTIONS] for _ in range(2))
    assert first == second and len({*first}) == len(FUNCTIONS)


def test_a_functions_prose_does_not_count():
    texts = (f'def f(x):\n    """{word}"""\n    return f(x)  # {word}' for word in "ab")
    assert len({function_digest(typed(text)) for text in texts}) == 1


@pytest.mark.parametrize("damage", [lambda b: b[:-99], lambda b: b[:200] + bytes(800)])
def test_a_damaged_array_is_computed_again(tmp_path, damage):
    path, x = tmp_path / "x.npy", np.arange(100.0)
    stored_array(path, lambda: x)
    assert (stored_array(path, pytest.fail) == x).all()
    path.write_bytes(damage(path.read_bytes()))
    assert (stored_array(path, lambda: -x) == -x).all()


def test_two_writers_of_one_file_do_not_meet(tmp_path, monkeypatch):
    both_have_written = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(os, "fsync", lambda _: both_have_written.wait())
    contents = [b"a" * 100, b"b" * 10]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(partial(write_whole, tmp_path / "file"), contents))
    assert [path.read_bytes() in contents for path in tmp_path.iterdir()] == [True]


def test_the_units_are_part_of_the_code(upgrade):
    before = code_digest("bfm2.data.filtering")
    upgrade("_base/__init__.py", "SFREQ = 100")
    assert code_digest("bfm2.data.filtering") != before
