"""The worker: its loop, its transactions, and taking over partitions."""
