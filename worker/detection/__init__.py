"""Batches of events in, judgements out. Nothing here does I/O or reads a wall clock."""
