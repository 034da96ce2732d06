"""Refits: their schedule and sample, drift detection, and the ranker's hold-out test."""
