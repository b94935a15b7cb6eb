"""What all of bfm2 needs, beginning with its units and types."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

SFREQ = 200
UNIT_VOLTS = 1e-4
MICROVOLTS = UNIT_VOLTS * 1e6  # In one unit.

#: An object of a JSON file, or keyword arguments that can be stored as one.
type Json = dict[str, Any]
type Label = str | int | float | tuple[float, ...] | None
type Rows = int | slice | Sequence[int] | np.ndarray


class WindowArray(Protocol):
    """(windows, channels, samples) at 200 Hz in 100 µV, perhaps read on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> np.ndarray: ...
    def __array__(self) -> np.ndarray: ...
