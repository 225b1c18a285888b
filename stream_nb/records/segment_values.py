"""Records' values of the fields in `goal.segments`, by which their scores are broken down."""

from stream_nb.records.batch import Codes, Indices, Mask, recode
from stream_nb.records.columns import Column, Field

# By field: each row's index into a list of values, or MISSING; and that list.
SegmentValues = dict[str, tuple[Codes, list[str]]]

LONGEST_SEGMENT = 100  # characters; a value is stored with each event, and names a series


def read_segment(column: Column) -> tuple[Codes, list[str]]:
    """Read a field as categories. A value that is none counts as missing, and rejects nothing."""
    codes, names = Field("", column, {}).names()
    index: dict[str, int] = {}
    shortened = [index.setdefault(name[:LONGEST_SEGMENT], len(index)) for name in names]
    return recode(codes, shortened), list(index)


def take_segments(segments: SegmentValues, rows: Indices | Mask) -> SegmentValues:
    """Return each segment field's values at these rows only."""
    return {field: (codes[rows], names) for field, (codes, names) in segments.items()}
