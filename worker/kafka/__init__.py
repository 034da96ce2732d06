"""Kafka clients, and the exactly-once delivery that is built on them."""
