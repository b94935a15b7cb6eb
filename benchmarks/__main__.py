"""Run the benchmarks, and write their records and tables to ``book/results/``."""

import os

os.environ["TQDM_DISABLE"] = "1"  # tqdm reads this when it is imported.

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks import (
    calls,
    classifying,
    generation,
    networks,
    preprocessing,
    recipes,
    ship,
)
from bfm2.hardware import describe, pick_device
from bfm2.training.run_folder import software

Benchmarks = dict[str, Callable[[torch.device], list[dict[str, Any]]]]
SPEED: Benchmarks = {
    "preprocessing": lambda device: preprocessing.run(),
    "splitunet": networks.splitunet,
    "rivals": networks.rivals,
    "generation": generation.run,
    "classifying": classifying.run,
    "calls": calls.run,
}
#: These train for hours, so they run only when they are named.
STUDIES: Benchmarks = {
    "recipes": recipes.recipes,
    "solvers": recipes.solvers,
    "pairing": recipes.pairing,
    "bfm2-small": ship.run,
}
BENCHMARKS = SPEED | STUDIES
COLUMNS = {
    "case": ("Case", "{}"),
    "ours_s": ("Ours (s)", "{:.3g}"),
    "baseline_s": ("Baseline (s)", "{:.3g}"),
    "ratio": ("Ratio", "**{:.2f}×**"),
    "ours_mb": ("Ours (MB)", "{:,.0f}"),
    "baseline_mb": ("Baseline (MB)", "{:,.0f}"),
    "share_of_peak": ("Share of peak", "{:.0%}"),
}


def markdown(record: dict[str, Any], digits: int) -> str:
    table, note = pd.DataFrame(record["rows"]), ""
    if "peak_gflops" in table:
        note = f" Its peak was {table.pop('peak_gflops').iloc[0]:,.0f} GFLOP/s."
    number = f"{{:z.{digits}f}}"
    if "seed" in table:
        seeds = table.drop(columns="seed").groupby("case", sort=False)
        means, sds = (part.map(number.format) for part in (seeds.mean(), seeds.std()))
        table, number = (means + "<br><small>± " + sds + "</small>").reset_index(), "{}"
    styles = [COLUMNS.get(name, (name, number)) for name in table]
    lines = [[title for title, _ in styles], ["---"] + ["--:"] * (len(styles) - 1)]
    for row in table.itertuples(index=False):
        cells = zip(row, styles, strict=True)
        lines.append(["" if pd.isna(v) else style.format(v) for v, (_, style) in cells])
    where = f"Measured on {record['hardware']}, with torch {record['torch']}.{note}"
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{where}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS)
    asked = parser.parse_args()
    device = pick_device(asked.device)
    default = ["splitunet", "rivals"] if device.type == "cuda" else SPEED
    for name in asked.only or default:
        if rows := BENCHMARKS[name](device):
            record = {"hardware": describe(device), **software(), "rows": rows}
            path = Path("book/results", f"{name}-{device.type}.json")
            path.write_text(json.dumps(record, indent=1, default=float) + "\n", "utf-8")
            table = markdown(record, 3 if name in STUDIES else 2)
            path.with_suffix(".md").write_text(table, "utf-8")
            print(table, flush=True)


if __name__ == "__main__":
    main()
