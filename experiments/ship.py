"""Make ``bfm2-small`` from the two models of chapter 4, and audit it for its card."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import bfm2
from bfm2._base.devices import CPU
from bfm2.checkpoint.loading import SHIPPED, restore
from bfm2.checkpoint.model import MODEL_FILE
from book.scaffolding.chapter import Chapter
from book.scaffolding.profiles import get_profile
from book.scaffolding.results import write_table


def pair(reader: bfm2.Model, generator: bfm2.Model) -> bfm2.Model:
    """One model that embeds as ``reader`` does, and samples as ``generator`` does."""
    card = generator.card.having_seen(reader.card)
    card = replace(card, preset=reader.card.preset, architecture="paired")
    own = reader.network.state_dict(prefix="network.reader.")
    return restore(card, generator.state_dict() | own, "cpu")


def ship(model: bfm2.Model, name: str) -> None:
    # The corpus hums at 50 Hz, but a user's recording may hum at 60.
    both_notches = replace(model.card.preprocessing, mains_hz=None)
    model.card = replace(model.card, preprocessing=both_notches)
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        shutil.copy(Path(folder, MODEL_FILE), SHIPPED[name])


def main() -> None:
    chapter = Chapter(get_profile("open", CPU), CPU, changed=False)
    model = pair(chapter.pretrained()[0], chapter.generator()[0])
    table = bfm2.audit({"bfm2-small": model}, *chapter.corpus(), n=160)
    ship(model, "bfm2-small")
    rows = table.drop(columns="windows").rename_axis("case").reset_index()
    write_table("bfm2-small", CPU, rows.to_dict("records"), digits=3)


if __name__ == "__main__":
    main()
