"""One small reader for each format in which a task keeps its labels."""
