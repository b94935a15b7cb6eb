"""Synthetic EEG: sampling it, auditing it, and repairing recordings with it."""
