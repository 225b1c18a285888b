"""What every command takes from its process: the clock, the log and outgoing HTTPS."""
