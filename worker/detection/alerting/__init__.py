"""From a risk to flags, cases and alerts."""
