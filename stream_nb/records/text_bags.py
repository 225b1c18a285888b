"""Many texts to counts of their tokens, in compiled code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.records.batch import Bag, Codes, Floats, Indices, Mask
from stream_nb.records.blobs import Blobs
from stream_nb.records.tokens import MAX_WORD_LENGTH, tokenize

_SPACE, _DOLLAR = b" $"
_IN_WORD = np.array([chr(byte).isalnum() or byte == ord("_") for byte in range(128)])
_MAX_PROBES = 64
# The columns of `_Counted.terms`: its place in `names`, and its latest entry.
_START, _SIZE, _ENTRY = range(3)


class _Counted(NamedTuple):
    """`starts`, `codes` and `counts` are a bag's. All have room for as many tokens as may be."""

    starts: Indices
    codes: Codes
    counts: Floats
    names: Octets  # each token once, with a space after it
    terms: Indices
    slots: Codes  # a hash table of the terms, full of -1


def bag_of_texts(texts: Sequence[str]) -> tuple[Bag, list[str]] | None:
    """What `tokenize` gives for each, counted, and the tokens. None if they defeat its hashing."""
    is_split = np.array([not text.isascii() for text in texts], np.bool_)
    blobs = Blobs.of(
        [(text.lower() if text.isascii() else " ".join(tokenize(text))).encode() for text in texts]
    )
    # A token takes a byte and the one after it, but for $ and what comes before one.
    room = len(blobs.data) // 2 + blobs.data.count(b"$") + len(texts)
    counted = _Counted(
        np.empty(len(texts) + 1, np.int64),
        np.empty(room, np.int32),
        np.empty(room),
        np.empty(len(blobs.data) + room, np.uint8),
        np.empty((room, 3), np.int64),
        np.full(1 << room.bit_length(), -1, np.int32),
    )
    if (used := _count_tokens(blobs.spans, is_split, MAX_WORD_LENGTH, counted)) < 0:
        return None
    entries = counted.starts[-1]
    bag = Bag(counted.starts, counted.codes[:entries].copy(), counted.counts[:entries].copy())
    return bag, counted.names[:used].tobytes().decode().split(" ")[:-1]


@entry_point
def _count_tokens(texts: Spans, is_split: Mask, longest: int, into: _Counted) -> int:
    """A text is lower-case ASCII, or `is_split` into tokens by spaces.

    Returns the size of `names`; or -1 if the tokens collide too often.
    """
    entries = terms = used = 0
    for row in range(len(is_split)):
        at, into.starts[row] = texts.starts[row], entries
        text = texts.data[: at + texts.sizes[row]]
        while at < len(text):
            end = _end_of_token(text, at, is_split[row], longest)
            if end == at:
                at += 1
                continue
            slot = _find(into, text[at:end])
            if slot < 0:
                return -1
            if into.slots[slot] < 0:
                into.slots[slot] = terms
                into.terms[terms, _START], into.terms[terms, _SIZE] = used, end - at
                into.terms[terms, _ENTRY] = -1
                for offset in range(end - at):
                    into.names[used + offset] = text[at + offset]
                into.names[used + end - at] = _SPACE
                terms, used = terms + 1, used + end - at + 1
            term, at = into.slots[slot], end
            if into.terms[term, _ENTRY] < into.starts[row]:
                into.terms[term, _ENTRY], into.codes[entries], into.counts[entries] = (
                    entries,
                    term,
                    0,
                )
                entries += 1
            into.counts[into.terms[term, _ENTRY]] += 1
    into.starts[len(is_split)] = entries
    return used


@inlined
def _end_of_token(text: Octets, start: int, is_split: bool, longest: int) -> int:
    end = start
    if is_split:
        while end < len(text) and text[end] != _SPACE:
            end += 1
        return end
    while end < min(len(text), start + longest) and _IN_WORD[text[end] & 0x7F]:
        end += 1
    return start + 1 if text[start] == _DOLLAR else end


@inlined
def _find(into: _Counted, token: Octets) -> int:
    """Its slot, or the free one that it would take."""
    seed = 0
    for byte in token:
        seed = (seed ^ int(byte)) * 16777619 & 0xFFFF_FFFF
    for probe in range(_MAX_PROBES):
        slot = (seed ^ seed >> 15) + probe & len(into.slots) - 1
        term = into.slots[slot]
        if term < 0:
            return slot
        same = into.terms[term, _SIZE] == len(token)
        for at in range(len(token) if same else 0):
            same &= into.names[into.terms[term, _START] + at] == token[at]
        if same:
            return slot
    return -1
