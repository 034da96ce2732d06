"""How much fraud the detector finds in public data, with default settings."""
