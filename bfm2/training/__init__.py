"""One training loop for every objective, and the runs that it writes."""
