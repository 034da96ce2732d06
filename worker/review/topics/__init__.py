"""The background work of the review page: reading the topics, and sending verdicts."""
