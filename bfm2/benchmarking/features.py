"""The features that a probe reads, and keeping them for a benchmark's folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bfm2._base.derived import code_digest, stored_array
from bfm2._base.hashing import digest
from bfm2.checkpoint.inference import embed
from bfm2.checkpoint.model import Model
from bfm2.data.windows import Windows

#: From (windows, channels, samples) to a row for each window.
type FeatureFunction = Callable[[np.ndarray], np.ndarray]
PART = 512  # Windows at a time, and between one save of the features and the next.


@dataclass(frozen=True)
class Extractor:
    """Gives a block of features from a frozen network, and one from each function."""

    model: Model | None
    pooling: str | None
    functions: tuple[FeatureFunction, ...]

    def __call__(self, windows: Windows, work: Path | None = None) -> list[np.ndarray]:
        """With a folder as ``work``, the network's features are kept there."""
        starts = range(0, len(windows), PART)
        parts = [windows[start : start + PART] for start in starts]
        blocks = [
            np.vstack([np.reshape(f(part.data[:]), (len(part), -1)) for part in parts])
            for f in self.functions
        ]
        if self.model:
            shown = tqdm(parts, "Features", unit="part", delay=2, leave=False)
            embedded = [self._embed(self.model, part, work) for part in shown]
            blocks.insert(0, np.vstack(embedded))
        return blocks

    def _embed(self, model: Model, part: Windows, work: Path | None) -> np.ndarray:
        card, pooling = model.card, self.pooling or model.network.pooling
        compute = partial(embed, model, part, pooling=pooling)
        if work is None:
            return compute()
        network = card.architecture, card.settings, model.channels, model.identity
        key = digest(code_digest(embed.__module__), network, pooling, part.identity)
        return stored_array(work / f"{key}.npy", compute)
