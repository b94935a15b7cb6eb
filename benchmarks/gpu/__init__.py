"""One job for a GPU node that has no network: ``python -m benchmarks.gpu --help``."""
