"""Execute the chapters and render the book: ``python -m book.scaffolding.build``."""

import argparse
import base64
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import joblib
import jupytext
import nbformat
import papermill
from nbformat import NotebookNode
from traitlets.config import Config

from bfm2._base.devices import pick_device
from bfm2._base.hashing import digest
from book.scaffolding.profiles import PROFILES

INJECTED = "injected-parameters"
#: A key of the metadata: the digest of the code cells that produced the outputs.
EXECUTED = "bfm2_executed"
MOST_AT_ONCE = 4  # Chapters, of about 1.5 GB each.


def code_cells_digest(notebook: NotebookNode) -> str:
    return digest([cell.source for cell in notebook.cells if cell.cell_type == "code"])


def execute(source: Path, profile: str, device: str) -> NotebookNode:
    began, notebook = time.monotonic(), jupytext.read(source)
    # The demo's stored notebooks take no parameters, so that they equal their sources.
    asked = {"profile": profile, "device": device}
    defaults = {"profile": "demo", "device": "auto"}
    parameters = {
        name: value for name, value in asked.items() if value != defaults[name]
    }
    encrypted = Config(KernelManager=Config(transport_encryption="required"))
    # Jupyter interrupts a kernel to shut it down, which the kernel can log as an error.
    quiet = ["--IPKernelApp.log_level=CRITICAL"]
    notebook = papermill.execute_notebook(
        notebook, None, parameters, progress_bar=False, config=encrypted,
        extra_arguments=quiet,
    )  # fmt: skip
    notebook.metadata[EXECUTED] = code_cells_digest(notebook)
    print(f"{source.stem} ({profile}) {time.monotonic() - began:.0f} s", flush=True)
    return notebook


def execute_all(
    sources: list[Path], profile: str, device: str
) -> Iterator[NotebookNode]:
    """On a CPU several run at once, since small networks gain little from threads."""
    cores = joblib.cpu_count()
    on_cpu = pick_device(device).type == "cpu"
    workers = min(cores, len(sources), MOST_AT_ONCE) if on_cpu else 1
    os.environ.setdefault("OMP_NUM_THREADS", str(cores // workers))
    with ProcessPoolExecutor(workers) as pool:
        yield from pool.map(partial(execute, profile=profile, device=device), sources)


def store(notebook: NotebookNode, path: Path) -> None:
    """Write a notebook without the ids and times that would differ on every run."""
    notebook.metadata = {
        key: notebook.metadata[key] for key in ("kernelspec", EXECUTED)
    }
    notebook.metadata["language_info"] = {
        "name": "python",
        "pygments_lexer": "ipython3",
    }
    for number, cell in enumerate(notebook.cells):
        tags = cell.metadata.get("tags", [])
        cell.id = f"cell-{number}"
        cell.metadata = (
            {"tags": [*tags, "remove-cell"] if tags == [INJECTED] else tags}
            if tags
            else {}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.from_dict(notebook), path)


def with_new_prose(stored: NotebookNode, source: Path) -> NotebookNode:
    """The source's cells with the stored outputs. The code must not have changed."""
    notebook = jupytext.read(source)
    ran = [cell for cell in stored.cells if cell.cell_type == "code"]
    cells = []
    for cell in notebook.cells:
        cells.append(cell)
        if cell.cell_type != "code":
            continue
        if not ran or ran[0].source != cell.source:
            raise ValueError(
                f"The code of {source.name} has changed; run make publish."
            )
        old = ran.pop(0)
        cell.outputs, cell.execution_count = old.outputs, old.execution_count
        if ran and INJECTED in ran[0].metadata.get("tags", []):
            cells.append(ran.pop(0))
    if ran:
        raise ValueError(f"{source.name} has lost some code; run make publish.")
    notebook.cells, notebook.metadata[EXECUTED] = cells, stored.metadata[EXECUTED]
    return notebook


def export_cover(notebook: NotebookNode, path: Path) -> None:
    """Keep the README's figure equal to the book's."""
    for output in (o for cell in notebook.cells for o in cell.get("outputs", [])):
        if output.get("metadata", {}).get("scrapbook", {}).get("name") == "cover":
            path.write_bytes(base64.b64decode(output.data["image/png"]))


def render(root: Path, out: Path) -> Path:
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
    options = ["--path-output", str(out), "--all", "-W", "--keep-going", "-q"]
    subprocess.run([*command, "build", str(root), *options], check=True)
    return out / "_build" / "html" / "index.html"


def main() -> None:
    parser = argparse.ArgumentParser(description="Run from the repository's root.")
    parser.add_argument(
        "action",
        choices=["book", "store", "prose"],
        help="book: execute and render under _build/. store: execute into notebooks/ "
        "(demo) or book/chapters/. prose: copy edited text into both.",
    )
    parser.add_argument("--profile", choices=PROFILES, default="demo")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--chapters", default="*", help="a pattern, such as '04*'")
    asked = parser.parse_args()
    sources = sorted(
        set(Path("notebooks").glob(f"{asked.chapters}.py"))
        - {Path("notebooks/conftest.py")}
    )
    if not sources:
        parser.error(f"no chapter matches notebooks/{asked.chapters}.py")
    demo, published = Path("notebooks"), Path("book/chapters")
    if asked.action == "prose":
        for source, folder in product(sources, (demo, published)):
            path = folder / f"{source.stem}.ipynb"
            try:
                store(with_new_prose(nbformat.read(path, 4), source), path)
            except ValueError as error:
                print(f"{path} was left as it is. {error}")
        return
    os.environ["TQDM_DISABLE"] = "1"  # Else every update of a bar is a stored output.
    build = Path("_build", asked.profile)
    if asked.action == "book":
        shutil.rmtree(build, ignore_errors=True)
        shutil.copytree("book", build / "source" / "book")
        for name in ("_config.yml", "_toc.yml"):
            shutil.copy(name, build / "source")
        folder = build / "source" / published
    elif asked.profile == "demo":
        folder, os.environ["CUDA_VISIBLE_DEVICES"] = demo, ""  # As nbval will run it.
    else:
        folder = published
    executed = execute_all(sources, asked.profile, asked.device)
    for source, notebook in zip(sources, executed, strict=True):
        store(notebook, folder / f"{source.stem}.ipynb")
        if folder == published:
            export_cover(notebook, Path("book/_static/cover.png"))
    if asked.action == "book":
        print(f"The book is at {render(build / 'source', build).resolve()}")


if __name__ == "__main__":
    main()
