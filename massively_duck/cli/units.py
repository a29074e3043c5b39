"""Numbers as the commands print them. None prints as nothing."""

TIMES = "\N{MULTIPLICATION SIGN}"


def format_number(value: float | None) -> str:
    if value is None:
        return ""
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f}"


def format_ratio(value: float | None) -> str:
    return "" if value is None else format_number(value) + TIMES


def format_duration(ms: float) -> str:
    return f"{format_number(ms / 1000)} s" if ms >= 1000 else f"{format_number(ms)} ms"


def format_bytes(count: int | None) -> str:
    if count is None:
        return ""
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{format_number(count / size)} {unit}"
    return f"{count} B"
