"""Every call on the API page has an example, and it runs."""

import doctest
import inspect
import re
import shutil
from contextlib import chdir
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

import bfm2
from tests.parity.weights import state_dict

PAGE = (Path(__file__).parents[1] / "book/reference/api.md").read_text("utf-8")
NAMES = re.findall(r"auto(?:function|class):: ([\w.]+)", PAGE)
RETURNED = {"bfm2.study.Pack", "bfm2.study.Analysis"}  # Nobody calls these.


@pytest.fixture(scope="module")
def opening(tmp_path_factory):
    """The folder and the names that the page's first lines leave."""
    with chdir(folder := tmp_path_factory.mktemp("examples")):
        exec(re.search(r"```python(.*?)```", PAGE, re.S)[1], names := {})
    return folder, names


def test_the_page_lists_every_public_name():
    assert {f"bfm2.{name}" for name in bfm2.__all__} - {*NAMES} == {
        "bfm2.study",
        "bfm2.tasks",
    }


@pytest.mark.parametrize("name", sorted({*NAMES} - RETURNED))
def test_its_example_runs(name, opening, tmp_path, request):
    public, (folder, names) = resolve_name(name), opening
    if name.startswith("bfm2.tasks"):
        request.getfixturevalue("real_data")
    if name == "bfm2.import_official":
        stand_in = {k: torch.tensor(v) for k, v in state_dict("cbramod").items()}
        torch.save(stand_in, tmp_path / "pretrained_weights.pth")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    names = names | {public.__name__: public}
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(public), names, name, None, 0
    )
    with chdir(tmp_path):
        failed, tried = doctest.DocTestRunner(verbose=False).run(example)
    assert tried and not failed
