"""Splits, metrics and sample quality."""
