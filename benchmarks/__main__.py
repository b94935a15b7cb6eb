"""Take the timings, and write their tables to ``book/results/``."""

import os

os.environ["TQDM_DISABLE"] = "1"  # tqdm reads this when it is imported.

import argparse
from collections.abc import Callable

import torch

from benchmarks import base, calls, classifying, generation, networks, preprocessing
from bfm2._base import Json
from bfm2._base.devices import pick_device
from book.scaffolding.results import write_table

TIMINGS: dict[str, Callable[[torch.device], list[Json]]] = {
    "preprocessing": lambda device: preprocessing.measure(),
    "splitunet": networks.splitunet,
    "rivals": networks.rivals,
    "generation": generation.measure,
    "classifying": classifying.measure,
    "calls": calls.measure,
    "base": base.against_others,
    "base-inputs": base.by_input,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=TIMINGS)
    asked = parser.parse_args()
    device = pick_device(asked.device)
    default = ["splitunet", "rivals"] if device.type == "cuda" else TIMINGS
    for name in asked.only or default:
        if rows := TIMINGS[name](device):
            write_table(name, device, rows, digits=2)


if __name__ == "__main__":
    main()
