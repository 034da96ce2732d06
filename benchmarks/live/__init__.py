"""The live worker and its peers, side by side on real Apache Kafka and Redis."""
