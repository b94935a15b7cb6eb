"""The folder ``book/results``: one file for each timing or experiment."""

import json
from pathlib import Path

import pandas as pd
import torch

from bfm2._base import Json
from bfm2._base.devices import describe
from bfm2._base.files import to_json, write_whole
from bfm2._base.versions import software
from bfm2.benchmarking.results import Results

FOLDER = Path(__file__).parents[1] / "results"
COLUMNS = {
    "case": ("Case", "{}"),
    "ours_s": ("Ours (s)", "{:.3g}"),
    "baseline_s": ("Baseline (s)", "{:.3g}"),
    "ratio": ("Ratio", "**{:.2f}×**"),
    "ours_mb": ("Ours (MB)", "{:,.0f}"),
    "baseline_mb": ("Baseline (MB)", "{:,.0f}"),
    "share_of_peak": ("Share of peak", "{:.0%}"),
}


def _markdown(content: Json, digits: int) -> str:
    table, note = pd.DataFrame(content["rows"]), ""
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
    where = f"Measured on {content['hardware']}, with torch {content['torch']}.{note}"
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{where}\n"


def write_table(name: str, device: torch.device, rows: list[Json], digits: int) -> None:
    """Keep the rows as JSON, and as the Markdown that the book includes."""
    content = {"hardware": describe(device), **software(), "rows": rows}
    path, table = FOLDER / f"{name}-{device.type}.json", _markdown(content, digits)
    write_whole(path, (to_json(content, indent=1) + "\n").encode())
    write_whole(path.with_suffix(".md"), table.encode())
    print(table, flush=True)


def read_transfer(device: str) -> tuple[dict[str, Results], dict[str, Json]]:
    """Chapter 12's experiment: results by section, and what each pretraining cost."""
    path = FOLDER / f"transfer-{device}.json"
    content = json.loads(path.read_bytes()) if path.exists() else {}
    sections = {
        name: Results({(one["model"], one["track"]): one for one in results})
        for name, results in content.get("sections", {}).items()
    }
    return sections, content.get("pretraining", {})


def write_transfer(
    device: str, sections: dict[str, Results], costs: dict[str, Json]
) -> None:
    listed = {
        name: [results.records[key] for key in sorted(results.records)]
        for name, results in sorted(sections.items())
    }
    text = to_json({"pretraining": costs, "sections": listed})
    one_a_line = text.replace('{"format"', '\n{"format"') + "\n"
    write_whole(FOLDER / f"transfer-{device}.json", one_a_line.encode())
