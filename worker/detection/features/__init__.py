"""From events and the history before them to a row of features."""
