"""Derived columns and unnested lists."""

_KEYS = (
    "{t}.device.os",
    "{t}.device is null",
    "len({t}.numbers)",
    "{t}.labels[1]",
    "list_contains({t}.numbers, {{#rank}})",
    "{t}.props ->> 'kind'",
    "coalesce(array_to_string({t}.labels, '+'), 'none')",
    "concat({t}.device.os, '/', {t}.word)",
    "regexp_extract({t}.phrase, '-(\\d)', 1)",
    "{t}.labels",
    "{t}.device",
    "{t}.props -> 'kind'",
    "upper(left({t}.phrase, 3))",
    "regexp_matches({t}.phrase, '^a.*[0-4]$')",
)
_NUMBERS = (
    "{t}.device.version",
    "{t}.numbers[-1]",
    "list_sum({t}.numbers)",
    "({t}.props ->> 'depth')::int",
    "({t}.props -> 'depth')::int",
    "len(list_filter({t}.numbers, lambda n: n * 2 > {t}.n0))",
    "length(replace({t}.phrase, '1', '{{{{}}}}'))",
    "(hash({t}.f0, {t}.sparse) % 100)::int",
    "case when {t}.id % 2 = 0 then {t}.device.version + {{#number}} end",
    # These fail for some rows, or for all.
    "case when {t}.id < {{#row}} then ({t}.device.version * 12)::tinyint end",
    "case when {t}.id = {{#row}} then ({t}.props ->> 'kind')::int end",
)
_LISTS = ("t.numbers", "t.labels", "string_split(t.phrase, '-')", "[t.n1, t.n2]", "t.numbers[2:]")


def _over(query, forms, tables):
    return query.fill(query.shape.choice(forms).format(t=query.shape.choice(tables)))


def _grouped(query, source, *tables):
    key, value, tested = (_over(query, forms, tables) for forms in (_KEYS, _NUMBERS, _NUMBERS))
    counted = f"{query.shape.choice(tables)}.{query.pick('numbers', 'device', 'props')}"
    where = query.shape.choice(("", f" where ({tested}) {query.fill('{cmp} {#number}')}", query.where()))
    return f"select {key} as k, sum({value}), count({counted}), count(*) from {source}{where} group by 1 order by 1"


def derived_columns(query):
    return _grouped(query, "t", "t")


def derived_across_joins(query):
    """The rows with which an outer join pads a side have values of their own."""
    kind = query.pick("inner", "left", "right", "full")
    return _grouped(query, f"t {kind} join a on {query.join_key('a')}", "t", "a")


def derived_through_subqueries(query):
    sources = (
        "(from t where id % 3 > 0 union all from t where id < 9) t",
        "(with c as materialized (from t) from c where id in (select device.version from c)) t",
        "(select * replace (numbers[2:] as numbers) from t) t",
    )
    return _grouped(query, query.shape.choice(sources), "t")


def unnested(query):
    listed, value = query.shape.choice(_LISTS), _over(query, _NUMBERS, "t")
    sources = (
        f"(select *, unnest({listed}) as element from t{query.where()}) t",
        f"(select *, unnest({listed}) as element, unnest(labels) from t) t",
        f"(select t.*, unnest({listed}) as element from t left join a on t.n0 = a.n0) t",
        f"t, unnest({listed}) u(element){query.where()}",
        f"t left join unnest({listed}) u(element) on true",
    )
    return f"select element, sum({value}), count(*) from {query.shape.choice(sources)} group by 1 order by 1"


FORMS = (derived_columns, derived_across_joins, derived_through_subqueries, unnested)
