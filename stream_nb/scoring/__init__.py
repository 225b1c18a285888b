"""How predictions are scored against labels, in a service and in a replay alike."""
