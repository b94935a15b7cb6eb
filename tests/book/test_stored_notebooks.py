"""Neither nbval nor the book build sees an unexecuted, failed or stale notebook."""

import json
from pathlib import Path

import jupytext
import nbformat
import pytest
import yaml

from book.scaffolding.build import (
    EXECUTED,
    INJECTED,
    code_cells_digest,
    store,
    with_new_prose,
)

ROOT = Path(__file__).parents[2]
SOURCES = sorted(ROOT.glob("notebooks/[0-9]*.py"))
FOLDERS = {"notebooks": ["`demo`:"], "book/chapters": ["`open`:", "`paper`:"]}
# Published from older sources, with their code's digest. Drop each once it has run.
LAGGING = {
    "01_preprocessing": "68c7a57af8a7",
    "02_flow_matching": "7f555a7f10ca",
    "03_splitunet": "bbb616492c2c",
    "04_pretraining": "59d795575b69",
    "05_finetuning": "eec2afddf841",
    "06_sampling": "fb000ef53a88",
    "07_clinician_study": "4cd901108f58",
    "08_your_recordings": "1ac8bbf98338",
    "09_cbramod": "e28bd5192ed3",
    "10_labram": "ff519b7cfd3d",
    "11_ablation": "84c30797dee7",
    "12_benchmark": "b4c1db097030",
}


def faults(notebook, source):
    def content(cells):
        tagged = ((cell, cell.metadata.get("tags", [])) for cell in cells)
        return [
            (c.cell_type, c.source, tags) for c, tags in tagged if INJECTED not in tags
        ]

    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    checks = {
        "differs": content(notebook.cells) != content(jupytext.read(source).cells),
        "edited": notebook.metadata.get(EXECUTED) != code_cells_digest(notebook),
        "unexecuted": [c.execution_count for c in code] != [*range(1, len(code) + 1)],
        "traceback": any(output.output_type == "error" for output in outputs),
    }
    return [fault for fault, found in checks.items() if found]


def stored(source, folder="notebooks"):
    return nbformat.read(ROOT / folder / f"{source.stem}.ipynb", 4)


def last_code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"][-1]


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_each_stored_notebook_is_a_whole_run_of_its_source(source, folder):
    notebook = stored(source, folder)
    if folder == "book/chapters" and source.stem in LAGGING:
        assert code_cells_digest(notebook).startswith(LAGGING[source.stem])
        assert faults(notebook, source) == ["differs", "edited"]  # It has no digest.
    else:
        assert not faults(notebook, source)
    text = json.dumps(notebook)
    assert any(f"> Profile {profile}" in text for profile in FOLDERS[folder])
    assert "Warning:" not in text and "site-packages" not in text


def test_each_fault_is_caught():
    edited, cleared, failed = (stored(SOURCES[0]) for _ in range(3))
    edited.cells[0].source += "!"
    last_code(cleared).execution_count = None
    last_code(failed).outputs.append(nbformat.v4.new_output("error"))
    found = [faults(notebook, SOURCES[0]) for notebook in (edited, cleared, failed)]
    assert found == [["differs"], ["unexecuted"], ["traceback"]]


def test_code_that_is_edited_in_both_files_and_not_executed_is_caught(tmp_path):
    notebook = stored(SOURCES[0])
    last_code(notebook).source += "\nprint(1)"
    jupytext.write(notebook, tmp_path / "edited.py", fmt="py:percent")
    assert faults(notebook, tmp_path / "edited.py") == ["edited"]


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_cell_that_nbval_skips_checks_its_own_number(source):
    for cell in jupytext.read(source).cells:
        if "nbval-ignore-output" in cell.metadata.get("tags", []):
            checks = "chapter.expect(", "chapter.claim(", "\nassert "
            assert any(check in cell.source for check in checks)


def test_the_book_lists_every_chapter():
    parts = yaml.safe_load((ROOT / "_toc.yml").read_text())["parts"]
    files = [Path(entry["file"]) for part in parts for entry in part["chapters"]]
    listed = [file.name for file in files if file.parent.name == "chapters"]
    assert listed == [source.stem for source in SOURCES]


def test_new_prose_keeps_the_outputs_and_new_code_is_refused(tmp_path):
    source, old = tmp_path / "edited.py", stored(SOURCES[0])
    text = SOURCES[0].read_text("utf-8")
    source.write_text(text + "\n# %% [markdown]\n# A new paragraph.\n", "utf-8")
    store(with_new_prose(old, source), tmp_path / "edited.ipynb")
    new = nbformat.read(tmp_path / "edited.ipynb", 4)
    assert not faults(new, source) and last_code(new).outputs == last_code(old).outputs
    source.write_text(text.replace("plt.show()", "pass"), "utf-8")
    with pytest.raises(ValueError, match="make publish"):
        with_new_prose(old, source)
