"""Every public call on small and large inputs, to show how its time grows."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import bfm2
from benchmarks.timing import seconds
from bfm2.data.convert import to_epochs
from bfm2.evaluation.quality import quality_table
from bfm2.models.labram_channels import ROWS

# Channels, seconds, and windows. The last is ten times as many as the second.
SIZES = [(4, 1, 64), (19, 5, 64), (64, 1, 64), (19, 30, 16), (19, 5, 640)]


def measure(device: torch.device) -> list[dict[str, Any]]:
    """One row a call, with its seconds at each size."""
    _time_all(4, 1, 16, device)  # Imports and first-call costs.
    columns = {f"{n} × {c} ch × {s} s": _time_all(c, s, n, device) for c, s, n in SIZES}
    rows = pd.DataFrame(columns).rename_axis("case").reset_index().to_dict("records")
    importing = seconds(lambda: subprocess.run([sys.executable, "-c", "import bfm2"]))
    return [*rows, {"case": "python -c 'import bfm2'", next(iter(columns)): importing}]


def _time_all(
    channels: int, length: int, n: int, device: torch.device
) -> dict[str, float]:
    settings = bfm2.Preprocessing(tuple(ROWS)[:channels], length)
    data = np.random.default_rng(0).normal(0, 0.1, (n, channels, 200 * length))
    epochs = to_epochs(data, settings)
    epochs.info["description"] = None  # As a user's own, which need filtering.
    names = [f"s{i % 4}" for i in range(n)]
    labels = {"subject": names, "recording": names, "label": np.arange(n) // 4 % 2}
    made: dict[str, Any] = {}
    embed = partial(bfm2.embed, pooling="moments")
    with tempfile.TemporaryDirectory() as name:
        out, shape = Path(name), {"seconds": length, "channels": settings.channels}
        times = {"prepare": seconds(lambda: bfm2.prepare(epochs, out / "w", **shape))}  # type: ignore[arg-type]
        windows = bfm2.Windows.open(out / "w")
        windows = replace(windows, table=windows.table.assign(**labels))
        calls: dict[str, Callable[[], Any]] = {
            "pretrain, 4 steps": lambda: bfm2.pretrain(
                windows,
                out / "run",
                model="splitunet-small",
                steps=4,
                validation=0,
                device=device,
            ),
            "load": lambda: made.update(model=bfm2.load(out / "run", device)),
            "embed, Windows": lambda: embed(made["model"], windows),
            "embed, Epochs": lambda: embed(made["model"], epochs),
            "sample, 1 window": lambda: bfm2.sample(made["model"], 1),
            "finetune, 1 epoch": lambda: made.update(
                tuned=bfm2.finetune(
                    made["model"],
                    windows,
                    None,
                    None,
                    epochs=1,
                    batch_size=16,
                    device=device,
                )
            ),
            "evaluate": lambda: bfm2.evaluate(made["tuned"], windows, allow_seen=True),
            "quality_table": lambda: quality_table({"same": data}, windows.data),
        }
        return times | {case: seconds(call) for case, call in calls.items()}
