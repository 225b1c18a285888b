"""The worker and the state that it keeps in Kafka."""
