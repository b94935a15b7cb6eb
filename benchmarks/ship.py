"""Make ``bfm2-small`` from the two models of chapter 4, and audit it for its card."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import bfm2
from bfm2.book.profiles import get_profile
from bfm2.book.run import Run
from bfm2.model import MODEL_FILE, SHIPPED, restore


def pair(reader: bfm2.Model, generator: bfm2.Model) -> bfm2.Model:
    """One model that embeds as ``reader`` does, and samples as ``generator`` does."""
    card = generator.card.having_seen(reader.card)
    card = replace(card, preset=reader.card.preset, architecture="paired")
    own = reader.network.state_dict(prefix="network.reader.")
    return restore(card, generator.state_dict() | own, "cpu")


def ship(model: bfm2.Model) -> None:
    # The corpus hums at 50 Hz, but a user's recording may hum at 60.
    both_notches = replace(model.card.preprocessing, mains_hz=None)
    model.card = replace(model.card, preprocessing=both_notches)
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        shutil.copy(Path(folder, MODEL_FILE), SHIPPED["bfm2-small"])


def run(_: torch.device) -> list[dict[str, Any]]:
    cpu = torch.device("cpu")
    book = Run(get_profile("open", cpu), cpu, changed=False)
    model = pair(book.pretrained()[0], book.generator()[0])
    table = bfm2.audit({"bfm2-small": model}, *book.corpus(), n=160)
    ship(model)
    rows = table.drop(columns="windows").rename_axis("case").reset_index()
    return rows.to_dict("records")
