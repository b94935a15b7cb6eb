"""The versions that the project's files name agree, and the source suits a GPU node."""

import ast
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def test_the_source_is_python_3_12():
    """ruff and mypy hold the names to 3.12, and make test-node runs it."""
    for folder in ("bfm2", "benchmarks", "book", "experiments", "tests"):
        for path in (ROOT / folder).rglob("*.py"):
            ast.parse(path.read_bytes(), path, feature_version=(3, 12))
    with pytest.raises(SyntaxError):
        ast.parse("try: pass\nexcept A, B: pass", feature_version=(3, 12))
    assert PROJECT["tool"]["ruff"]["target-version"] == "py312"
    assert PROJECT["tool"]["mypy"]["python_version"] == "3.12"


def test_every_file_asks_for_the_tested_versions():
    text = (ROOT / ".ci/constraints.txt").read_text()
    tested = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", text))
    conda = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    project, python = PROJECT["project"], (ROOT / ".python-version").read_text().strip()
    assert project["requires-python"] == f">={python}" and f"python={python}" in conda
    lines = project["dependencies"] + project["optional-dependencies"]["book"]
    lines += [line for line in conda[-1]["pip"] if not line.startswith("--")]
    for needed in map(Requirement, lines):
        [lowest] = [s.version for s in needed.specifier if s.operator == ">="]
        assert tested[needed.name].startswith(lowest), needed


def test_only_h5py_is_left_out_on_python_3_15():
    needs = map(Requirement, PROJECT["project"]["dependencies"])
    marked = {need.name: need.marker for need in needs if need.marker}
    assert [*marked] == ["h5py"]
    assert marked["h5py"].evaluate({"python_version": "3.14"})
    assert not marked["h5py"].evaluate({"python_version": "3.15"})
