"""The parts of wire.py. Each takes the rig, prints its results, and returns its verdicts."""
