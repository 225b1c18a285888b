"""`stream-nb send`: a file's rows as Kafka messages."""
