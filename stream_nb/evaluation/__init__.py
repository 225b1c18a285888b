"""Test-then-train scores and drift detection."""
