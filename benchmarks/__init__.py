"""Timings beside the untuned baselines (``python -m benchmarks``), and the GPU job."""
