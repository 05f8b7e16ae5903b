"""Cells that hold several values, as lists or as text."""

import ast
import contextlib
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .cells import Cells, Items, clean, is_list, plain

MARKS = '|', ';', ',', ' / '
_QUOTED = r"""b?'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BARE = r'[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|-?inf|\.\.\.|(?i:true|false)'
_VALUE = rf'{_QUOTED}|{_BARE}|None|null|nan|NaN'
#: NumPy 2 writes its scalars as calls.
_ITEM = rf'(?:{_VALUE})|np\.\w+\((?:{_VALUE})\)'
_ITEMS = rf' ?(?:(?:{_ITEM})(?:(?:, ?| )(?:{_ITEM}))*,? ?)?'
#: A list, array, set or tuple as Python, NumPy or JSON writes it. A number in
#: parentheses is a negative amount.
LITERAL = re.compile(
    rf'\[{_ITEMS}\]|\{{{_ITEMS}\}}|set\(\)|\((?=\)|.*(?:, |,\))){_ITEMS}\)'
)
_TOKEN = re.compile(rf'np\.\w+|({_VALUE})')
#: As PostgreSQL and Spark write one.
_BRACKETED = re.compile(r'\[([^][]*)\]|\{([^{}]*)\}')
#: Such as 'under 1,000'.
_AMOUNT_IN_WORDS = re.compile(r'(?=.*[^\d, ])(?:[^,]|(?<=\d),(?=\d{3}\b))*')


def is_literal(value: Any) -> bool:
    return isinstance(value, tuple) or (
        isinstance(value, str) and bool(LITERAL.fullmatch(value))
    )


def split(value: Any, separator: str | None, literals: bool) -> Sequence[Any]:
    """The values in a cleaned cell, which are yet to be cleaned."""
    if not isinstance(value, str):
        return value if isinstance(value, tuple) else [value]
    if literals and value[0] in '[({s' and LITERAL.fullmatch(value):
        return [_evaluate(token) for token in _TOKEN.findall(value) if token]
    if separator is None:
        return [value]
    if literals and _BRACKETED.fullmatch(value):
        return [part.strip(' "') for part in value[1:-1].split(separator)]
    return value.split(separator)


def read_items(
    cells: Cells,
    separator: str | None = None,
    literals: bool = False,
    verbatim: bool = False,
) -> Items:
    """Each row's values.

    Args:
        literals: Whether text such as ``['a', 'b']`` is a list.
        verbatim: Whether bytes and words such as ``null`` stay as they are.
    """
    if (key := (separator, literals, verbatim)) in cells.cache:
        return cells.cache[key]
    if is_list(cells.type):
        rows, flat = cells.flattened
        items = flat.distinct if verbatim else flat.filled
        items = replace(items, rows=rows[items.rows])
    else:
        items = cells.distinct if verbatim else cells.filled
        if separator or literals or cells.array is None:
            items = items.expand(lambda v: split(v, separator, literals))
            items = items.convert(clean if verbatim else _clean_item)
    return cells.cache.setdefault(key, items)


def refuse_joined(
    name: str, values: Iterable[Any], always: Iterable[str] = ()
) -> None:
    """Refuses distinct values that look like lists. An item of a list turns up
    in several places, and a part of a name such as "Lee, Ann" keeps to one.

    Args:
        always: Marks that need only be in most values.
    """
    texts = [value for value in values if isinstance(value, str)]
    for mark in MARKS:
        joined = [text for text in texts if mark in text]
        if mark == ',':
            joined = [t for t in joined if not _AMOUNT_IN_WORDS.fullmatch(t)]
        if len(joined) <= len(texts) / 10:  # As among titles.
            continue
        places: dict[str, Counter] = {}
        for text in texts:
            for i, part in enumerate(split(text, mark, True)):
                place = i if mark in text else -1
                places.setdefault(clean(part), Counter())[place] += 1
        recurring = [count for count in places.values() if count.total() > 1]
        total = sum(count.total() for count in recurring)
        strays = total - sum(max(count.values()) for count in recurring)
        common = mark in always and len(joined) > len(texts) / 2
        if common or strays > max(total / 10, 1):
            if joined[0].startswith('[{'):
                raise ValueError(
                    f"The column {name!r} holds lists of objects, such as "
                    f"{joined[0]!r:.60}. Make them lists of their ids or names"
                )
            raise ValueError(
                f"The column {name!r} looks like lists of tags or names, such "
                f"as {joined[0]!r:.60}. Pass separator={mark!r} to split all "
                f"columns, separator={{{name!r}: {mark!r}}} to split this one, "
                f"or kinds={{{name!r}: 'category'}} to keep its cells whole"
            )


def _clean_item(item: Any) -> Any:
    return plain(clean(item))


def _evaluate(token: str) -> Any:
    if token[0] in '\'"' and '\\' not in token:
        return token[1:-1]
    if token == '...':
        raise ValueError(
            "has a list that NumPy cut short with '...'. Save it as a Python "
            "list, or in Parquet"
        )
    if token[-1] in '\'"':
        with warnings.catch_warnings(), contextlib.suppress(SyntaxError):
            warnings.simplefilter('ignore')  # Of unknown escapes.
            text = ast.literal_eval(token.replace('\\/', '/'))
            if isinstance(text, bytes):
                return text
            # JSON writes a character beyond U+FFFF as two.
            pairs = text.encode('utf-16', 'surrogatepass')
            return pairs.decode('utf-16', 'replace')
        return token[1:-1]
    if token.lstrip('+-').isdigit():
        return int(token) if token[0] != '0' or token == '0' else token
    words = {'true': True, 'false': False, 'none': None, 'null': None}
    return words[token.lower()] if token.lower() in words else float(token)
