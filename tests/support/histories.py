"""Reading each key's count out of a model's history."""

from stream_nb.formats.decoder import Decoder, RecordFields
from support.streams import as_messages

# Its half-life is so long that it is a plain count.
COUNTED = {"seen": {"derive": "count", "by": "colour", "half_life": "365000000d"}}


def probes_of(records):
    """Dated before any test's traffic, so that nothing has faded further."""
    return as_messages(records, times=[1_700_000_000_000] * len(records))


def counts_in(model, colours, feature="seen"):
    """What the next record of each colour would be given, to 2 places. Counts of 0 are left out."""
    probes = probes_of([{"colour": colour, "size": 0} for colour in colours])
    batch = Decoder(model.schema, RecordFields()).decode(probes).batch
    model.history.peek(batch)
    column = [each.name for each in model.schema.numeric].index(feature)
    values = zip(colours, batch.numbers[:, column].round(2).tolist(), strict=True)
    return {colour: value for colour, value in values if value or feature != "seen"}
