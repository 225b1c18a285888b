"""One narrow Kafka port, and an adapter for each client."""
