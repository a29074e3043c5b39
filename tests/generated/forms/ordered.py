"""Ordered, approximate and nested aggregates. The row's id ends each order, so no tie is left to the engine."""

_SORT_KEYS = ("{n0}", "{x0}", "{d1}", "{f1}", "{word}", "{born}", "{seen}", "{size}", "{flag}", "{sparse}", "{token}")
_DIRECTIONS = ("", " desc", " nulls first", " desc nulls first")
# No two equal values of these are spelt apart.
_VALUES = ("n0", "n1", "x1", "d0", "word", "size", "flag", "born", "clock")
_KEYS = ("n0", "word", "size", "flag", "run", "sparse", "id // 3")

_PICKS = (
    "first({any} ORDER){filter}",
    "last({any} ORDER){filter}",
    "any_value({any} ORDER){filter}",
    "arg_min({word}, {n0} ORDER){filter}",
    "arg_max_null({any}, {id}){filter}",
    "sum({int} ORDER)",
)
_ESTIMATES = ("approx_count_distinct({any}){filter}", "approx_count_distinct({int})")
_TIMES = ("avg({clock}){filter}", "avg({seen}){filter}", "avg({span})::varchar")
_COLLECTIONS = (
    "list(VALUE ORDER){filter}",
    "string_agg({word}, '/' ORDER) filter (where {bool})",
    "list(distinct VALUE order by VALUE desc){filter}",
    "string_agg(distinct VALUE, ',' order by VALUE){filter}",
    "histogram(VALUE){filter}::varchar",
    "histogram({n1}, [20, -5, 0]){filter}::varchar",
    "min(VALUE, 3){filter}",
    "max(VALUE, 20)",
    "arg_max(VALUE, {id}, 2){filter}",
)
_PLAIN = ("count(*)", "sum({int}){filter}", "min({any})", "count(distinct {n0})")


def _call(query, forms):
    choose = query.shape.choice
    keys = [choose(_SORT_KEYS) + choose(_DIRECTIONS) for _ in range(query.shape.randint(0, 2))]
    order = "order by " + ", ".join([*keys, choose(("id", "id desc"))])
    return query.fill(choose(forms).replace("ORDER", order).replace("VALUE", choose(_VALUES)))


def _select(query, *families):
    calls = [_call(query, forms) for forms in (*families, _PLAIN)[: len(families) + query.shape.randint(0, 1)]]
    keys = ", ".join(query.shape.sample(_KEYS, query.shape.randint(0, 2)))
    columns = ", ".join(f"{call} as v{number}" for number, call in enumerate(calls))
    if not keys:
        return f"select {columns} from t{query.where()}"
    sets = query.shape.choice(("{}", "{}", "{}", "rollup ({})")).format(keys)
    return f"select grouping({keys}) as level, {keys}, {columns} from t{query.where()} group by {sets}"


def picks(query):
    return _select(query, _PICKS, _PICKS)


def estimates(query):
    return _select(query, _ESTIMATES, _TIMES)


def collections(query):
    return _select(query, _COLLECTIONS, query.shape.choice((_COLLECTIONS, _PICKS, _ESTIMATES)))


def top_collections(query):
    key, having = query.shape.choice(_KEYS), query.pick("", " having n > {#positive}")
    grouped = f"select {key} as k, count(*) as n, {_call(query, _COLLECTIONS)} as v from t{query.where()} group by k"
    return grouped + having + query.fill(" order by n desc, k limit {#limit}")


FORMS = (picks, estimates, collections, top_collections)
