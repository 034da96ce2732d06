"""The figures of a finished replay."""
