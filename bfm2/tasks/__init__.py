"""The public benchmarks: one table, and a small reader for each label format."""

from .benchmark import Benchmark, load
from .corpus import pretraining_corpus
from .published import LOCKED_SUBJECTS
from .table import TASKS
from .task import Task

__all__ = [
    "LOCKED_SUBJECTS",
    "TASKS",
    "Benchmark",
    "Task",
    "load",
    "pretraining_corpus",
]
