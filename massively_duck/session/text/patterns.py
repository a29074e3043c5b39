"""Pieces of the regular expressions that read SQL, and the length of the texts whose readings are cached."""

import re
from functools import cache

GAP = r"(?:\s++|--[^\r\n]*+|/\*(?:(?!/\*|\*/).)*+\*/)*+"  # Spaces and comments, but no nested comment.
NAME = r'(?:"(?:[^"]|"")++"|(?:\w|[^\0-\x7f])++)'  # One part of a qualified name.
STRING = r"'[^']*+(?:''[^']*+)*+'"
UNSIGNED = r"(?:\d++(?:\.\d*+)?+|\.\d++)(?:e[-+]?\d++)?+"
NUMBER = rf"-?{UNSIGNED}"

# Longer texts, such as bulk inserts, are not worth keeping.
MOST_CACHED_CHARACTERS = 20_000

# It starts with a digit, which lets the search skip all else.
_DIGITS_OUTSIDE_NAMES = re.compile(r"\d(?<![\w$]\d)\d*+\b", re.ASCII)


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiles at first use, to keep the import quick."""
    return re.compile(pattern, re.DOTALL | re.ASCII | re.IGNORECASE)


def with_zeros(sql: str) -> str:
    """The text with 0 for each number, so that statements with the same words and names are read only once."""
    return _DIGITS_OUTSIDE_NAMES.sub("0", sql) if '"' not in sql and sql.isascii() else sql


def unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
