"""The processes: all that touches Kafka, HTTP, clocks and signals."""
