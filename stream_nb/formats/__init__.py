"""Bytes to columns, and predictions back to bytes."""
