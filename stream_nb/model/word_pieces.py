"""Word pairs and runs of letters: the extra texts that the model makes of a text's words.

Batches, the learning log and the join hold only words. The kernel gets each kind of piece as a text
feature of its own, and explanations give the pieces' terms back to the words that they came from.
"""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream_nb.model.scores import WordTerms
from stream_nb.records.batch import Bag, Batch, Codes, Floats, Indices, take_entries
from stream_nb.records.columns import factorize
from stream_nb.records.tokens import MAX_WORD_LENGTH

MAX_PIECED_WORDS = 500  # only a text's first words give pieces, so that a long one stays cheap


class _Pieces(NamedTuple):
    """Words, pairs or runs in the order in which they occur, each with the word that made it."""

    sources: Indices  # ascending entries of the text's own bag
    codes: Codes  # into `names`
    counts: Floats
    names: list[str]


class _Link(NamedTuple):
    """How the entries of one of the kernel's bags are shared out among a text's own entries."""

    text: int  # in `Schema.text`
    words: Indices  # entries of the text's own bag
    entries: Indices  # entries of the kernel's bag
    shares: Floats  # which add up to 1 for each of those


class ExpandedBatch:
    """A batch as the kernel needs it, in `Schema.expanded`, with the way back for explanations."""

    def __init__(self, given: Batch) -> None:
        self._given = given
        self._links: dict[int, _Link] = {}  # by the kernel's text
        self.batch = given
        schema = given.schema
        if not schema.has_pieces:
            return
        first_text = len(schema.categorical)
        bags = dict(enumerate(given.bags))
        terms = dict(enumerate(given.terms))

        def count(place: int, text: int, pieces: _Pieces) -> _Link:
            bags[place], link = _counted(text, given.bags[text], pieces)
            terms[first_text + place] = pieces.names
            self._links[place] = link
            return link

        for text, (feature, bag) in enumerate(zip(schema.text, given.bags, strict=True)):
            words = list(given.terms[first_text + text])
            if feature.word_pairs:
                count(text, text, _Pieces(np.arange(len(bag.codes)), bag.codes, bag.counts, words))
                link = count(len(bags), text, _word_pairs(bag, words))
                self._links[len(bags) - 1] = _shared_with_next_word(link)
            if feature.letters:
                count(len(bags), text, _letter_runs(bag, words, feature.letters))
        self.batch = replace(
            given, schema=schema.expanded, bags=tuple(bags.values()), terms=tuple(terms.values())
        )

    def feature_terms(self, terms: Floats) -> Floats:
        """Add the pieces' terms to their texts', in an array of (rows, terms, classes)."""
        schema = self._given.schema
        texts = len(schema.text)
        first_text = 1 + len(schema.features) - texts
        added = range(texts, len(self.batch.bags))
        for place in added:
            terms[:, first_text + self._links[place].text] += terms[:, first_text + place]
        return np.delete(terms, [first_text + place for place in added], 1) if added else terms

    def word_terms(self, terms: Floats) -> tuple[WordTerms, ...]:
        """Return each word's share of its text's term, from the kernel's (entries, classes).

        A word also gets half of each pair that it is in, and its part of each run of letters.
        """
        bags = self._given.bags
        totals = [np.zeros((len(bag.codes), terms.shape[1])) for bag in bags]
        end = 0
        for place, bag in enumerate(self.batch.bags):
            own = terms[end : end + len(bag.codes)]
            end += len(own)
            link = self._links.get(place)
            if link:
                np.add.at(totals[link.text], link.words, own[link.entries] * link.shares[:, None])
            else:
                totals[place] = own
        return tuple(map(_by_distinct_word, bags, totals))


def count_pieces(batch: Batch) -> Indices:
    """Return, for each row, at least as many as the word pairs and runs that its texts make."""
    found = np.zeros(len(batch), np.int64)
    vocabularies = batch.terms[len(batch.schema.categorical) :]
    for feature, bag, words in zip(batch.schema.text, batch.bags, vocabularies, strict=True):
        if feature.word_pairs or feature.letters:
            lengths = np.fromiter(map(len, words), np.int64, len(words))
            most = feature.word_pairs + lengths * bool(feature.letters)
            found += np.diff(np.append(0, most[bag.codes].cumsum())[bag.starts])
    return found


def _rows_of(bag: Bag) -> Indices:
    """Return the row of each of a bag's entries."""
    return np.repeat(np.arange(len(bag.starts) - 1), np.diff(bag.starts))


def _places_in_rows(bag: Bag) -> Indices:
    """Return how many entries come before each one in its row."""
    return np.asarray(np.arange(len(bag.codes)) - bag.starts[_rows_of(bag)])


def _word_pairs(bag: Bag, words: list[str]) -> _Pieces:
    """Return each two neighbouring words of a bag in reading order, made by the first of them."""
    places = _places_in_rows(bag)
    firsts = np.flatnonzero((places > 0) & (places < MAX_PIECED_WORDS)) - 1
    pairs = zip(bag.codes[firsts].tolist(), bag.codes[firsts + 1].tolist(), strict=True)
    codes, names = factorize([f"{words[first]} {words[second]}" for first, second in pairs])
    return _Pieces(firsts, codes, np.ones(len(firsts)), names)


def _letter_runs(bag: Bag, words: list[str], length: int) -> _Pieces:
    """Return each word's runs of `length` letters, as often as the word counts."""
    entries = np.flatnonzero(_places_in_rows(bag) < MAX_PIECED_WORDS)
    used, word_codes = np.unique(bag.codes[entries], return_inverse=True)
    runs = [letter_runs(words[code], length) for code in used.tolist()]
    codes, names = factorize(list(chain.from_iterable(runs)))
    starts, taken = take_entries(np.cumsum([0, *map(len, runs)]), word_codes)
    sources = np.repeat(entries, np.diff(starts))
    return _Pieces(sources, codes[taken], bag.counts[sources], names)


def letter_runs(word: str, length: int) -> list[str]:
    """Return a word's runs of so many letters. A space marks each end, and a short word is one run.

    >>> letter_runs("card", 4), letter_runs("a", 4)
    ([' car', 'card', 'ard '], [' a '])
    """
    marked = f" {word[:MAX_WORD_LENGTH]} "
    return [marked[at : at + length] for at in range(max(len(marked) - length, 0) + 1)]


def _first_occurrences(rows: Indices, codes: Codes) -> Indices:
    """Return, for each item, the index of the first item that has the same row and code."""
    _, firsts, groups = np.unique((rows << 32) | codes, return_index=True, return_inverse=True)
    return firsts[groups]


def _counted(text: int, bag: Bag, pieces: _Pieces) -> tuple[Bag, _Link]:
    """Count the pieces of each of a bag's rows, and return them with their link to the bag.

    They stay in order of occurrence, so that a row's sums do not depend on the rest of its batch.
    """
    rows = _rows_of(bag)[pieces.sources]
    firsts = _first_occurrences(rows, pieces.codes)
    is_first = firsts == np.arange(len(firsts))
    entries = (is_first.cumsum() - 1)[firsts]
    counts = np.bincount(entries, pieces.counts).astype(np.float64)
    starts = rows[is_first].searchsorted(np.arange(len(bag.starts)))
    link = _Link(text, pieces.sources, entries, pieces.counts / counts[entries])
    return Bag(starts, pieces.codes[is_first], counts), link


def _shared_with_next_word(link: _Link) -> _Link:
    """Return a link of word pairs in which each pair's two words have equal shares."""
    words = np.stack([link.words, link.words + 1], axis=1).ravel()
    return _Link(link.text, words, link.entries.repeat(2), link.shares.repeat(2) / 2)


def _by_distinct_word(bag: Bag, terms: Floats) -> WordTerms:
    """Move the terms of a word that is repeated in a row to its first entry."""
    firsts = _first_occurrences(_rows_of(bag), bag.codes)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    np.add.at(terms, firsts[repeats], terms[repeats])
    terms[repeats] = 0
    return WordTerms(bag.starts, terms)
