"""What a replay adds to the pipeline: delayed labels, challengers and its results."""
