"""The GPU job, with steps that do as their names say."""

import json
import os
import time

from benchmarks.gpu import __main__ as job
from benchmarks.gpu import attempt
from benchmarks.gpu.plan import Step


def hang():
    time.sleep(600)


def run(name, node):
    with (node.out / "calls").open("a") as calls:
        print(name, file=calls)
    {"raises": lambda: 1 / 0, "hangs": hang, "crashes": os.abort}.get(name, int)()
    return json.dumps({"answer": 42})


if __name__ == "__main__":
    attempt.STEPS_MODULE = "tests.benchmarks.stand_in"
    job.STEPS = [Step(*step) for step in json.loads(os.environ["STEPS"])]
    job.main()
