"""The port, through confluent-kafka."""
