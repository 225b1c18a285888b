"""Labels that count as classes of their own, and were probably not meant to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping

from stream_nb.errors import quote

_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"}
# These are often real classes, so they are doubted only where they are rare beside two others.
_PERHAPS_MISSING = {"none", "nil", "unknown", "missing", "-"}
_RARE_SHARE = 0.05
_MAX_CLASHES = 5


def doubtful_labels(counts: Mapping[str, int]) -> Iterator[str]:
    """Yield warnings of labels that look like a missing value, or like two spellings of one.

    They hold no count, so that a sample gives the same text as the whole file.
    """
    spellings = defaultdict(list)
    for name in sorted(name for name, count in counts.items() if count):
        spellings[_bare(name)].append(name)
    rare = _RARE_SHARE * sum(counts.values()) if len(spellings) > 2 else 0
    for bare, names in spellings.items():
        if bare in _MISSING or (bare in _PERHAPS_MISSING and sum(counts[n] for n in names) < rare):
            yield from (
                f"the label {quote(name)} counts as a class. If it stands for a missing label,"
                " make it empty or null"
                for name in names
            )
    for names in [names for names in spellings.values() if len(names) > 1][:_MAX_CLASHES]:
        only_case = len({name.casefold() for name in names}) == 1
        how = "case" if only_case else "how they are written"
        yield f"the labels {quote(names)} differ only in {how}, and count as different classes"


def _bare(name: str) -> str:
    """Strip a label of case and stray punctuation. Signs stay, since `A+` is not `A-`.

    >>> [_bare(name) for name in ("Not_Fraud.", "'ok'", "1.0", ">50K.", "C++", ".")]
    ['not fraud', 'ok', '1', '>50k', 'c++', '.']
    """
    bare = unicodedata.normalize("NFKC", name).casefold().lstrip(" \t'\"").rstrip(" \t'\".,;:!")
    bare = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", bare)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", bare) or name
