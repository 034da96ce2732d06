"""Detection across partitions and workers: `python -m benchmarks.deployment`."""
