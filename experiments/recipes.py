"""The paper's recipe against the shaped one, on the open corpus in windows of 2 s.

Trained models are kept with the chapters', so a stopped experiment resumes.
"""

import argparse
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch

import bfm2
from bfm2._base.devices import pick_device
from bfm2.evaluation.quality import band_power_w1
from bfm2.generation.sampling import trajectories
from book.scaffolding.chapter import Chapter
from book.scaffolding.profiles import get_profile
from book.scaffolding.results import write_table

Rows = list[dict[str, Any]]
SEEDS = range(3)
# The best of 1e-3, 3e-3 and 1e-2, by validation loss after 800 steps.
_PAPER = {"model": "splitunet-small", "learning_rate": 3e-3}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": _PAPER,
    "independent": {**_PAPER, "micro_batch": 1},  # A group of one has no pairing.
    "shaped": {"model": "shaped-small"},
    "rank-8": {"model": "shaped-small", "settings": {"rank": 8}},
}


class Experiment:
    def __init__(self, device: torch.device) -> None:
        self.chapter = Chapter(get_profile("open", device), device, changed=False)
        self.train, self.held_out = self.chapter.corpus(seconds=2)

    def model(self, recipe: str, steps: int, seed: int = 0) -> bfm2.Model:
        options = {"steps": steps, "seed": seed, **RECIPES[recipe]}
        return self.chapter.pretrained(seconds=2, **options)[0]

    def audit(self, generated: dict[str, Any], **options: Any) -> pd.DataFrame:
        table = bfm2.audit(generated, self.train, self.held_out, **options)
        return table.drop(columns="windows").rename_axis("case")


experiment = cache(Experiment)


def recipes(device: torch.device) -> Rows:
    """Each seed trains the 800-step models anew, and redraws every row of the audit."""
    own, rows = experiment(device), []
    for seed in SEEDS:
        longer = bfm2.sample(own.model("shaped", 2000), 256, seed=seed)
        models = {
            "paper, 8,000 steps": own.model("paper", 8000),
            "rank 8, 800 steps": own.model("rank-8", 800, seed),
            "shaped, 800 steps": own.model("shaped", 800, seed),
            "shaped, 2,000 steps": longer,
        }
        table = own.audit(models, n=256, seed=seed)
        rows += table.assign(seed=seed).reset_index().to_dict("records")
    return rows


def solvers(device: torch.device) -> Rows:
    """Few evaluations against 100 Euler steps, from the same noise."""
    own, sets, errors = experiment(device), {}, {}
    for recipe, steps in [("paper", 8000), ("shaped", 2000)]:
        model = own.model(recipe, steps)
        fine = bfm2.sample(model, 64, method="euler", steps=100)
        for cost in (2, 8, 100):
            name = f"{recipe}, {cost} evaluations"
            sets[name] = (
                fine if cost == 100 else bfm2.sample(model, 64, steps=cost // 2)
            )
            errors[name] = _error(sets[name].get_data(), fine.get_data())
    table = own.audit(sets, n=64).assign(error=pd.Series(errors))
    return table.reset_index().to_dict("records")


def pairing(device: torch.device) -> Rows:
    """Whether optimal pairing helps the paper's recipe to sample in few Euler steps."""
    own, rows = experiment(device), []
    real = own.held_out.data[:: len(own.held_out) // 512]
    for seed in SEEDS:
        for name, recipe in [("optimal", "paper"), ("independent", "independent")]:
            model, row = own.model(recipe, 400, seed), {"case": name, "seed": seed}
            fine = trajectories(model, 16, (0, 1), seed=seed)[-1]
            for n in (4, 8):
                solver: dict[str, Any] = {"method": "euler", "steps": n}
                x = trajectories(model, 64, (0, 1), seed=seed, **solver)[-1]
                row[f"error, {n} steps"] = _error(x[:16], fine)
                row[f"W1, {n} steps"] = band_power_w1(x, real)["mean"]
            rows.append(row)
    return rows


def _error(x: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(x - exact) / np.linalg.norm(exact))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    chosen = pick_device(parser.parse_args().device)
    for table in (recipes, solvers, pairing):
        write_table(table.__name__, chosen, table(chosen), digits=3)
