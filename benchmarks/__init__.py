"""Speed measured beside the untuned baselines: ``python -m benchmarks``."""
