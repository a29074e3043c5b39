"""A verdict on columns that are not loaded is the one that lowering gives once they are."""

import threading
import time
from collections import Counter
from contextlib import nullcontext
from random import Random

import pytest

from massively_duck.devices.choose import open_device
from massively_duck.engine.executor import Executor
from massively_duck.engine.feasibility import FeasibilityChecker, Verdict
from massively_duck.engine.program import QueryProgram
from massively_duck.physical.support import unsupported
from massively_duck.physical.variants import FragmentPlans
from massively_duck.plan.decline import NotAccelerated
from massively_duck.storage.predicted_layouts import SAMPLE_ROWS
from massively_duck.storage.residency import Residency
from tests.generated import queries
from tests.generated.series import Series
from tests.generated.tables import Layout, create_tables
from tests.plan.oracle import Database
from tests.storage.table_source import TableSource

ROWS = 20_000
LATE = f"i = {SAMPLE_ROWS + 100}"
KINDS = {
    "number": (
        "1 + i % 100",
        "1 + hash(i) % 1000000000",
        "1 + i % 100 * 100000000",
        f"if({LATE}, 1000000000, 1 + i % 9)",
        f"if({LATE}, 77, 1 + i % 100 * 100000000)",
        "1 + i / 7",
        "(1 + i % 100 * 0.25)::decimal(9, 2)",
        "null::int",
    ),
    "text": ("'w' || i % 50", "'u' || hash(i)", "'w' || i // 5", "if(i % 3 = 0, null, 'u' || hash(i) % 3000)"),
    "time": (
        "date '2024-01-01' + (i % 300)::int",
        f"date '2024-01-01' + if({LATE}, 90000000, i % 9)::int",
        "timestamp '2024-01-01' + to_hours(i % 500)",
        "timestamp '2024-01-01' + to_microseconds(i * 1234567)",
        f"timestamp '2024-01-01' + to_hours(i % 500) + to_microseconds(({LATE})::int)",
    ),
}
EXPRESSIONS = {
    "number": ("log10({})", "{} + 1", "{}::varchar", "gamma({} % 5 + 1)", "sqrt({}) > 3", "ln({} + id % 2) > 1"),
    "text": ("lower({})", "{} ilike '%1'", "length({})", "sha256(left({}, 2))", "{} like 'w%'", "upper({}) || id % 2"),
    "time": ("year({})", "{}::varchar", "strftime({}, '%S')", "date_diff('month', {0}, {0} + interval (id) day)"),
}
FORMS = (
    "select {0}, count(*) from t group by 1",
    "select median({0}) from t",
    "select {1}, count(*) from (select id % 5 as id, max({2}) as {2} from t group by 1) group by 1",
    "select count(distinct {0}) from (select id, {2} from t union all select id, {2} from t where id < 5)",
)


class Rig(Database):
    """Plans, predicts and lowers over a plain DuckDB connection."""

    def __init__(self, setup=""):
        super().__init__(setup)
        self.device = open_device("cpu", 2**30)
        self.residency, self.executor = Residency(self.device), Executor(self.device)
        self.checker = FeasibilityChecker(self.device, self.residency, self.executor.value_tables)
        self.sources = {}

    def evaluate(self, select_list, domain=None):
        with self.con.cursor() as cursor:
            return cursor.sql(f"SELECT {select_list}" + ("" if domain is None else " FROM domain")).to_arrow_table()

    def check_interrupt(self):
        pass

    def statement(self, sql):
        statement = QueryProgram(self.plan(sql, unsupported).fragments).feasibility
        for name in statement.columns.keys() - self.sources.keys():
            self.sources[name] = TableSource(self.con, name.table)
        return statement

    def verdict(self, statement, **options):
        return self.checker.check(statement, self.sources, (), self, **options)

    def verdict_later(self, statement):
        return self.checker.check_later(statement, self.sources, (), self)

    def settle(self):
        while self.checker.is_busy:
            time.sleep(0.001)

    def reason_once_loaded(self, statement):
        residency = Residency(self.device)
        tables = {name: self.sources[name].load(residency, names) for name, names in statement.columns.items()}
        try:
            for fragment in statement.fragments:
                self.executor.plan(FragmentPlans(fragment.root), tables, (), self)
        except NotAccelerated as decline:
            return decline.reason
        return None

    def compared(self, sql):
        """Both sides' reason, or None if both serve the query."""
        try:
            statement = self.statement(sql)
        except NotAccelerated:
            return "no plan"
        verdict = self.verdict(statement)
        assert verdict.decline or verdict.steps or statement.dependence is None, sql
        assert not self.residency.rows()
        reason = verdict.decline and verdict.decline.reason
        assert reason == self.reason_once_loaded(statement), sql
        return reason


def rig_with(**columns):
    items = "".join(f", {value} as {name}" for name, value in columns.items())
    return Rig(f"create table t as select i as id{items} from range({ROWS}) r(i)")


def test_verdicts_agree_with_lowering_over_functions_and_columns():
    rig = rig_with(**{f"{kind}{n}": value for kind, values in KINDS.items() for n, value in enumerate(values)})
    draw, reasons = Random(15), Counter()
    for kind, values in KINDS.items():
        for column in (f"{kind}{n}" for n in range(len(values))):
            for expression in (each.format(column) for each in EXPRESSIONS[kind]):
                reasons[rig.compared(draw.choice(FORMS).format(expression, expression, column))] += 1
            reasons[rig.compared(f"select median({column}) from t")] += 1
    assert {"unsupported_function", "inexact_function", None} <= reasons.keys()
    assert reasons["no plan"] < reasons.total() / 3


def test_verdicts_agree_with_lowering_over_generated_queries():
    draw, reasons = Random(15), Counter()
    for _ in range(30):
        template, rig = queries.write_template(draw.choice(queries.FORMS), draw), Rig()
        for sql in create_tables(Layout.drawn(draw), draw, ROWS, template):
            rig.con.execute(sql)
        reasons[rig.compared(Series(template, draw).ordinary.sql)] += 1
    assert reasons[None] > reasons.total() / 2


def test_a_fragment_that_is_too_large_is_declined():
    names = [f"c{n}" for n in range(520)]
    rig = rig_with(**dict.fromkeys(names, "i % 7"))
    assert rig.compared(f"select count(*) from t where {' or '.join(f'{name} = 1' for name in names)}") == "too_large"


def test_a_plain_query_asks_duckdb_nothing():
    rig = rig_with(day=KINDS["time"][0], url=KINDS["text"][1], price=KINDS["number"][6])
    statement = rig.statement(
        "select url, sum(price * (1 - price)), avg(price / 2) from t"
        " where day between '2024-02-01' and '2024-03-01' and url like '%1%' and id in (1, 2, 3) group by 1"
    )
    assert rig.verdict(statement) == rig.verdict_later(statement) == Verdict()
    assert not any(source.queries for source in rig.sources.values())


def test_a_column_is_measured_once_for_each_version_and_only_if_it_decides():
    rig = rig_with(n="1 + i % 100")
    first, second = (rig.statement(f"select {f}(n), sum(id) from t group by 1") for f in ("ln", "log10"))
    (source,) = rig.sources.values()
    assert rig.verdict(first).steps
    asked = list(source.queries)
    assert [query for query in asked if '"n"' in query]
    assert not [query for query in asked if '"id"' in query]
    assert rig.verdict(second).steps
    assert source.queries == asked

    source.append("values (0, 1000000000)")
    assert rig.verdict(first).decline.reason == "inexact_function"
    asked = list(source.queries)
    source.append("values (0, 1)")
    assert rig.verdict(first).decline.reason == "inexact_function"
    assert source.queries == asked
    source.rewrite("delete from t where n > 100")
    assert rig.verdict(first).steps


def test_resident_columns_are_not_asked_about():
    rig = rig_with(url=KINDS["text"][1])
    statement = rig.statement("select sha256(url), count(*) from t group by 1")
    (source,) = rig.sources.values()
    source.load(rig.residency)
    assert rig.verdict(statement).decline.reason == "unsupported_function"
    assert not source.queries


def test_a_check_in_the_background_makes_nobody_wait_and_gives_way_to_a_write():
    rig = rig_with(url=KINDS["text"][1])
    statement = rig.statement("select sha256(url), count(*) from t group by 1")
    (source,) = rig.sources.values()
    opened, interrupted = threading.Event(), threading.Event()

    class Endless:
        interrupt = staticmethod(interrupted.set)

        def __iter__(self):
            opened.set()
            assert interrupted.wait(60)
            yield None

    source.query = lambda columns, select: nullcontext(Endless())
    assert rig.verdict_later(statement) is None
    assert opened.wait(60)
    rig.residency.stop_loads(background_only=True)
    assert interrupted.is_set()
    rig.settle()

    del source.query
    assert rig.verdict_later(statement) is None
    rig.settle()
    assert rig.verdict_later(statement).decline.reason == "unsupported_function"


@pytest.mark.parametrize("with_steps", [False, True])
def test_a_source_that_cannot_be_asked_raises_no_objection(with_steps):
    rig = rig_with(url=KINDS["text"][1])
    statement = rig.statement("select sha256(url), count(*) from t group by 1")
    rig.con.execute("drop table t")
    assert rig.verdict(statement, with_steps=with_steps) == Verdict()
