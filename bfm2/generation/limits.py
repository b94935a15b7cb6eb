"""How much may be asked for at once. More is refused before any work is done."""

import numpy as np

LIMITS = {"windows": 1_000_000, "seconds": 3600, "channels": 1024, "values": 4 * 10**9}


def check_size(call: str, bytes_per_value: int, **asked: float) -> None:
    """Refuse what exceeds a limit, or the memory that this process can have.

    ``values`` counts every sample of every channel of every window.
    """
    for name, amount in asked.items():
        if amount > LIMITS[name]:
            raise ValueError(
                f"{call} takes at most {LIMITS[name]:,} {name}, and this has "
                f"{amount:,}. Divide it into several calls."
            )
    size = int(asked["values"]) * bytes_per_value
    try:
        np.empty(size, np.uint8)  # No page is touched.
    except MemoryError:
        raise MemoryError(
            f"{call} needs about {size / 1e9:.1f} GB for {asked['values']:,} values, "
            "which this machine cannot give. Divide it into several calls."
        ) from None
