"""Batches of events in, scores and flags out. Nothing here does I/O or reads a wall clock."""
