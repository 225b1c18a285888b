"""The demo: a local broker, a real worker and a stream to feed them."""
