"""One small reader for each format in which a benchmark keeps its labels."""
