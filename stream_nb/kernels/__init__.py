"""Tools for writing compiled kernels: the decorators, short vectors, byte spans and varints."""
