"""When two cells name the same thing."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any

from .cells import plain

_NUMBER = re.compile(r'\+?(-?)(\d+)(?:\.(\d*))?')
_TIME = re.compile(r'(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.(\d+))?')
_BYTES = re.compile(r"b'(?:[ -&(-\[\]-~]|\\x[0-9a-f]{2})*'")


def written(value: Any) -> str:
    """The text of a cleaned value, so that 7 is ``'7'``."""
    if isinstance(value, tuple):
        raise ValueError(f"must hold single values (got {value!r:.60})")
    if isinstance(value, float) and abs(value) > 2**53:
        raise ValueError(
            f"has the float {value!r}, which has lost digits. Read it as text"
        )
    text = str(value)
    # So pandas saves the integers of a column with gaps.
    return text[:-2] if text.endswith('.0') and text[:-2].isdigit() else text


def canonical(text: str) -> str:
    """Drops what readers and writers add or lose, such as padding zeros."""
    if text[:2] == "b'" and _BYTES.fullmatch(text):
        text = plain(ast.literal_eval(text)) or text
    if text[0] not in '0123456789+-':
        return text.title() if text.lower() in ('true', 'false') else text
    if number := _NUMBER.fullmatch(text):
        sign, whole, fraction = number.groups('')
        text = f"{sign}{whole.lstrip('0') or 0}.{fraction}"
        return text.rstrip('0').removesuffix('.')
    if time := _TIME.fullmatch(text):
        text = '{} {}.{}'.format(*time.groups('')).rstrip('0')
        return text.removesuffix('.').removesuffix(' 00:00:00')
    return text


def key(value: Any, exact: bool | None) -> str:
    return written(value) if exact else canonical(written(value))


def would_merge(
    texts: Iterable[str], simplify: Callable[[str], str]
) -> bool | None:
    """Whether two texts become one, or :obj:`None` if none changes."""
    distinct = set(texts)
    simplified = set(map(simplify, distinct))
    return None if simplified == distinct else len(simplified) < len(distinct)


def needs_exact(values: list[Any], texts: list[str]) -> bool | None:
    """Whether values such as 007 and 7 are two things. They are if one column
    of text has both. Beside a typed value, a reader has been at work.
    """
    merges = would_merge(texts, canonical)
    return merges and all(isinstance(value, str) for value in values)
