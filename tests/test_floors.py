"""Imports run one way: a room imports only from lower floors."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FLOORS = [
    {"_base"},
    {"data", "flow"},
    {"models", "evaluation", "study"},
    {"tasks", "checkpoint"},
    {"training", "generation"},
    {"benchmarking"},
]
FLOOR = {room: number for number, rooms in enumerate(FLOORS) for room in rooms}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in ROOT.glob("bfm2/*/**/*.py")
}


def imported(source):
    """Every name that is imported, also inside a function or for type checking."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "A relative import would escape the keys of code."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in names)


def upward(module, source):
    room = module.split(".")[1]
    others = {name.split(".")[1] for name in imported(source) if name in MODULES}
    return {other for other in others - {room} if FLOOR[other] >= FLOOR[room]}


def test_no_room_imports_from_its_own_floor_or_above():
    found = {name: upward(name, path.read_bytes()) for name, path in MODULES.items()}
    assert not {name: rooms for name, rooms in found.items() if rooms}
    planted = "def f():\n from bfm2.data import store\n import bfm2.models.shaped"
    assert upward("bfm2.flow.prior", planted) == {"data", "models"}


def test_nothing_goes_round_through_the_top_or_out_of_the_wheel():
    for name, path in MODULES.items():
        tops = {*imported(path.read_bytes())} & {"bfm2", "book", "benchmarks"}
        assert not tops or name == "bfm2._base.versions", name


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: {*imported(path.read_bytes())} for name, path in MODULES.items()}
    TopologicalSorter(graph).prepare()
    graph["bfm2._base"].add("bfm2.data.windows")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_every_module_is_in_a_room_and_every_room_has_its_tests():
    assert {path.stem for path in ROOT.glob("bfm2/*.py")} <= {"__init__", "__main__"}
    assert {name.split(".")[1] for name in MODULES} == {*FLOOR}
    assert all([*ROOT.glob(f"tests/{room.strip('_')}/test_*.py")] for room in FLOOR)


@pytest.mark.slow
def test_flows_and_networks_load_neither_pandas_nor_mne():
    names = [name for name in MODULES if name.split(".")[1] in ("flow", "models")]
    code = (
        f"import sys, {', '.join(names)}; print({{'pandas', 'mne'}} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"
