"""The model as Kafka holds it: the learning log, snapshots and rollback."""
