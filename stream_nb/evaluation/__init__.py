"""Test-then-train scores, baselines and challengers."""
