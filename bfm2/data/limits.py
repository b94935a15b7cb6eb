"""How large an input may be. Each limit lies well above real EEG's."""

LIMITS = {
    "channels": 1_024,
    "seconds in a window": 3_600,
    "samples a second": 100_000,
    "days in a recording": 62,
    "stored values in a window": 500_000_000,
    "windows in a recording": 10_000_000,
    "windows in a store": 100_000_000,
    "windows in a call": 1_000_000,
    "recordings": 1_000_000,
    "values in memory": 4_000_000_000,
    "bytes in a table": 100_000_000,
    "values in a window for a network": 4_000_000,
    "feature values in memory": 4_000_000_000,
    "classes": 1_000,
}
#: A high-pass at this many Hz is already a filter 55 minutes long.
LOWEST_HZ = 0.001


def check_limit(what: str, count: float, advice: str, where: str = "") -> None:
    """Refuse a ``count`` of ``what`` that is past its limit."""
    if not count <= LIMITS[what]:
        raise ValueError(
            f"{where}{count:,.12g} {what} are past the limit of {LIMITS[what]:,}. "
            + advice
        )
