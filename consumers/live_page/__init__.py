"""The live page: the data behind it, its findings, and its HTML and scripts."""
