"""From columns of raw values to valid events."""
