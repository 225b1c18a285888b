"""Streaming Naive Bayes. Only `NaiveBayes` and the submodule `sklearn` are public."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_nb.model.naive_bayes import NaiveBayes

__all__ = ["NaiveBayes"]


def __getattr__(name: str) -> object:
    """Import `NaiveBayes` on first use, so that commands start without river and numba."""
    if name == "NaiveBayes":
        from stream_nb.model.naive_bayes import NaiveBayes

        return NaiveBayes
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
