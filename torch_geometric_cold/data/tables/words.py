"""Splits text into words, in any script."""

import re
import unicodedata

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED = re.compile(
    '([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)'
)
#: Beyond this a piece is no word, and its n-grams would swamp the row's.
MAX_NGRAM_CHARACTERS = 40


class _Separators(dict):
    """Maps all but letters, marks and digits to a space. The regular
    expression for words would cut Indic scripts at every vowel sign.
    """

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in 'LMN' else 32
        return self[code]


_SEPARATORS = _Separators()


def fold(text: str) -> str:
    return unicodedata.normalize('NFKC', text).casefold()


def words(text: str) -> list[str]:
    """Splits text in any script. Unspaced ones give characters and pairs."""
    text = fold(text).translate(_SEPARATORS)
    if text.isascii():
        return text.split()
    parts = UNSPACED.split(text)
    found = ' '.join(parts[::2]).split()
    for run in parts[1::2]:
        found += [*run, *map(str.__add__, run, run[1:])]
    return found


def ngrams(piece: str) -> list[str]:
    """The runs of three and four characters, punctuation and both ends
    included, of text that has no space. A mark keeps them apart from words.
    """
    text = f' {fold(piece)[:MAX_NGRAM_CHARACTERS]} '
    return [
        '#' + text[start : start + size]
        for size in (3, 4)
        for start in range(len(text) - size + 1)
    ]
