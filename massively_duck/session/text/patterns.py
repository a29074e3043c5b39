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


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiles at first use, to keep the import quick."""
    return re.compile(pattern, re.DOTALL | re.ASCII | re.IGNORECASE)


def unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
