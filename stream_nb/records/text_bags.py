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
_FNV_PRIME = 16777619
_NONE = -1
# The columns of `_Counted.terms`: its place in `names`, and its latest entry.
_START, _SIZE, _ENTRY = range(3)


class _Counted(NamedTuple):
    """The arrays that the counting kernel fills, each with room for as many tokens as may come.

    `starts`, `codes` and `counts` become a `Bag`. A term is a distinct token.
    """

    starts: Indices
    codes: Codes
    counts: Floats
    names: Octets  # each token once, with a space after it
    terms: Indices
    slots: Codes  # a hash table of the terms, full of _NONE


def bag_of_texts(texts: Sequence[str], in_order: bool = False) -> tuple[Bag, list[str]] | None:
    """Count each text's tokens as `tokenize` finds them. Return the bag and the distinct tokens.

    The kernel splits ASCII itself, and gets other texts already split. If tokens collide too often
    in its hash table, return None, so that the caller counts them in Python. With `in_order`, a
    token gets an entry each time that it occurs.
    """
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
        np.full(1 << room.bit_length(), _NONE, np.int32),
    )
    used = _count_tokens(blobs.spans, is_split, MAX_WORD_LENGTH, in_order, counted)
    if used == _NONE:
        return None
    entries = counted.starts[-1]
    bag = Bag(counted.starts, counted.codes[:entries].copy(), counted.counts[:entries].copy())
    return bag, counted.names[:used].tobytes().decode().split(" ")[:-1]


@entry_point
def _count_tokens(
    texts: Spans, is_split: Mask, longest: int, in_order: bool, into: _Counted
) -> int:
    """Split texts into tokens, number the distinct ones, and count them for each text.

    A text is lower-case ASCII, or else `is_split` into tokens by spaces. Return the bytes used in
    `into.names`, or _NONE if the tokens collide too often.
    """
    entries = terms = used = 0
    for row in range(len(is_split)):
        into.starts[row] = entries
        at = texts.starts[row]
        text = texts.data[: at + texts.sizes[row]]
        while at < len(text):
            end = _end_of_token(text, at, is_split[row], longest)
            if end == at:
                at += 1
                continue
            token = text[at:end]
            at = end
            slot = _find_slot(into, token)
            if slot == _NONE:
                return _NONE
            if into.slots[slot] == _NONE:
                into.slots[slot] = terms
                used = _add_term(into, terms, token, used)
                terms += 1
            term = into.slots[slot]
            is_first = into.terms[term, _ENTRY] < into.starts[row]  # time in this text
            if is_first or in_order:
                into.terms[term, _ENTRY] = entries
                into.codes[entries] = term
                into.counts[entries] = 0
                entries += 1
            into.counts[into.terms[term, _ENTRY]] += 1
    into.starts[len(is_split)] = entries
    return used


@inlined
def _add_term(into: _Counted, term: int, token: Octets, used: int) -> int:
    """Append a new token and a space to `into.names`, and return the bytes now used there."""
    into.terms[term, _START] = used
    into.terms[term, _SIZE] = len(token)
    into.terms[term, _ENTRY] = _NONE
    for offset in range(len(token)):
        into.names[used + offset] = token[offset]
    into.names[used + len(token)] = _SPACE
    return used + len(token) + 1


@inlined
def _end_of_token(text: Octets, start: int, is_split: bool, longest: int) -> int:
    """Return where the token at `start` ends, or `start` itself if no token begins there.

    In a split text a token runs to the next space. Otherwise it is `$`, or up to `longest` letters,
    digits and underscores, as in `tokenize`.
    """
    end = start
    if is_split:
        while end < len(text) and text[end] != _SPACE:
            end += 1
        return end
    while end < min(len(text), start + longest) and _IN_WORD[text[end] & 0x7F]:
        end += 1
    return start + 1 if text[start] == _DOLLAR else end


@inlined
def _find_slot(into: _Counted, token: Octets) -> int:
    """Return the token's slot in the hash table, or the free one that it would take.

    The hash is 32-bit FNV-1a, with linear probing. Too many collisions give _NONE, so that no
    input can make the search slow.
    """
    hashed = 0
    for byte in token:
        hashed = ((hashed ^ int(byte)) * _FNV_PRIME) & 0xFFFF_FFFF
    hashed ^= hashed >> 15
    for probe in range(_MAX_PROBES):
        slot = (hashed + probe) & (len(into.slots) - 1)
        term = into.slots[slot]
        if term == _NONE:
            return slot
        if into.terms[term, _SIZE] == len(token):
            same = True
            for at in range(len(token)):
                same &= into.names[into.terms[term, _START] + at] == token[at]
            if same:
                return slot
    return _NONE
