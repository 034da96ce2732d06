"""From a row of features to a risk."""
