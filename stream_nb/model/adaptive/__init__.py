"""Adaptive mode: evidence at several memories, weighed by how well it has predicted."""
