"""FACED's pickled arrays, read without running anything that a pickle names."""

import pickle
from pathlib import Path
from typing import Any

import mne
import numpy as np

from bfm2.tasks import montages
from bfm2.tasks.readers.common import Spans, as_trials, consecutive

_FACED_CLASSES = np.repeat(range(9), (3, 3, 3, 3, 4, 3, 3, 3, 3)).tolist()


class _Call:
    """Records a call that a pickle asks for, in place of making it."""

    def __init__(self, *args: object) -> None:
        self.args = args
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    # Even NumPy's own constructors stay out of reach: given an object dtype, they
    # would take the file's bytes for pointers.
    def find_class(self, module: str, name: str) -> type[_Call]:
        array_parts = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] != "numpy" or name not in array_parts:
            raise pickle.UnpicklingError(f"it calls {module}.{name}")
        return _Call


def load_array(file: Path) -> np.ndarray:
    """Read a pickle that holds one array of floats, and refuse any other."""
    try:
        with file.open("rb") as stream:
            call = _ArrayUnpickler(stream).load()
        if call.state is None:  # protocol 5
            buffer, dtype, shape, order, *axes = call.args
        else:
            _, shape, dtype, fortran, buffer = call.state
            order, axes = "F" if fortran else "C", []
        if dtype.args[0] not in ("f4", "f8"):
            raise ValueError(f"its type is {dtype.args[0]}")
        array = np.frombuffer(buffer, dtype.state[1] + dtype.args[0])
        if axes:  # stored in the order that it had in memory
            return array.reshape(shape).transpose(axes[0])
        return array.reshape(shape, order=order)
    except (pickle.PickleError, AttributeError, EOFError, TypeError, ValueError) as why:
        raise ValueError(
            f"{file} is not a pickle of one array of floats ({why}), and nothing in "
            "it was run. Download it again from the publisher."
        ) from why


def read_faced(file: Path) -> mne.BaseEpochs:
    """Read the 28 clips of a subject."""
    uv = load_array(file)
    if uv.shape != (28, 32, 7500):
        raise ValueError(
            f"{file} has the shape {uv.shape}, not 28 clips of 32 channels and 7,500 "
            "samples. Use the files of FACED's Processed_data folder."
        )
    return as_trials(uv, montages.FACED, 250)


def faced_spans(file: Path) -> Spans:
    """Return the emotion of each 30 s clip, which is the same for everyone."""
    return consecutive(_FACED_CLASSES, 30)
