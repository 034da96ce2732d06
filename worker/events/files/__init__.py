"""Parquet, CSV, workbooks and JSON Lines, read through the same mapping as a topic."""
