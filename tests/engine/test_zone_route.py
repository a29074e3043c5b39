"""Zone maps give DuckDB's answers, and read only what they must."""

import itertools
import math
import random
import re

import duckdb
import pytest

from massively_duck.devices.choose import open_device
from massively_duck.engine.zone_route import ZoneProgram
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall, Call, Const, Ref
from massively_duck.plan.operators import Aggregate, Filter, Project, Scan, TopK
from massively_duck.plan.render_expression import expression_sql
from massively_duck.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, HUGEINT, TIMESTAMP, VARCHAR, SqlType
from massively_duck.storage.column import ZONE_ROWS
from massively_duck.storage.encoding.copy_streams import CopyStream
from massively_duck.storage.pruning import zone_verdict
from massively_duck.storage.residency import Residency
from tests.storage.table_source import TableSource

ROWS = 3 * ZONE_ROWS + 1234
DAY = 86_400 * 10**6
MILLS = SqlType("DECIMAL", 18, 3)

COLUMNS = {
    "key": "i // 4 * 3",
    "noise": "(hash(i) % 200)::int - 100",
    "gappy": "case when i not between 60000 and 140000 and i % 11 <> 0 then (i // 50)::smallint end",
    "price": "((i // 100 + hash(i) % 50) / 4)::decimal(12, 2)",
    "day": "date '2020-01-01' + (i // 1000)::int",
    "stamp": "timestamp '1969-11-01' + to_minutes(i)",
    "flag": "case when i % 1000 <> 0 then i > 100000 end",
    "real": (
        "case i when 7 then '-0.0' when 70000 then 'nan' when 140000 then 'inf' when 9 then null else i / 8 end::double"
    ),
    "single": "((i - 99000) / 16)::float",
    "huge": "case when i % 97 <> 0 then (i - 70000)::hugeint * 100000000000000000000 end",
    "unsigned": "(18446744073709551615 - i)::ubigint",
    "word": "case when i <> 150000 then 'w' || lpad((i // 3000)::varchar, 3, '0') end",
    "mood": "['sad', 'ok', 'happy'][i // 80000 + 1]::enum('sad', 'ok', 'happy')",
    "prose": "case when i > 5 then 'row ' || i end",
    "nothing": "null::integer",
}

# A subject is a column, perhaps cast. Each comes with a way to draw constants around its values.
SUBJECTS = [
    ("key", None, lambda r: r.randint(-5, 150_000)),
    ("key", MILLS, lambda r: r.randint(0, 150_000_000)),
    ("key", DOUBLE, lambda r: r.choice([math.nan, r.randint(0, 300_000) / 2])),
    ("noise", None, lambda r: r.randint(-110, 110)),
    ("gappy", BIGINT, lambda r: r.randint(-10, 4_500)),
    ("price", None, lambda r: r.randint(0, 2_100) * 25),
    ("price", MILLS, lambda r: r.randint(0, 4_200) * 125),
    ("price", DOUBLE, lambda r: r.randint(0, 4_200) / 8),
    ("day", None, lambda r: r.randint(18_250, 18_470)),
    ("day", TIMESTAMP, lambda r: r.randint(36_500, 36_940) * DAY // 2),
    ("stamp", DATE, lambda r: r.randint(-65, 80)),
    ("flag", None, lambda r: r.randint(0, 1)),
    ("real", None, lambda r: r.choice([0.0, -0.0, math.nan, math.inf, -math.inf, r.randint(0, 25_000) * 1.0])),
    ("single", DOUBLE, lambda r: r.uniform(-7_000, 7_000)),
    ("huge", None, lambda r: r.randint(-80_000, 140_000) * 10**20 + r.randint(0, 1)),
    ("unsigned", None, lambda r: 2**64 - r.randint(1, 210_000)),
    ("word", None, lambda r: f"w{r.randint(0, 70):03}" + r.choice(["", "", "x"])),
    ("mood", None, lambda r: r.randint(0, 2)),
    ("mood", VARCHAR, lambda r: r.choice(["happy", "ok", "other", "sad"])),
    ("nothing", None, lambda r: 1),
]
RELATIONS = ["=", "<>", "<", "<=", ">", ">=", "is_distinct", "is_not_distinct"]


def surviving_zones(table, predicates, names):
    """None if that is all of them."""
    some = zone_verdict(table.layout, predicates, names).some
    return None if some.all() else some.nonzero()[0]


class Table:
    def __init__(self, query, device="none"):
        self.connection = duckdb.connect()
        self.connection.execute(f"create table t as {query}")
        self.source = TableSource(self.connection, "t")
        self.residency = Residency(open_device(device, None))
        self.ids = itertools.count()
        self.refs = {name: Ref(next(self.ids), kind) for name, kind in self.source.columns.items()}
        self.names = {ref: name for name, ref in self.refs.items()}
        self.quoted = {ref: f'"{name}"' for ref, name in self.names.items()}

    @property
    def resident(self):
        return {self.source.name: self.source.load(self.residency)}

    def call(self, function, name=None, **options):
        args = () if name is None else (self.refs[name],)
        kind = {"count": BIGINT, "avg": DOUBLE}.get(function) or args[0].type
        if function == "sum":
            kind = DOUBLE if kind.is_float else SqlType("DECIMAL", 38, kind.scale) if kind.scale else HUGEINT
        return AggregateCall(function, args, kind, **options)

    def compare(self, relation, name, value):
        return Call(relation, (self.refs[name], Const(value, self.refs[name].type)), BOOLEAN)

    def plan(self, calls, predicates=()):
        node = Scan(self.source.name, tuple(self.names.items()))
        node = Filter(node, tuple(predicates)) if predicates else node
        return Aggregate(node, (), tuple((Ref(next(self.ids), call.type), call) for call in calls))

    def where(self, predicates):
        return " and ".join(f"({expression_sql(predicate, self.quoted)})" for predicate in predicates) or "true"

    def check(self, calls, predicates=()):
        items = [
            f"{call.name}({', '.join(expression_sql(arg, self.quoted) for arg in call.args)}) "
            f"filter ({self.where([call.filter] if call.filter else [])})"
            for call in calls
        ]
        sql = f"select {', '.join(items)} from t where {self.where(predicates)}"
        program = ZoneProgram(self.plan(calls, predicates))
        outcome = program.run(self.resident, (), CopyStream(self.residency.device))
        assert program.rows_to_read(self.resident, ()) == outcome.rows_scanned
        expected = self.connection.sql(sql).to_arrow_table()
        for ours, theirs, item in zip(outcome.table.columns, expected.columns, items, strict=True):
            value = theirs[0].as_py()
            close = pytest.approx(value, rel=1e-12, nan_ok=True) if isinstance(value, float) else value
            assert ours[0].as_py() == close, f"{item} in {sql}"
        return outcome


@pytest.fixture(scope="module", params=["none", "cpu"])
def table(request):
    items = ", ".join(f'{value} as "{name}"' for name, value in COLUMNS.items())
    made = Table(f"select {items} from range({ROWS}) r(i)", request.param)
    if request.param == "cpu":
        # As on a GPU, where zones are downloaded.
        made.residency.device.view = lambda buffer: None
    yield made
    made.residency.close()


def every_call(table):
    calls = [table.call("count")]
    for name, ref in table.refs.items():
        numeric = ref.type.is_exact_number or ref.type.is_float
        functions = (
            ["count"] + ["min", "max"] * (name != "prose") + ["sum", "avg"] * numeric + ["sum"] * (name == "flag")
        )
        calls += [table.call(function, name) for function in functions]
    return calls


def predicate(table, rng, depth=0):
    form = rng.choice(["compare"] * 5 + ["in", "null"] + ["and", "and", "or", "not"] * (depth < 2))
    if form in ("and", "or", "not"):
        return Call(form, tuple(predicate(table, rng, depth + 1) for _ in range(1 + (form != "not"))), BOOLEAN)
    if form == "null":
        return Call(rng.choice(["is_null", "is_not_null"]), (rng.choice(list(table.names)),), BOOLEAN)
    name, target, draw = rng.choice(SUBJECTS)
    subject = table.refs[name] if target is None else Call("cast", (table.refs[name],), target)
    constants = [Const(None if rng.random() < 0.05 else draw(rng), subject.type) for _ in range(4)]
    if form == "in":
        return Call("in", (subject, *constants), BOOLEAN)
    return Call(rng.choice(RELATIONS), tuple(rng.sample([subject, constants[0]], 2)), BOOLEAN)


def test_whole_table_reads_no_rows(table):
    assert table.check(every_call(table)).rows_scanned == 0


@pytest.mark.parametrize("seed", range(3))
def test_generated_filters(table, seed):
    rng, calls = random.Random(f"{seed} {table.residency.device.name}"), every_call(table)
    for _ in range(40):
        predicates = [predicate(table, rng) for _ in range(rng.randint(1, 2))]
        filtered = table.call("count", filter=predicate(table, rng))
        table.check([calls[0], filtered, *rng.sample(calls, 5)], predicates)

        kept = surviving_zones(table.resident[table.source.name], predicates, table.names)
        needed = f"select distinct rowid // {ZONE_ROWS} from t where {table.where(predicates)}"
        assert kept is None or {zone for (zone,) in table.connection.sql(needed).fetchall()} <= set(kept.tolist())


@pytest.mark.parametrize(
    ("low", "high", "zones_read", "surviving"),
    [
        (10_000, 120_000, 2, [0, 1, 2]),
        (49_152, 98_301, 0, [1]),
        (49_153, 49_154, 1, [1]),
        (-5, 10**9, 0, None),
        (10**8, 10**9, 0, []),
        (60_000, 50_000, 0, []),
    ],
)
def test_a_range_reads_only_its_ends(table, low, high, zones_read, surviving):
    between = [table.compare(">=", "key", low), table.compare("<=", "key", high)]
    assert table.check(every_call(table), between).rows_scanned == zones_read * ZONE_ROWS
    kept = surviving_zones(table.resident[table.source.name], between, table.names)
    assert surviving == (kept if kept is None else kept.tolist())


def test_pruning_passes_over_what_it_cannot_judge(table):
    resident = table.resident[table.source.name]
    unknown = Call("=", (table.refs["noise"], table.refs["nothing"]), BOOLEAN)
    early, text = table.compare("<", "key", 5), table.compare("=", "prose", "row 9")
    kept = surviving_zones(resident, [unknown, text, early], table.names)
    assert kept.tolist() == [0]
    assert surviving_zones(resident, [Call("or", (unknown, early), BOOLEAN)], table.names) is None
    assert (
        surviving_zones(resident, [Call("not", (Call("and", (text, early), BOOLEAN),), BOOLEAN)], table.names) is None
    )


@pytest.mark.parametrize(("threshold", "rows"), [(ROWS - 1, 1), (ROWS, 0)])
def test_having_top_k_and_projections(table, threshold, rows):
    node = table.plan([table.call("count"), table.call("max", "word")])
    count, word = node.output
    node = Filter(node, (Call(">", (count, Const(threshold, BIGINT)), BOOLEAN),))
    root = TopK(Project(node, ((word, word),)), (), 1)
    result = ZoneProgram(root).run(table.resident, (), CopyStream(table.residency.device)).table
    assert result.to_pydict() == {"c0": ["w065"] * rows}


def test_obstacles_are_named(table):
    key, total = table.refs["key"], table.plan([table.call("sum", "key")])
    doubled = Call("*", (key, Const(2, BIGINT)), BIGINT)
    assert ZoneProgram(total).rows_to_read(table.resident, ()) == 0
    for root, cause in [
        (Aggregate(total.input, ((key, key),), total.aggregates), "grouping keys"),
        (table.plan([table.call("count", "key", distinct=True)]), "count(DISTINCT)"),
        (table.plan([table.call("median", "key")]), "median"),
        (table.plan([AggregateCall("sum", (doubled,), HUGEINT)]), "the function *"),
        (table.plan([table.call("count")], [Call("<", (key, key), BOOLEAN)]), "two columns"),
    ]:
        with pytest.raises(NotAccelerated, match=re.escape(cause)):
            ZoneProgram(root)
    for root in (
        table.plan([table.call("min", "prose")]),
        table.plan([table.call("count")], [table.compare("<", "prose", "s")]),
    ):
        with pytest.raises(NotAccelerated, match="too many for a dictionary"):
            ZoneProgram(root).rows_to_read(table.resident, ())


def test_what_duckdb_might_refuse_is_left_to_it():
    table = Table(
        "from (values (170141183460469231731687303715884105727, date '300000-01-01', 40000), "
        "(1, date '2000-01-01', 1), (-9, null, null)) v(big, day, n)"
    )
    with pytest.raises(NotAccelerated, match="check_failed"):
        table.check([table.call("sum", "big")])
    for name, target in ("day", TIMESTAMP), ("n", SqlType("SMALLINT")):
        test = Call("<", (Call("cast", (table.refs[name],), target), Const(-1, target)), BOOLEAN)
        with pytest.raises(NotAccelerated, match="cast that may fail"):
            table.check([table.call("count")], [test])
        assert surviving_zones(table.resident[table.source.name], [test], table.names) is None


def test_a_program_follows_its_table_from_empty():
    table = Table("select 1 n, 'a' word where false")
    calls = [table.call("count"), table.call("sum", "n"), table.call("min", "word")]
    program = ZoneProgram(table.plan(calls, [table.compare(">", "n", 0)]))
    for added, expected in [
        ("select 1, 'a' where false", (0, None, None)),
        ("values (5, 'm'), (-1, 'b')", (1, 5, "m")),
        ("values (7, 'c'), (null, 'a')", (2, 12, "c")),
    ]:
        table.source.append(added)
        (row,) = program.run(table.resident, (), CopyStream(table.residency.device)).table.to_pylist()
        assert tuple(row.values()) == expected
