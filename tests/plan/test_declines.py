"""What cannot be planned is declined with a reason, and a detail that names the construct."""

import pytest

from massively_duck.codegen.aggregates.support import unsupported_aggregate
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.functions import FunctionCatalog
from massively_duck.plan.query import plan_query
from tests.plan.oracle import Database

DECLINES = [
    ("SELECT a FROM t USING SAMPLE 1", "no_aggregate", "no aggregate"),
    ("SELECT a FROM t WHERE a = (SELECT a FROM t)", "no_aggregate", "no aggregate"),
    ("WITH w AS (INSERT INTO t (a) VALUES (1) RETURNING a) SELECT count(*) FROM w", "writes", "INSERT"),
    ("WITH w AS (DELETE FROM t RETURNING a) FROM w", "writes", "DELETE"),
    ("SELECT count(*) FROM missing", "no_plan", "missing"),
    ("SELECT count(*) FROM t USING SAMPLE 1", "unsupported_operator", "SAMPLE"),
    ("SELECT count(*) FROM t POSITIONAL JOIN t u", "unsupported_operator", "POSITIONAL"),
    ("SELECT count(*) FROM (FROM t LIMIT 5)", "unsupported_operator", "LIMIT"),
    ("SELECT count(*) FROM range(5)", "unsupported_operator", "table function"),
    ("SELECT sum(rowid) FROM t", "unsupported_expression", "rowid"),
    ("SELECT count(*) FROM t WHERE (a, a, a) NOT IN (SELECT a, 1, 2 FROM t)", "unsupported_expression", "NOT IN"),
    ("SELECT sum(a * random()) FROM t", "unsupported_function", "random"),
    ("SELECT sum(mine(a)) FROM t", "unsupported_function", "mine"),
    ("SELECT sum(sign(s)) FROM t", "unsupported_function", "sign"),
    ("SELECT count(*) FROM t WHERE s COLLATE de < 'x'", "unsupported_function", "collate_de"),
    ("SELECT median(s COLLATE NOCASE) FROM t", "unsupported_collation", "(?i)nocase"),
    ("SELECT first(a) FROM t", "unsupported_aggregate", "first"),
    ("SELECT first(s) FROM t GROUP BY lower(s)", "unsupported_aggregate", "first"),
    ("SELECT kurtosis(a) FROM t", "unsupported_aggregate", "kurtosis"),
    ("SELECT list(a) FROM t", "unsupported_aggregate", "ORDER BY"),
    ("SELECT count(l) FROM t", "unsupported_type", "Column l"),
    ("SELECT sum(CASE WHEN a > 5 THEN 'x'::INT END) FROM t", "constant_raises", "Conversion"),
    ("SELECT sum(a" + " + a" * 200 + ") FROM t", "too_large", "nested"),
    ("SELECT sum(a" + " + a" * 900 + ") FROM t", "too_large", "nested"),
]


@pytest.fixture(scope="module")
def database():
    database = Database("CREATE TABLE t (a INTEGER, s VARCHAR, l INTEGER[]); INSERT INTO t VALUES (1, 'a', [])")
    database.con.create_function("mine", lambda a: a, ["INTEGER"], "INTEGER")
    database.con.create_function("sign", lambda s: 1, ["VARCHAR"], "INTEGER")
    database.functions = FunctionCatalog({"sign": frozenset()})
    return database


@pytest.mark.parametrize(("sql", "reason", "construct"), DECLINES, ids=[case[0][:60] for case in DECLINES])
def test_decline(database, sql, reason, construct):
    with pytest.raises(NotAccelerated, match=construct) as declined:
        plan_query(database.bind(sql), ["x"], database, unsupported_aggregate, database.functions)
    assert declined.value.reason == reason


def test_too_many_constants_are_declined_unparsed(database):
    text = '"LOGICAL_DISTINCT"' + '"VALUE_CONSTANT"' * 100_000
    with pytest.raises(NotAccelerated, match="100,000"):
        plan_query(text, ["x"], database, unsupported_aggregate, database.functions)


def test_text_that_looks_like_a_plan_stays_text(database):
    database.check("""SELECT count(*), '"type":"LOGICAL_INSERT" NAN', 'nan'::DOUBLE + 1 FROM t""")


def test_chains_of_projections_and_ctes_do_not_blow_up(database):
    doubled = ", ".join(f"c{n + 1} AS (SELECT a | a AS a FROM c{n})" for n in range(30))
    assert database.plan(f"WITH c0 AS (FROM t), {doubled} SELECT count(*) FROM c30 WHERE a > 0").fragments
    joined = ", ".join(f"c{n + 1} AS (SELECT a FROM c{n} JOIN c{n} x USING (a))" for n in range(30))
    assert database.specialised(f"WITH c0 AS (FROM t), {joined} SELECT count(a) FROM c30 WHERE a IS NOT NULL").output
