"""Prometheus metrics, health, and what the live page shows."""
