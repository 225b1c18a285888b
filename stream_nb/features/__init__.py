"""Features derived from each key's history."""
