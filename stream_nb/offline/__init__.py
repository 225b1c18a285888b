"""What only `init`, `replay` and `send` need. Nothing that `serve` runs imports it."""
