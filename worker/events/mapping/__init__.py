"""Validates columns of raw values, and turns them into events."""
