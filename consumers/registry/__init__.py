"""Schema Registry: its client, and the schemas that a process has fetched."""
