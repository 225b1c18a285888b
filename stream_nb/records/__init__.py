"""The feature schema, and records as columns."""
