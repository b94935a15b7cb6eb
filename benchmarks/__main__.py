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

from benchmarks import calls, networks, preprocessing
from bfm2.hardware import describe, pick_device
from bfm2.training.run_folder import software

BENCHMARKS: dict[str, Callable[[torch.device], list[dict[str, Any]]]] = {
    "preprocessing": lambda device: preprocessing.run(),
    "splitunet": networks.splitunet,
    "rivals": networks.rivals,
    "calls": calls.run,
}
COLUMNS = {
    "case": ("Case", "{}"),
    "ours_s": ("Ours (s)", "{:.3g}"),
    "baseline_s": ("Baseline (s)", "{:.3g}"),
    "ratio": ("Ratio", "**{:.2f}×**"),
    "ours_mb": ("Ours (MB)", "{:,.0f}"),
    "baseline_mb": ("Baseline (MB)", "{:,.0f}"),
    "share_of_peak": ("Share of peak", "{:.0%}"),
}


def markdown(record: dict[str, Any]) -> str:
    table, note = pd.DataFrame(record["rows"]), ""
    if "peak_gflops" in table:
        note = f" Its peak was {table.pop('peak_gflops').iloc[0]:,.0f} GFLOP/s."
    styles = [COLUMNS.get(name, (name, "{:.2f}")) for name in table]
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
    default = ["splitunet", "rivals"] if device.type == "cuda" else BENCHMARKS
    for name in asked.only or default:
        if rows := BENCHMARKS[name](device):
            record = {"hardware": describe(device), **software(), "rows": rows}
            path = Path("book/results", f"{name}-{device.type}.json")
            path.write_text(json.dumps(record, indent=1) + "\n", "utf-8")
            path.with_suffix(".md").write_text(markdown(record), "utf-8")
            print(markdown(record), flush=True)


if __name__ == "__main__":
    main()
