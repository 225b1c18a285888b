"""Joining labels that arrive late to the events that they belong to."""
