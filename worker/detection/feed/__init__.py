"""Tells when the input has changed: a field vanishes, amounts jump, or a distribution moves."""
