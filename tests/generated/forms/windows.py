"""Window functions. Wherever ties would leave the answer to the engine, `id` breaks them."""

_PARTITIONS = (
    *("", "", "partition by {n0}", "partition by {flag}", "partition by {run}", "partition by {any}"),
    *("partition by {word}, {size}", "partition by {phrase}", "partition by {sparse}, {x0}", "partition by {bool}"),
)
_ORDERS = ("{n1}", "{n0}", "{x0}", "{d0}", "{f1}", "{word}", "{born}", "{seen}", "{run}", "{int}", "{n0} desc, {f0}")
_DIRECTIONS = ("", "", " desc", " nulls first", " desc nulls first")
# A sort key, and offsets from it.
_DISTANCES = (
    ("{n1}::integer", ("0", "2", "30", "500")),
    ("{id}", ("1", "20", "700")),
    ("{f0}::double", ("0.25", "3", "100")),
    ("{d0}", ("0.05", "12.5")),
    ("{born}", ("1", "30")),
    ("{born}", ("interval 2 day", "interval 1 month")),
    ("{seen}::timestamp", ("interval 1 hour", "interval 40 day")),
)
_STEPS = ("0", "1", "2", "7", "17", "150", "1500", "{#positive}")

_OF_PEERS = ("rank()", "dense_rank()", "percent_rank()", "cume_dist()")
_OF_POSITIONS = (
    "row_number()",
    "ntile({#positive})",
    "ntile({n0} + 1)",
    "lag({any}{nulls})",
    "lead({any}, {#positive}{nulls})",
    "lag({int}, {n1} % 4, {#small}{nulls})",
    "lead({word}, 2, {phrase}{nulls})",
)
_OF_FRAMES = ("first_value({any}{nulls})", "last_value({any}{nulls})", "nth_value({any}, {n0} % 5{nulls})")
# The offsets turn the comparison's relative tolerance into an absolute one, for moments that cancel to nearly zero.
_AGGREGATES = (
    *("count(*)", "count({any})", "sum({int})", "sum({x0})", "sum({d1})", "sum({f0})", "sum({f1})", "count_if({bool})"),
    *("avg({modest})", "min({number})", "max({number})", "min({word})", "max({seen})", "bool_and({bool})"),
    *("1000 + var_pop({modest})", "1000 + stddev({n1} + 1e6)", "1e4 + covar_samp({modest}, {modest})"),
    *("1e4 + corr({modest}, {n0})", "1000 + var_samp({f1})"),
)
_OF_PARTITIONS = ("count(distinct {any})", "sum(distinct {int})", "bit_xor({n1})", "max({any})", "arg_max({n1}, {id})")


def _fill(query, *forms):
    nulls = query.shape.choice(("", " ignore nulls"))
    return query.fill(query.shape.choice(forms).replace("{nulls}", nulls))


def _aggregate(query):
    return _fill(query, *_AGGREGATES) + query.fill("{filter}")


def _frame(query, unit, offsets):
    first, second = (query.pick(*offsets) for _ in range(2))
    bounds = (
        ("unbounded preceding", "current row"),
        ("unbounded preceding", f"{first} {query.pick('preceding', 'following')}"),
        (f"{first} preceding", query.pick("current row", f"{second} preceding", f"{second} following")),
        (f"{first} preceding", f"{second} following"),
        (query.pick("current row", f"{first} following"), query.pick(f"{second} following", "unbounded following")),
        ("unbounded preceding", "unbounded following"),
    )
    return "{} between {} and {}".format(unit, *query.shape.choice(bounds))


def _order(query):
    return f"order by {query.pick(*_ORDERS)}{query.pick(*_DIRECTIONS)}"


def _call(query, partition, order):
    key, distances = query.shape.choice(_DISTANCES)
    by_distance = f"order by {query.fill(key)}{query.pick(*_DIRECTIONS)} {_frame(query, 'range', distances)}"
    by_rows = f"{order}, id {_frame(query, 'rows', (*_STEPS, '{id} % 40'))}"
    function, window = query.shape.choice(
        (
            (_fill(query, *_OF_PEERS), order),
            (_fill(query, *_OF_POSITIONS), f"{order}, id{query.pick('', ' desc')}"),
            (_fill(query, *_OF_FRAMES), by_rows),
            (_aggregate(query), by_rows),
            (_aggregate(query), order),
            (_aggregate(query), by_distance),
            (_aggregate(query), f"{order} {_frame(query, 'groups', _STEPS)}"),
            (query.shape.choice((_aggregate(query), _fill(query, *_OF_PARTITIONS))), ""),
        )
    )
    return f"{function} over ({partition} {window})"


def _calls(query):
    """They mostly share their keys."""
    windows = [(query.pick(*_PARTITIONS), _order(query)) for _ in range(2)]
    calls = (_call(query, *windows[query.shape.random() < 0.2]) for _ in range(query.shape.randint(1, 3)))
    return ", ".join(f"{call} as w{n}" for n, call in enumerate(calls))


def window_calls(query):
    return f"select id, {_calls(query)} from t{query.where()} order by id"


def window_under_aggregate(query):
    call = query.pick("rank()", "count({any})", "sum({int})", "max({x0})")
    window = f"{call} over ({query.pick(*_PARTITIONS)} {_order(query)})"
    source = query.pick("t", "t", "t join (select n0 as k from a) on n0 = k")
    return (
        f"select w, count(*), sum(id) from (select id, {window} w from {source}{query.where()}) group by 1 order by 1"
    )


def window_over_groups(query):
    rank = f"rank() over ({query.pick('', 'partition by k0')} order by sum(v){query.pick(*_DIRECTIONS)})"
    total = f"sum(sum(v)) over (partition by k0 {query.pick('', 'order by k1', 'order by k1 rows 2 preceding')})"
    rows = query.fill("select {any} k0, {n0} k1, {decimal} v from t") + query.where()
    return f"select k0, k1, {rank} r, {total} from ({rows}) group by 1, 2 qualify r % 3 > 0 order by 1, 2"


def sessions(query):
    window = f"({query.pick(*_PARTITIONS[:5])} {_order(query)}, id)"
    starts = query.fill(f"select *, coalesce(n2 - lag(n2) over {window} > {{#small}}, true)::int as new from t")
    between = query.pick("", " where n2 <> 1")
    numbered = f"select id, sum(new) over {window} as session from ({starts}{query.where()}) t{between}"
    return f"select session, count(*), min(id) from ({numbered}) group by 1 order by 1"


FORMS = (window_calls, window_under_aggregate, window_calls, sessions, window_calls, window_over_groups)
