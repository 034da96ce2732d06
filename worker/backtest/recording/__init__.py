"""What is written down while the replay runs."""
