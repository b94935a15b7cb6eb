"""Scoring a model on a task, in ways that hold for people whom it has not seen."""
