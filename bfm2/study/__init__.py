"""Blinded reading: plan a study, pack it for its readers, and analyse their ratings."""

from bfm2.study.packing import Pack, pack
from bfm2.study.planning import power
from bfm2.study.statistics import Analysis, analyse, compare, ratings_from_counts

__all__ = [
    "Analysis",
    "Pack",
    "analyse",
    "compare",
    "pack",
    "power",
    "ratings_from_counts",
]
