"""The public tasks: one table, and a small reader for each label format."""

from bfm2.tasks.corpus import pretraining_corpus
from bfm2.tasks.loading import Benchmark, load
from bfm2.tasks.published import LOCKED_SUBJECTS
from bfm2.tasks.table import TASKS
from bfm2.tasks.task import Task

__all__ = [
    "LOCKED_SUBJECTS",
    "TASKS",
    "Benchmark",
    "Task",
    "load",
    "pretraining_corpus",
]
