"""Helpers for tests and benchmarks. They use the product only through its command line."""
