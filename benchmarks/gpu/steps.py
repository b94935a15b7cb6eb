"""What each step does. ``python -m benchmarks.gpu`` runs one in each process."""

import os
import shutil
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pytest

import bfm2
from benchmarks.gpu.kit import Cohorts, open_kit
from benchmarks.gpu.plan import Node
from benchmarks.networks import STEP, compare_splitunet
from bfm2._base.devices import describe, pick_device
from bfm2._base.files import to_json
from bfm2._base.versions import software
from bfm2.training.run_folder import LOSSES_FILE
from book.scaffolding import plots

Result = dict[str, Any]
TARGET_RATIO = 3


@dataclass(frozen=True)
class Size:
    """All that differs between the job and its rehearsal."""

    preset: str
    patch_preset: str
    timed_shape: tuple[int, int, int]
    timed_calls: int
    batch_size: int
    first_steps: int
    most_steps: int
    samples: int
    solver_steps: int
    most_windows: int | None  # Of each cohort.
    tests: str  # A pattern for pytest's -k.


SIZES = {
    "cuda": Size(
        "splitunet", "patch-wide", (4, 19, 6000), 20, 16, 50, 10**6, 128, 16, None, ""
    ),
    "cpu": Size(
        "splitunet-tiny", "patch-tiny", (2, 4, 200), 1, 2, 2, 4, 8, 1, 24, "embeddings"
    ),
}


def _cohorts(node: Node) -> Cohorts:
    return open_kit(node.kit, SIZES[node.device].most_windows)


def tests(node: Node) -> Result:
    return _pytest(node, "cuda and not compiled", SIZES[node.device].tests)


def compiled_tests(node: Node) -> Result:
    """Apart, since each takes a minute. A rehearsal only collects them."""
    rehearsal = ["--collect-only"] * (node.device == "cpu")
    return _pytest(node, "cuda and compiled", "", *rehearsal)


def _pytest(node: Node, marks: str, names: str, *options: str) -> Result:
    os.environ["TEST_DEVICE"] = node.device
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # An image has many of its own.
    report = node.scratch / "tests.xml"
    chosen = ["tests/test_cuda.py", "-m", marks, "-k", names, *options]
    if pytest.main([*chosen, "-v", "--tb=short", f"--junitxml={report}"]):
        sys.exit("Some tests failed.")
    cases = ElementTree.parse(report).iter("testcase")
    return Counter("passed" if c.find("skipped") is None else "skipped" for c in cases)


def training_step(node: Node) -> Result:
    size = SIZES[node.device]
    row = compare_splitunet(
        size.preset, size.timed_shape, size.timed_calls, pick_device(node.device), STEP
    )
    return row | {"target": TARGET_RATIO, "met": row["ratio"] >= TARGET_RATIO}


def pretraining(node: Node) -> Result:
    """The paper's recipe for as long as there is, at 4 times its batch on a GPU.

    It is not compiled, since that takes an unknown share of the few minutes.
    """
    cohorts, size, folder = _cohorts(node), SIZES[node.device], node.scratch / "run"
    steps, more = 0, size.first_steps
    while more > 0:
        began, steps = time.monotonic(), steps + more
        model = bfm2.pretrain(
            cohorts.pretraining, folder, model=size.preset, steps=steps,
            validation=cohorts.held_out, device=node.device, compile=False,
            batch_size=size.batch_size, micro_batch=size.batch_size,
            learning_rate=bfm2.Recipe.learning_rate * (size.batch_size / 4) ** 0.5,
        )  # fmt: skip
        # The rate is constant, so a run that is continued is the same as a long one.
        possible = (
            more * (node.finish_by - time.monotonic()) / (time.monotonic() - began)
        )
        more = min(int(0.7 * possible), size.most_steps - steps)
        more *= more >= size.first_steps

    record, history = bfm2.read_record(folder)
    shutil.copy(folder / LOSSES_FILE, node.out)
    model.half().save(node.out, overwrite=True)  # In float32 it is over 16 MiB.
    figure, ax = plt.subplots()
    plots.losses(ax, history, f"{size.preset} on {cohorts.source}")
    ax.set_yscale("log")
    figure.savefig(node.out / "losses.png")
    train = cohorts.pretraining
    return {
        "data": cohorts.source,
        "people": train.table["subject"].nunique(),
        "hours": len(train) * train.preprocessing.seconds / 3600,
        "parameters": sum(p.numel() for p in model.parameters()),
        "steps": steps,
        "settings": record["settings"],
        "validation_loss": history["validation_loss"].iloc[-1],
    }


def samples(node: Node) -> Result:
    cohorts, size = _cohorts(node), SIZES[node.device]
    model = bfm2.load(node.out, node.device)
    epochs = bfm2.sample(model, size.samples, steps=size.solver_steps)
    figure, axes = plt.subplots(2, 3, figsize=(11, 9))
    for ax, x in zip(axes.flat, epochs.get_data(units="uV") / 100, strict=False):
        plots.traces(ax, x, color=plots.RED)
    figure.suptitle(f"The first samples of {size.preset}, trained on {cohorts.source}")
    figure.savefig(node.out / "samples.png")
    table = bfm2.audit(
        {size.preset: epochs}, cohorts.pretraining, cohorts.held_out, device=node.device
    )
    return {"data": cohorts.source, "audit": table.to_dict("index")}


def scores(node: Node) -> Result:
    """Frozen features, cross-validated on people whom the network has not seen."""
    return _scores(node, _cohorts(node), bfm2.load(node.out, node.device))


def patch_network(node: Node) -> Result:
    """The network of ``bfm2-base``, wider: pretrained, audited and scored."""
    cohorts, size = _cohorts(node), SIZES[node.device]
    pretrain = partial(
        bfm2.pretrain, cohorts.pretraining, model=size.patch_preset, validation=0,
        device=node.device, batch_size=4 * size.batch_size,
    )  # fmt: skip
    # Its rate follows a cosine, so a trial must tell how many steps there is time for.
    pretrain(node.scratch / "trial", steps=size.first_steps)
    each = bfm2.read_record(node.scratch / "trial")[0]["seconds"] / size.first_steps
    steps = int(min(size.most_steps, 0.6 * (node.finish_by - time.monotonic()) / each))
    model = pretrain(node.scratch / "run", steps=max(steps, size.first_steps))
    table = bfm2.audit(
        model, cohorts.pretraining, cohorts.held_out, n=size.samples, device=node.device
    )
    found = {"steps": steps, "audit": table.to_dict("index")}
    return found | _scores(node, cohorts, model)


def _scores(node: Node, cohorts: Cohorts, model: bfm2.Model) -> Result:
    untrained = bfm2.untrained(model.card.preset).to(node.device)
    models: dict[str, bfm2.Classifier | str] = {
        "pretrained": bfm2.Classifier(model, plain=False),
        "untrained": bfm2.Classifier(untrained, plain=False),
        "pretrained and plain": bfm2.Classifier(model),
        "plain": "plain",
        "band power": "band-power",
    }
    results = bfm2.benchmark(
        models, cohorts.task, node.scratch / "scores", folds=4, repeats=1
    )
    return {
        "data": cohorts.source,
        "windows": len(cohorts.task),
        "balanced_accuracy": results.table().iloc[:, :4].to_dict("index"),
        "gain_over_untrained": results.difference("pretrained", "untrained"),
    }


def run(name: str, node: Node) -> str:
    """The result of the step with this name, as JSON."""
    hardware = describe(pick_device(node.device))
    plots.use_style()
    found = globals()[name](node)
    return to_json({**found, "hardware": hardware, "software": software()})
