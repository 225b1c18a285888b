"""Starting Arrow without pandas, which no command uses.

Where pandas is installed, Arrow would import it: 0.6 s of CPU and 48 MB, as measured, which is
about a fifth of a whole `replay` of 45,000 rows. Arrow has no setting for this, and fails if
`sys.modules["pandas"]` is None.
"""

import sys


class _NoPandas:
    """An import hook under which pandas seems not to be installed."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def start_arrow() -> None:
    """Make Arrow's first conversion with pandas hidden, since only then does Arrow look for it."""
    import pyarrow

    sys.meta_path.insert(0, _NoPandas)
    try:
        pyarrow.array([""]).to_numpy(zero_copy_only=False)
    finally:
        sys.meta_path.remove(_NoPandas)
