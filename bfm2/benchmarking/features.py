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
from bfm2.checkpoint.views import WHOLE, PassBand, View, rows_at_a_time
from bfm2.data.limits import check_limit
from bfm2.data.windows import Windows

#: From (windows, channels, samples) to a row for each window.
type FeatureFunction = Callable[[np.ndarray], np.ndarray]
#: Each is (windows, features).
type Blocks = list[np.ndarray]
PART = 512  # Windows at a time, and between one save of the features and the next.
CORE = 2, 25  # Hz. Nearly every filter and sample rate leaves it as it was.


@dataclass(frozen=True)
class Extractor:
    """Gives a block of features from a network or a function, and from each baseline.

    Baselines are cheap, and read any band. The others read the ``widest`` or else the
    ``CORE``, so that all the read-outs together cost two passes of a network.
    """

    reader: Model | FeatureFunction | None
    pooling: str | None
    baselines: tuple[Callable[..., np.ndarray], ...]
    widest: PassBand = WHOLE
    work: Path | None = None  # A folder in which to keep a network's features.

    def check_size(self, windows: Windows) -> None:
        if len(windows) > PART:
            size = sum(block.shape[1] for block in self(windows[:1], View()))
            advice = f"Each window has {size:,}, so pass fewer windows or channels."
            check_limit("feature values in memory", len(windows) * size, advice)

    def reads(self, band: PassBand) -> bool:
        return bool(self.baselines or self._reader_band(band))

    def _reader_band(self, band: PassBand) -> PassBand | None:
        """What the network or function reads of a band, if it is wide enough."""
        core = CORE[0], min(CORE[1], self.widest[1])
        if not self.reader or band[0] > core[0] or band[1] < core[1]:
            return None
        return band if band == self.widest else core

    def __call__(
        self, windows: Windows, view: View, known: dict[View, np.ndarray] | None = None
    ) -> Blocks:
        """``known`` keeps the reader's features of these windows for the next call."""
        known = {} if known is None else known
        blocks = [
            _in_parts(view.of(windows), lambda part, f=f: f(part.data[:], view.band))
            for f in self.baselines
        ]
        if band := self._reader_band(view.band):
            if (own := view._replace(band=band)) not in known:
                known[own] = _in_parts(own.of(windows), partial(self._read, view=own))
            blocks.insert(0, known[own])
        return blocks

    def _read(self, part: Windows, view: View) -> np.ndarray:
        if not isinstance(model := self.reader, Model):
            assert model is not None
            return model(part.data[:])
        card, pooling = model.card, self.pooling or model.network.pooling
        compute = partial(embed, model, part, pooling=pooling)
        if self.work is None:
            return compute()
        network = card.architecture, card.settings, model.channels, model.identity
        code = code_digest(embed.__module__)
        key = digest(code, network, pooling, part.identity, view)
        return stored_array(self.work / f"{key}.npy", compute)


def _in_parts(windows: Windows, read: Callable[..., np.ndarray]) -> np.ndarray:
    """(windows, features) as float32, with no more than one part's work in memory."""
    step = rows_at_a_time(windows, PART)
    block = np.empty((0, 0), np.float32)
    for start in tqdm(range(0, len(windows), step), "Features", delay=2, leave=False):
        part = windows[start : start + step]
        rows = np.reshape(read(part), (len(part), -1))
        if not start:
            block = np.empty((len(windows), rows.shape[1]), np.float32)
        block[start : start + step] = rows
    return block
