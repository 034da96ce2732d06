"""When the next model is fitted, to what, and how it is validated."""
