"""Holds the documented entry point `python -m stream_nb.consumers.service.kernels`."""
