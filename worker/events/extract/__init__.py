"""From parsed records to columns of raw values, one for each mapped path."""
