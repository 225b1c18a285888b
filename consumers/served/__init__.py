"""What services have published: reading it back, and comparing two services by it."""
