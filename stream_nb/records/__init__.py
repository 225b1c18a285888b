"""From bytes and files to columnar batches, and from predictions to bytes."""
