"""Detectors of concept, feature and prediction drift."""
