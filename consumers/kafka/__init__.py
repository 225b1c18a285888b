"""One narrow Kafka port, its client adapters, and the local broker."""
