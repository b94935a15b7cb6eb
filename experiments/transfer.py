"""The experiment behind chapter 12. Stop it at any time, and run it again to go on.

Several copies can run at once, and share out the rows.
"""

import argparse
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

import bfm2
from bfm2._base import Json
from bfm2._base.derived import code_digest, function_digest
from bfm2._base.devices import pick_device
from bfm2._base.files import locked
from bfm2._base.hashing import digest
from bfm2.benchmarking.results import Results
from bfm2.checkpoint.inference import pooled_passes
from bfm2.data.montage import DOUBLE_BANANA
from bfm2.evaluation.spectra import log_band_powers
from bfm2.evaluation.splits import hold_out
from book.scaffolding.chapter import Chapter
from book.scaffolding.profiles import get_profile
from book.scaffolding.results import read_transfer, write_transfer


@dataclass(frozen=True)
class Scale:
    size: str  # Suffix of the presets.
    steps: dict[str, int]  # Of pretraining.
    epochs: dict[str, int]  # Of fine-tuning.
    every: dict[str, int]  # The sections that use only one window in so many.
    tuned_on: tuple[str, ...]
    tuning: dict[str, Any]


RIVAL_STEPS = {"cbramod": 5000, "labram": 1250}  # LaBraM's tokenizer takes as many.
SCALES = {
    # These steps take about equally long.
    "cpu": Scale(
        "-small",
        dict.fromkeys(["splitunet", "masked", "shaped"], 1500) | RIVAL_STEPS,
        {"splitunet": 1, "cbramod": 4, "labram": 4, "eegnet": 20},
        {"mat-tuned": 4, "development": 2}
        | dict.fromkeys(["mumtaz", "mumtaz-low-pass", "mumtaz-eegnet"], 5),
        ("mat",), {"batch_size": 8},
    ),
    "cuda": Scale(
        "",
        dict.fromkeys(["splitunet", "masked", "shaped"], 20_000) | RIVAL_STEPS,
        {"splitunet": 40, "cbramod": 50, "labram": 50, "eegnet": 50},
        {}, ("mat", "mumtaz"), {},
    ),
}  # fmt: skip
OTHER_CORPUS = {"mat": "mumtaz", "mumtaz": "mat"}
RIVALS = {"CBraMod": "cbramod", "LaBraM": "labram"}
CLASSICAL = {"Band power": "band-power", "Riemannian": "riemann", "Plain": "plain"}
#: Each frozen row's family, and how it is read.
NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "Ours": ("splitunet", {"plain": True}),
    "Flow, layers": ("splitunet", {}),
    "Flow, as in the paper": ("splitunet", {"pooling": "mean"}),
    "Masked, layers": ("masked", {}),
    "Shaped, layers": ("shaped", {}),
    **{name: (family, {}) for name, family in RIVALS.items()},
}
UNTRAINED = ", untrained"

#: A section, a row's name, what makes its estimator, and options of bfm2.benchmark.
Row = tuple[str, str, Callable[[], Any], dict[str, Any]]


class Experiment:
    def __init__(self, chapter: Chapter, scale: Scale) -> None:
        self.chapter, self.scale, self.costs = chapter, scale, dict[str, Json]()
        # Other code gives other weights, which a benchmark's folder would refuse.
        code = code_digest(bfm2.pretrain.__module__), function_digest(_with_noise_floor)
        self.work = chapter.folder("transfer", bfm2.benchmark, *code)
        self.task = cache(self._task)

    def _task(self, section: str) -> Any:
        name = "mat" if section == "development" else section.split("-")[0]
        task, store = bfm2.tasks.TASKS[name], name
        if section.endswith("low-pass"):
            task, store = replace(task, band=(0.3, 30)), section
        with self.chapter.alone("downloads"):
            loaded = bfm2.tasks.load(task, self.chapter.root / store, partial=True)
        if section.endswith("low-pass"):
            return _with_noise_floor(loaded.with_copies)
        if section != "development":
            return loaded
        windows = loaded.windows
        return windows[~windows.table["subject"].isin(bfm2.tasks.LOCKED_SUBJECTS)]

    def pretrained(self, family: str, task: str, percent: int = 100) -> bfm2.Model:
        """A model that has seen only the other corpus, or a share of its people."""
        corpus = OTHER_CORPUS[task]
        parts = self.chapter.corpus(5 if family in RIVALS.values() else 2)
        train, validation = (
            part[part.table["subject"].str.startswith(f"{corpus}-")] for part in parts
        )
        if percent < 100:
            train = hold_out(train, percent / 100)[1]
        name, steps = f"{family}-{corpus}-{percent}", self.scale.steps[family]
        inputs = self.scale.size, steps, train.identity, validation.identity
        out = self.chapter.folder(name, bfm2.pretrain, *inputs)
        with self.chapter.alone(out.name):
            model = bfm2.pretrain(
                train, out, model=family + self.scale.size, validation=validation,
                steps=steps, device=self.chapter.device,
            )  # fmt: skip
        runs = [bfm2.read_record(file.parent)[0] for file in out.rglob("record.json")]
        self.costs[name] = {
            "parameters": sum(p.numel() for p in model.parameters()),
            "people": train.table["subject"].nunique(),
            "hours": len(train) * train.preprocessing.seconds / 3600,
            "steps": sum(record["step"] for record in runs),
            "minutes": sum(record["seconds"] for record in runs) / 60,
        }
        return model

    def network(self, family: str, task: str, blank: bool) -> bfm2.Model:
        if not blank:
            return self.pretrained(family, task)
        return bfm2.untrained(family + self.scale.size).to(self.chapter.device)

    def frozen(self, row: str, task: str, **options: Any) -> bfm2.Classifier:
        if row in CLASSICAL:
            return bfm2.Classifier(CLASSICAL[row], **options)
        family, reading = NETWORKS[row.removesuffix(UNTRAINED)]
        model = self.network(family, task, row.endswith(UNTRAINED))
        return bfm2.Classifier(model, **{"plain": False, **reading, **options})

    def tuned(self, family: str, task: str, blank: bool) -> bfm2.Classifier:
        model, epochs = self.network(family, task, blank), self.scale.epochs[family]
        return bfm2.Classifier(model, epochs=epochs, recipe=self.scale.tuning)

    def read_at(self, time: float) -> Callable[[np.ndarray], np.ndarray]:
        model = deepcopy(self.pretrained("splitunet", "mat"))
        network: Any = model.network
        network.reading_time = time
        if not time:  # The paper's input, since 0 times a window is nothing.
            network.on_path = lambda x: x
        return lambda x: np.concatenate(
            [part.cpu() for part in pooled_passes(model, x, "layers")]
        )

    def rows(self) -> Iterator[Row]:
        yield from self.development()
        for task in OTHER_CORPUS:
            yield from self.main_table(task)
        yield from self.controls()
        for percent in (10, 30):
            model = partial(self.pretrained, "splitunet", "mat", percent)
            make = partial(lambda m: bfm2.Classifier(m(), plain=False), model)
            yield "mat", f"Flow, layers, {percent}%", make, {}
        yield from self.fine_tuning()

    def development(self) -> Iterator[Row]:
        """How to read each network, without the locked subjects."""
        frozen, flow = partial(self.frozen, task="mat"), "Flow, layers"
        rows: dict[str, Any] = {
            row: partial(frozen, row) for row in [*CLASSICAL, "Ours"]
        }
        for pooling in ("mean", "moments", "flatten"):
            for row in RIVALS:
                rows[f"{row}, {pooling}"] = partial(frozen, row, pooling=pooling)
        for pooling in ("mean", "moments"):
            rows[f"Flow, {pooling}"] = partial(frozen, flow, pooling=pooling)
        for time in (0, 0.5):
            rows[f"{flow}, t = {time}"] = partial(self.read_at, time)
        for row in (flow, flow + UNTRAINED, "Shaped, layers"):
            rows[row] = partial(frozen, row)
            rows[f"{row}, bipolar"] = partial(frozen, row, channels=DOUBLE_BANANA)
            rows[f"{row}, four"] = partial(
                frozen, row, channels=["F3", "F4", "O1", "O2"]
            )
        for row, make in rows.items():
            yield "development", row, make, {}

    def main_table(self, task: str) -> Iterator[Row]:
        # A masked network without training is the flow's untrained row.
        blanks = ["Ours", "Flow, layers", "Flow, as in the paper", *RIVALS]
        pretrained = [*blanks, "Masked, layers"]
        for row in [*CLASSICAL, *pretrained, *(name + UNTRAINED for name in blanks)]:
            yield task, row, partial(self.frozen, row, task), {}
        eegnet = partial(bfm2.Classifier, "eegnet", epochs=self.scale.epochs["eegnet"])
        # It has fewer repeats, so it cannot stand in the others' table.
        yield (
            f"{task}-eegnet",
            "EEGNet",
            eegnet,
            {"repeats": 1 if self.scale.size else 3},
        )
        blank = partial(bfm2.Classifier, bfm2.untrained("eegnet"), plain=False)
        yield task, "EEGNet" + UNTRAINED, blank, {}
        yield task, "bfm2-small", bfm2.Classifier, {"tracks": ["published"]}

    def controls(self) -> Iterator[Row]:
        rows = [
            "Band power",
            "Plain",
            "Flow, layers",
            "Flow, layers" + UNTRAINED,
            "Ours",
        ]
        for task in OTHER_CORPUS:
            for row in rows:
                tracks = ["identity", "labels"] + ["centred"] * (task == "mat")
                tracks += ["permuted"] * (row in ("Band power", "Ours"))
                yield task, row, partial(self.frozen, row, task), {"tracks": tracks}
        grouped = {"tracks": ["grouped"]}
        for row in [*rows, "Riemannian"]:
            yield "mumtaz-low-pass", row, partial(self.frozen, row, "mumtaz"), grouped
        for row, band in {"42–46 Hz": (42, 46), "Below 1 Hz": (0, 1)}.items():
            narrow = partial(bfm2.Classifier, partial(log_band_powers, bands=[band]))
            for section in ("mumtaz", "mumtaz-low-pass"):
                yield section, row, narrow, grouped

    def fine_tuning(self) -> Iterator[Row]:
        for task in self.scale.tuned_on:
            for row, family in {**RIVALS, "Flow": "splitunet"}.items():
                for blank in (False, True):
                    make = partial(self.tuned, family, task, blank)
                    published = {"tracks": ["published"]}
                    yield f"{task}-tuned", row + UNTRAINED * blank, make, published

    def work_through(self, only: str = "") -> None:
        for section, row, make, options in self.rows():
            if not re.search(only, f"{section}: {row}: {options}"):
                continue
            with ExitStack() as held:
                try:
                    lock = self.work / "locks" / digest(section, row, options)
                    held.enter_context(locked(lock, wait=False))
                except RuntimeError:  # Another copy is at work on it.
                    continue
                print(f"{section}: {row}", flush=True)
                found = bfm2.benchmark(
                    {row: make()}, self.task(section), self.work / section,
                    every=self.scale.every.get(section, 1), **options,
                )  # fmt: skip
                self.publish(section, found)

    def publish(self, section: str, found: Results) -> None:
        device = self.chapter.device.type
        with self.chapter.alone("transfer"):
            sections, costs = read_transfer(device)
            earlier = sections[section].records if section in sections else {}
            sections[section] = Results(earlier | found.records)
            write_transfer(device, sections, costs | self.costs)


def _with_noise_floor(windows: bfm2.Windows) -> bfm2.Windows:
    """A filter only turns its stop band down, and a logarithm undoes that: bury it."""
    x = np.random.default_rng(0).standard_normal(windows.shape, np.float32)
    x *= 0.003  # 0.3 µV
    x += windows.data
    return replace(windows, data=x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--minutes", type=float, help="save and stop after this long")
    parser.add_argument("--only", default="", help="a pattern for 'section: row'")
    asked = parser.parse_args()
    device = pick_device(asked.device)
    chapter = Chapter(get_profile("open", device), device, changed=False)
    if asked.minutes:
        signal.signal(
            signal.SIGINT, signal.default_int_handler
        )  # Off in a shell's job.
        timer = threading.Timer(
            60 * asked.minutes, signal.raise_signal, [signal.SIGINT]
        )
        timer.daemon = True
        timer.start()
    try:
        Experiment(chapter, SCALES[device.type]).work_through(asked.only)
    except KeyboardInterrupt:
        raise SystemExit("Stopped. Run the same command to go on.") from None


if __name__ == "__main__":
    main()
