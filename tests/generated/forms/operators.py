"""Set operations, ASOF and range joins, generated rows and top-n."""


def set_operation(query):
    columns = ", ".join(query.shape.sample(("n0", "word", "flag", "sparse", "phrase", "d0", "born"), 2))
    operator = query.pick("intersect", "except", "union", "intersect all", "except all")
    sides = [f"select {columns} from {table}{query.over(table).where()}" for table in query.shape.sample("ta", 2)]
    return f"select *, count(*) from ({f' {operator} '.join(sides)}) group by all order by all"


def asof_join(query):
    """It reads only what tied rows have in common."""
    key = query.pick("", "t.n0 = a.n0 and ", "t.word is not distinct from a.word and ", "t.phrase = a.phrase and ")
    column, name = query.pick("n1", "d0", "f0", "born", "seen", "x0"), query.pick("<", "<=", ">", ">=")
    join = (
        f"t asof {query.pick('', 'left')} join (from a{query.over('a').where()}) a on {key}t.{column} {name} a.{column}"
    )
    return f"select a.{column}, count(*), sum(t.id) from {join}{query.where()} group by 1 order by 1"


def range_join(query):
    key = query.pick("", "", "t.flag = a.flag and ")
    test = query.pick(
        "t.n1 between a.n1 and a.n1 + a.n0 % 5",
        "a.id > t.n0 and a.id <= t.n0 + {#positive}",
        "t.id >= a.id and t.id < a.n2",
    )
    kind = query.pick("inner", "left", "semi", "anti")
    total = "sum(t.id)" if kind in ("semi", "anti") else "sum(a.id)"
    return f"select count(*), {total} from t {kind} join a on {key}{test}"


def constant_rows(query):
    rows = query.pick("range(-3, 40, 2)", "(values (1), (null), (1), (7))", "unnest([0, 2, null])")
    kind = query.pick("inner", "left", "right")
    return f"select g, count(id) from {rows} s(g) {kind} join t on n0 = g{query.where()} group by 1 order by 1"


def top_rows(query):
    order = query.pick("{any}", "{any} desc", "{modest} desc nulls first", "{phrase}")
    top = f"select id, word, n1 from t{query.where()} order by {order}, id" + query.fill(" limit {#limit}")
    return query.shape.choice((top, top, f"select count(word), sum(n1) from ({top})"))


FORMS = (set_operation, asof_join, range_join, constant_rows, top_rows)
