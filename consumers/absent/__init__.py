"""Names that a config has and its data lacks. `replay`, `check` and a worker all warn of them."""
