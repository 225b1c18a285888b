"""The kernel that puts predictions together."""

import numpy as np

from stream_nb.formats import encoder_kernel as kernel
from stream_nb.records.blobs import Blobs


def test_it_gives_the_size_it_needs_and_never_writes_past_its_buffer():
    texts = [b'{"id":', b'},"v":', b',"p":{', b',"label":"a"', b',"at":{"o":', b'"a":', b'"b":']
    fields = np.zeros((6, 1), np.int64)
    fields[[kernel.PREDICTED, kernel.LABEL, kernel.SOURCE], 0] = 2, 3, 4
    fields[[kernel.OFFSET, kernel.VERSION, kernel.KNOWN], 0] = 2**63 - 1, 0, 2
    pieces = kernel.Pieces(
        texts=Blobs.of(texts).spans,
        fields=fields,
        ranked=np.array([[6, 5]]),
        probabilities=Blobs.of([b"0.75", b"0.25"]).spans,
        ids=Blobs.of([b"17"]).spans,
        explanations=Blobs.nulls(1).spans,
    )
    whole = b'{"id":17,"p":{"b":0.75,"a":0.25},"v":0,"at":{"o":9223372036854775807},"label":"a"}'
    for room in range(len(whole) + 1):
        memory = np.zeros(200, np.uint8)
        assert kernel.write_predictions(pieces, memory[:room], np.zeros(1, np.int64)) == len(whole)
        assert not memory[room:].any()
    assert memory[: len(whole)].tobytes() == whole
