"""Running on one machine: the local broker and the demo."""
