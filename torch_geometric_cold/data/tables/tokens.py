"""Columns whose values are hashed: categories, text, lists and relations.

A token gets the same matrix column in any table, and the model's encoder learns
from warm rows which of them count.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import mean, median
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import NAMELESS, Cells, Items, is_list, plain
from .column import Column, Hints, mostly
from .keys import canonical, key, needs_exact, would_merge, written
from .lists import MARKS, is_literal, read_items, refuse_joined
from .words import fold, ngrams, words

#: Text of up to this many words also counts as a whole.
SHORT = 4
#: Names and titles also give character n-grams, which are eight times as many
#: tokens. More words than these, in the median cell or in all, have less need.
NGRAM_CELL_WORDS, NGRAM_COLUMN_WORDS = 8, 10**6
#: Fewer cells say little of their column, and get n-grams in case a model that
#: is asked about them reads those.
FEW_CELLS = 30
#: No digit can match in two ways, which would take quadratic time.
_CODE = re.compile(r'0*(0|[^\D0]\d*)(\.0)?')


@dataclass(frozen=True)
class TokenColumn(Column):
    """A kind that gives each row a set of tokens."""

    #: Whether bytes and words such as `null` are read as format 2 read them.
    verbatim: bool = field(default=False, kw_only=True)

    def tokens(self, cells: Cells) -> Sequence[Items]:
        raise NotImplementedError

    def seed(self) -> int:
        return crc32(self.name.encode())

    def parse(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Returns each token's row and hash."""
        parts, seed, hashes = self.tokens(cells), self.seed(), []
        for items in parts:
            found = [crc32(text.encode(), seed) for text in items.values]
            hashes.append(np.array(found, int)[items.codes])
        return np.concatenate([p.rows for p in parts]), np.concatenate(hashes)


@dataclass(frozen=True)
class Category(TokenColumn):
    """One value a cell, without its case or leading zeros."""

    kind = 'category'
    #: Whether 3.1 and 3.10 are two values.
    exact: bool | None = None

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        return True

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Category':
        return cls(cells.name, _are_exact(read_items(cells)))

    def meaning(self) -> dict[str, Any]:
        return {'kind': self.kind, 'rule to keep zeros': self.exact}

    def tokens(self, cells: Cells) -> Sequence[Items]:
        items = read_items(cells, verbatim=self.verbatim)
        return [items.convert(lambda v: '=' + fold(_code(v, self.exact)))]


@dataclass(frozen=True)
class Text(TokenColumn):
    """The set of a cell's words."""

    kind = 'text'
    #: Whether a graph also holds its :class:`Ngrams`, for a fit to choose.
    ngrams: bool | None = False

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        texts = list(map(str, sample))
        length = np.mean([len(words(text)) for text in texts])
        varied = len(set(texts)) > len(texts) / 2
        joined = mostly(len(text) < 200 for text in texts) and any(
            '|' in text for text in texts
        )
        return bool(length > SHORT or length > 1.5 and varied or joined)

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Text':
        sizes = [len(words(str(text))) for text in cells.sample()]
        if not sizes:
            return cls(cells.name, None)
        # By the median, so that no single row, cold or not, can decide it.
        is_short = median(sizes) <= NGRAM_CELL_WORDS
        is_short &= mean(sizes) * len(cells.filled.rows) <= NGRAM_COLUMN_WORDS
        return cls(cells.name, len(sizes) < FEW_CELLS or is_short)

    def tokens(self, cells: Cells) -> Sequence[Items]:
        items = read_items(cells, verbatim=self.verbatim)
        return _words_and_wholes(items.convert(str))


@dataclass(frozen=True)
class Ngrams(TokenColumn):
    """The character n-grams of a column of text."""

    def tokens(self, cells: Cells) -> Sequence[Items]:
        texts = read_items(cells).convert(str)
        return [texts.join(_pieces(texts).expand(ngrams))]


@dataclass(frozen=True)
class ListSyntax(TokenColumn):
    """How a cell holds several values."""

    separator: str | None = None
    #: Whether every cell was a list, so that joined text would be a mistake.
    only_lists: bool = False

    def conflicts(self, later: Column) -> list[str]:
        found, mark = (
            super().conflicts(later),
            getattr(later, 'separator', None),
        )
        if not found and self.separator not in (None, mark):
            return [
                f"its separator is {mark!r} and the model's {self.separator!r}"
            ]
        return found

    def items(self, cells: Cells, literals: bool = True) -> Items:
        if self.only_lists and not is_list(cells.type):
            cells.distinct.map(_refuse_joined_cell)
        return read_items(cells, self.separator, literals, self.verbatim)


@dataclass(frozen=True)
class List(ListSyntax):
    """Each item of a list, and its words."""

    kind = 'list'
    exact: bool | None = None
    #: Whether C and C++ are two items.
    keeps_symbols: bool | None = None

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        texts = [value for value in sample if isinstance(value, str)]
        if hints.separator and any(hints.separator in text for text in texts):
            return True
        typed = any(isinstance(value, tuple) for value in sample)
        return typed or not mostly(not is_literal(value) for value in sample)

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'List':
        self = cls(cells.name, hints.separator, _only_lists(cells, hints))
        items = self.items(cells)
        exact = _are_exact(items)
        texts = (fold(_code(value, exact)) for value in items.values)
        symbols = would_merge(texts, _without_symbols)
        return replace(self, exact=exact, keeps_symbols=symbols)

    def meaning(self) -> dict[str, Any]:
        rules = {
            'rule to keep zeros': self.exact,
            'rule to keep symbols': self.keeps_symbols,
        }
        return {'kind': self.kind, **rules}

    def tokens(self, cells: Cells) -> Sequence[Items]:
        items = self.items(cells).convert(lambda v: _code(v, self.exact))
        if not self.keeps_symbols:
            return _words_and_wholes(items)
        marked = {
            text
            for text in items.values
            if _without_symbols(fold(text)) != fold(text)
        }
        rest = items.convert(lambda text: None if text in marked else text)
        whole = items.convert(lambda t: '=' + fold(t) if t in marked else None)
        return [whole, *_words_and_wholes(rest)]


@dataclass(frozen=True)
class Entities(ListSyntax):
    """A relation's column, whose values each name something."""

    kind = 'entities'
    #: Whether 007 and 7 are two entities.
    exact: bool | None = None
    #: Whether text such as ['a', 'b'] is a list.
    literals: bool = True

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Entities':
        if hints.kind == 'category' and not hints.separator:
            self = cls(cells.name, literals=False)
        else:
            self = cls(cells.name, hints.separator, _only_lists(cells, hints))
        items = self.entities(cells)
        if not (hints.kind or hints.separator or self.only_lists):
            refuse_joined(cells.name, items.values, always=('|', ';'))
        return replace(
            self, exact=needs_exact(items.values, items.map(written))
        )

    def meaning(self) -> dict[str, Any]:
        return {'rule to keep zeros': self.exact}

    def seed(self) -> int:
        return 0  # The columns of one relation hold the same entities.

    def entities(self, cells: Cells) -> Items:
        items = self.items(cells, self.literals)
        return items.convert(
            lambda v: None if plain(v, NAMELESS) is None else v
        )

    def tokens(self, cells: Cells) -> Sequence[Items]:
        return [self.entities(cells).convert(lambda v: key(v, self.exact))]


def _code(value: Any, exact: bool | None) -> str:
    text = str(value) if exact else canonical(str(value))
    return code[1] if (code := _CODE.fullmatch(text)) else text


def _are_exact(items: Items) -> bool | None:
    texts = [_code(value, True) for value in items.values]
    # Case never counts, so the spellings of true and false are no evidence.
    texts = [text for text in texts if text.lower() not in ('true', 'false')]
    return needs_exact(items.values, texts)


def _without_symbols(text: str) -> str:
    return found[0] if len(found := words(text)) == 1 else text


def _only_lists(cells: Cells, hints: Hints) -> bool:
    if hints.separator or is_list(cells.type):
        return not hints.separator
    values = cells.filled.values
    return bool(values) and all(map(is_literal, values))


def _refuse_joined_cell(value: Any) -> None:
    if isinstance(value, str) and not is_literal(value):
        if value[0] in '[{' or any(mark in value for mark in MARKS):
            raise ValueError(
                f"has {value!r:.60}, but the model was fitted on lists. Pass a "
                f"list, or text such as ['a', 'b']"
            )


def _pieces(texts: Items) -> Items:
    """Most pieces between spaces recur, and so are split further only once."""
    array = pa.array(texts.values, pa.large_string())
    pieces = Cells(texts.column, pc.ascii_split_whitespace(array))
    return read_items(pieces, verbatim=True)


def _words_and_wholes(texts: Items) -> Sequence[Items]:
    found = _pieces(texts).expand(words)
    counts = np.bincount(found.rows, minlength=len(texts.values))
    short = np.flatnonzero((counts != 1) & (counts <= SHORT))
    wholes = ['=' + fold(texts.values[i]) for i in short.tolist()]
    whole = Items(texts.column, short, np.arange(len(short)), wholes)
    return [texts.join(found), texts.join(whole)]
