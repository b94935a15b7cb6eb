"""Refusing, before any work is done, what is too large to generate or to audit."""

import numpy as np

from bfm2.data.limits import check_limit

ADVICE = "Divide it into several calls."


def check_size(
    call: str,
    *,
    windows: int = 1,
    seconds: float = 0,
    channels: int,
    values: int,
    bytes_per_value: int,
) -> None:
    """Refuse what is past a limit, or past the memory that this process can have.

    ``values`` counts every sample of every channel of every window.
    """
    for what, count in [
        ("windows in a call", windows),
        ("seconds in a window", seconds),
        ("channels", channels),
        ("values in memory", values),
    ]:
        check_limit(what, count, ADVICE, f"{call}: ")
    try:
        np.empty(values * bytes_per_value, np.uint8)  # No page is touched.
    except MemoryError:
        raise MemoryError(
            f"{call} needs about {values * bytes_per_value / 1e9:.1f} GB for "
            f"{values:,} values, which this machine cannot give. {ADVICE}"
        ) from None
