"""What is kept of scored events, for repeats, labels and refits."""
