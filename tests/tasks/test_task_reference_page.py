"""The reference page stays in step with the table of tasks."""

import re
from pathlib import Path

import pytest

from bfm2.tasks import TASKS

PAGE = Path(__file__).parents[2] / "book/reference/tasks.md"


def source_row(task):
    return f"| `{task.name}` | `{task.folder}` | {task.obtain} | {task.real_files} |"


def protocol_row(task):
    low, high = task.band or (None, None)
    band = f"{low}–{high}" if high else f"from {low}" if low else "none"
    count = f"{task.count.windows:,}" if task.count else "not checked"
    if task.count and task.count.tolerance:
        count += f" ± {100 * task.count.tolerance:g}%"
    outputs = ", ".join(task.classes or task.targets) or "none"
    return (
        f"| {task.title} | {len(task.channels)} × {task.seconds} | {band} | "
        f"{task.mains_hz or 'none'} | {outputs} | {count} |"
    )


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_page_describes_each_task_as_it_is(task):
    lines = PAGE.read_text("utf-8").splitlines()
    assert source_row(task) in lines
    assert protocol_row(task) in lines
    example = lines[lines.index(f"### {task.title}") + 2].split("`")[1]
    assert re.search(f"{task.files}$", example)
