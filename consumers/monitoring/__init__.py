"""Prometheus metrics, health and the live page, over HTTP."""
