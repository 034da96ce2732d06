"""One file for each change of the schema. A released one never changes."""
