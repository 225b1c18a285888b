"""Garbage collection for commands that work in large batches."""

import gc


def tune_garbage_collection() -> None:
    """A step makes and drops about 100,000 containers, none of them in a cycle.

    By default the collector would walk them, and at times every imported module, as they appear.
    """
    gc.freeze()
    gc.set_threshold(200_000)
