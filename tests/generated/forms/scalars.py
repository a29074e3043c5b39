"""Strings, times and transcendental functions."""

_SIZE = "(abs({float}::double) + {id} / 7)"
_ROUNDED = (
    f"floor(log10({_SIZE}))",
    f"pow(2, ceil(log2({_SIZE})))",
    f"floor(ln({_SIZE}) / ln(2))",
    f"round(exp(-{_SIZE} / 1000), 2)",
    f"ln({_SIZE} + 1)::int",
    "round(ln({f1}::double), 1)",
    "sin({f0}::double * {id}) {cmp} 0.3",
    "pow({f0}::double, 2) {cmp} {#number}",
    "floor(degrees(atan2({f0}::double + 0.1, {n1} + 0.3)) / 7)",
    "floor({float} / {#positive}) * {#positive}",
    "round({f0} + {#float}, 1)",
    "ceil({f0} * {#positive}) / 10",
)
_TIMES = (
    *(f"date_diff('{unit}', {{born}}, {{seen}}::timestamp::date)" for unit in ("week", "month", "quarter", "decade")),
    *(f"date_diff('{unit}', {{seen}}::timestamp, {{born}})" for unit in ("millisecond", "hour", "year")),
    "time_bucket(interval 3 month, {seen}::timestamp)",
    "hour({seen}::timestamp at time zone 'UTC' at time zone 'America/Sao_Paulo')",
    "({born}::timestamp at time zone 'Asia/Tehran') {cmp} {seen}::timestamp::timestamptz",
    "{seen}::timestamp > now() - {#interval}",
    "({seen}::timestamp + interval 1 month)::date",
)
_STRINGS = (
    "lower({phrase})",
    "upper({phrase} || {word})",
    "trim({phrase}, {#word})",
    "rtrim({text})",
    "split_part({phrase}, '-', {#rank})",
    "split_part({text}, {#word}, -1)",
    "replace({phrase}, {word}, {#word})",
    "concat({word}, {sparse}, {#word})",
    "{word} || '/' || {n0}",
    "concat_ws('-', {word}, {size}, {flag})",
    "{phrase} ilike {#pattern}",
    "upper({phrase}) like {#pattern}",
    "lower({phrase}) = {#word}",
)


def _keyed(query, forms, source="t"):
    key, value = query.pick(*forms), query.pick(*forms)
    return f"select {key} as k, max({value}), count(*) from {source}{query.where()} group by 1 order by 1"


def rounded_math(query):
    return _keyed(query, _ROUNDED)


def times(query):
    return _keyed(query, _TIMES)


def strings(query):
    return _keyed(query, _STRINGS)


def strings_across_a_join(query):
    return _keyed(query.over("t", "a"), _STRINGS, f"t left join a on {query.join_key('a')}")


FORMS = (rounded_math, times, strings, strings_across_a_join)
