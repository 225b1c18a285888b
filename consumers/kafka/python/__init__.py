"""The port, through kafka-python."""
