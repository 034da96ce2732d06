"""Replay history through the detector, and measure what it would have caught."""
