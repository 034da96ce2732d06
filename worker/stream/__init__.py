"""The live driver of the detector: a consumer that commits each alert exactly once."""
