"""From a sample of records to the fields and kinds of a config."""
