"""Blinded reading: the statistics of a reader study."""
