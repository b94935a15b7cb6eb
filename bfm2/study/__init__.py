"""Blinded reading: the statistics of a reader study."""

from bfm2.study.statistics import Analysis, analyse, compare, ratings_from_counts

__all__ = ["Analysis", "analyse", "compare", "ratings_from_counts"]
