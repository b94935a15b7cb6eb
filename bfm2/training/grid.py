"""Choosing among fine-tuning runs, on validation subjects."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from bfm2._base import Json
from bfm2.checkpoint.loading import ModelLike, resolve
from bfm2.checkpoint.model import Model
from bfm2.data.windows import Windows
from bfm2.training.finetuning import finetune
from bfm2.training.run_folder import read_record


def finetune_grid(
    model: ModelLike,
    train: Windows,
    validation: Windows,
    out: str | Path,
    *,
    learning_rates: Sequence[float] = (5e-5, 1e-4, 2e-4),
    heads: Sequence[str] = ("mean", "flatten"),
    epochs: int = 40,
    frozen_epochs: int = 0,
    **options: Any,
) -> tuple[Model, pd.DataFrame]:
    """The paper's protocol: choose learning rate, pooling and epoch on ``validation``.

    Returns the chosen model, and a table of each run's best epoch and validation score.
    With ``frozen_epochs``, the grid trains heads on frozen features for that long, and
    only its winner goes on to full fine-tuning. That is far cheaper, and is not what
    the paper does. Other options go to :func:`finetune`.

    Examples
    --------
    >>> best, grid = bfm2.finetune_grid("eegnet", train, validation, "grid/", epochs=1)
    >>> len(grid)
    6
    """
    rows: list[Json] = []
    features: dict[str, Json] = {}

    def run(start: Model, head: str, rate: float, frozen: bool) -> Model:
        weights = "frozen" if frozen else "all"
        folder = Path(out) / f"{weights}-{head}-{rate:g}"
        arguments = {**options, "epochs": epochs, "head": head, "learning_rate": rate}
        if frozen:  # Every rate reads the same features.
            shared = features.setdefault(head, {})
            arguments |= {"epochs": frozen_epochs, "last_blocks": 0, "_inputs": shared}
        tuned = finetune(start, train, validation, folder, **arguments)
        record, history = read_record(folder)
        scores = history[record["settings"]["select_on"]].dropna().to_numpy()
        best = {"epoch": scores.argmax() + 1, "score": scores.max(), "run": folder.name}
        rows.append({"weights": weights, "head": head, "learning_rate": rate, **best})
        return tuned

    model = resolve(model, seed=options.get("seed", 0))
    winner, best = model, None
    for head, rate in product(heads, learning_rates):
        tuned = run(model, head, rate, frozen=frozen_epochs > 0)
        if best is None or rows[-1]["score"] > best["score"]:
            winner, best = tuned, rows[-1]
    if best is None:
        raise ValueError("The grid needs at least one head and one learning rate.")
    if frozen_epochs:
        winner = run(winner, best["head"], best["learning_rate"], frozen=False)
    return winner, pd.DataFrame(rows)
