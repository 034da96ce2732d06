"""Kafka's clients, and the delivery guarantees that are built on them."""
