"""What a worker has committed, counted and exported as Prometheus metrics."""
