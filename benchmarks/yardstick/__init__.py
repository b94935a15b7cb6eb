"""Untuned implementations: the speed baselines and the references for values."""
