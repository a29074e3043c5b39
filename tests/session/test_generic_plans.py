"""What a plan with parameters looks like, and how its remainder takes their values."""

import pytest

from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.operators import Filter
from massively_duck.plan.render_expression import value_sql
from massively_duck.plan.traverse import nodes, plan_with_values
from massively_duck.session.results.sorting import in_order
from tests.plan.oracle import _wire_sql
from tests.session.cache_oracle import Cached


@pytest.fixture(scope="module")
def db():
    return Cached("""
        create table t as select i::int i, (i % 7)::int k, date '2020-01-01' + i::int dt from range(100) r(i);
        create table u as select i::int k from range(7) r(i)
    """)


def generic(db, template, *values):
    return [db.same(template.format(value)) for value in values][-1]


def test_a_comparison_is_carried_across_a_join(db):
    plan = generic(db, "select count(*) from t, u where t.k = u.k and {} > t.k", 3, 4).binding.plan
    assert plan.describe().count("Filter k < $1") == 2


def test_a_date_is_compared_as_a_date(db):
    planned = generic(db, "select count(*) from t where dt < date '2020-01-01' + interval {} hour", 24, 25)
    assert "Filter dt < $2" in planned.binding.plan.describe()
    assert planned.values[1] == 18_264


@pytest.mark.parametrize(
    ("condition", "values", "rows"),
    [
        ("i < {}", (10, 20), 20),
        ("i in ({})", ("1", "1, 2, 3"), 3),
        ("dt >= date '2020-01-01' + interval {} day", (5, 70), 30),
    ],
)
def test_estimates_follow_the_values(db, condition, values, rows):
    [fragment] = generic(db, f"select count(*) from t where {condition}", *values).binding.plan.fragments
    [filtered] = (node for node in nodes(fragment.root) if isinstance(node, Filter))
    assert Estimator(db).rows(filtered) == pytest.approx(rows)


def test_an_ordering_takes_its_counts(db):
    planned = generic(db, "select i, count(*) from t group by i order by i desc limit {0} offset 1{0}", 2, 3)
    ordering, _ = planned.binding.plan.after_ordering()
    rows = db.con.sql("select i, 1 from t").to_arrow_table()
    assert in_order(rows, ordering, planned.values).column(0).to_pylist() == [86, 85, 84]


def test_a_prepared_remainder_takes_new_values(db):
    template = """
        select k, sum(i) * {0}.5 as v, k in ({0}, 6) as listed, min(dt) + interval {0} day as later
        from t group by k order by k limit {0}0 offset {0}
    """
    plan = generic(db, template, 1, 2).binding.plan
    sql, used = plan.render_prepared([f"({_wire_sql(plan_with_values(plan.fragments[0].root, (99,) * 9))})"])
    db.con.execute(f"prepare rest as {sql}")
    for n in (3, 4):
        values = db.planned(template.format(n)).values
        arguments = ", ".join(value_sql(parameter, values[parameter.index]) for parameter in used)
        assert db.con.execute(f"execute rest({arguments})").fetchall() == db.con.sql(template.format(n)).fetchall()
