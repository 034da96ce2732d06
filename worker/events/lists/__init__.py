"""The lists that rules test: from a file of one column to the keys that events hold."""
