"""The TOML config: its sections and secrets, and warnings of names that match no data."""
