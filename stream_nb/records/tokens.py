"""Text in any script to tokens. Stored vocabularies depend on these rules."""

import re
import unicodedata

import regex

MAX_WORD_LENGTH = 64

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--{_UNSPACED}]{{1,{MAX_WORD_LENGTH}}}"
# A run of an unspaced script; or else a word, a currency sign or another symbol.
_TOKEN = regex.compile(rf"(?V1)({_UNSPACED}+)|({_WORD}|[\p{{Sc}}\p{{So}}])")
# Soft hyphens, zero-width spaces and joiners, and marks of direction, which no reader sees.
_INVISIBLE = regex.compile(r"(?V1)[\p{Cf}&&\p{Default_Ignorable_Code_Point}]")
_ASCII_TOKEN = re.compile(rf"[a-z0-9_]{{1,{MAX_WORD_LENGTH}}}|\$")


def tokenize(text: str) -> list[str]:
    """Split text into case-folded words, currency signs and emoji.

    Scripts that are written without spaces give each character and each adjacent pair. Invisible
    characters do not split a word.

    >>> tokenize("Win £5: 免费领")
    ['win', '£', '5', '免', '费', '领', '免费', '费领']
    """
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    tokens: list[str] = []
    visible = _INVISIBLE.sub("", text)
    for run, word in _TOKEN.findall(unicodedata.normalize("NFKC", visible).casefold()):
        if word:
            tokens.append(word)
        else:
            tokens += run
            tokens += map(str.__add__, run, run[1:])
    return tokens
