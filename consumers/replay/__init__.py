"""Evaluating a model on a file or on the history of topics."""
