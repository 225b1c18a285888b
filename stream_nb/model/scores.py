"""What the model made of a batch."""

from dataclasses import dataclass

from stream_nb.records.batch import Codes, Floats, Indices


@dataclass(frozen=True)
class Scores:
    """Row `i` is the prediction from before that row's label was learned."""

    classes: list[str]  # in order of arrival, as the model stands after the batch
    known: Codes  # how many of those classes the model had at each row
    probabilities: Floats  # (rows, classes); 0 for a class that was not yet known
    predicted: Codes  # index into classes, or MISSING; a tie goes to the name that sorts first
    versions: Indices  # labelled records learned before each row
