"""Which statements skip the bind, and that they still get DuckDB's answer."""

import datetime
import decimal
import time

import pytest

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import TopPerGroup
from massively_duck.plan.traverse import contains
from massively_duck.session.cache import constants
from massively_duck.session.cache.protocols import WrongPlan
from tests.session.cache_oracle import Cached

SETUP = """
create type mood as enum ('m0', 'm1', 'm2', 'm3', 'm4');
create table t as select i::int i, (i % 7)::int k, (i % 20)::tinyint tiny, (i / 8)::decimal(9, 2) d, i / 4 f,
    date '2020-01-01' + i::int dt, timestamp '2020-01-01' + to_hours(i) ts, 's' || i % 9 s, ('m' || i % 5)::mood e,
    now() - to_hours(i * 24 + 12) tz
from range(100) r(i);
create table u as select i::int k, (i * 3)::int w from range(7) r(i);
create view big as select * from t where i > 11;
create view recent as select * from t where tz > now() - interval 9 day;
create macro doubled(x) as sum(x * 12);
create macro spread(x) as sum(x) - max(x);
create macro by_dozen(x) as x % 12;
create macro both_ways(v, n) as sum(v + n) + round(1.23456789012345678, n);
"""


@pytest.fixture(scope="module")
def shared():
    return Cached(SETUP)


@pytest.fixture
def db(shared):
    shared.forget()
    shared.scope = 0
    return shared


def where(condition):
    return f"select k, count(*) n from t where {condition} group by k"


LIFTED = [
    *map(
        where,
        [
            "i > {n}",
            "{n} < i and tiny <> {n}",
            "i between {n} and 9{m}",
            "i - 50 > -{n}",
            "d between 0.{n} - 0.01 and {m}.06 + 0.01",
            "d * (1 - 0.{n}) > 3",
            "f < {n}e-1",
            "f < {n}",
            "dt < date '2020-02-{n}'",
            "dt >= '2020-01-{n}'::date and dt < cast('2020-03-{n}' as date)",
            "dt < date '2020-01-{n}' + interval '{m}' month",
            "dt <= date '2020-03-01' - interval {n} day",
            "dt > timestamp '2020-01-{n} 00:00:01'",
            "dt = timestamp '2020-01-{n} 00:00:00'",
            "dt < date '2020-01-01' + {n}",
            "ts < dt - interval '{n} hours'",
            "ts >= '2020-01-02 {n}:00:00'",
            "tz > '20{n}-01-02 00:00:00+02'",
            "s = 's{m}'",
            "s collate nocase = 'S{m}'",
            "s <> 'it''s é {m}' and i > {n}",
            "e = 'm{m}' or e > 'm{n}'",
            "e = 'm{k}'::mood",
            "s like '%{m}'",
            "s not ilike '%' || 'S{m}' || '%'",
            "i in ({n}, 3{m}, 99)",
            "s not in ('s{m}', 's0')",
            "dt in (date '2020-01-{n}', date '2020-01-02')",
            "dt in ('2020-01-{n}')",
            "d in (1.25, {m}, 2.5)",
            "i in [{n}, 4]",
            "i = any([{n}, 4])",
            "d = any([{m}, 4])",
            "('s{m}' is null or s = 's{m}')",
            "('s{m}' = 'all' or s = 's{m}')",
            "s = coalesce('s{m}', s)",
            "i > (select avg(w) * 0.{n} from u where w > {m})",
            "exists (from u where u.k = t.k and w > {m})",
            "i > {n} -- or i = 5 and 'x\n /* 7 ' */",
        ],
    ),
    "select sum(case when i > {n} then {m} else 0 end) as c from t",
    "select i // {n} as bucket, count(*) from t group by i // {n}",
    "select floor(f / {n}) * {n} as bucket, count(*) from t group by 1",
    "select k, sum(i * {m}) as v from t group by k having sum(i * {m}) > 3{n}0",
    "select count(*) filter (where i > {n}) as c, sum(i) / {n} as r from t",
    "select i, count(*) from t group by i order by i desc limit {n} offset {m}",
    "select count(*) from (select i from t group by i order by i limit {n})",
    "select count(*) from t left join u on t.k = u.k and w > {m} where t.k < {n}",
    "with c as (select k, sum(i) as v from t where i > {n} group by k) select count(*) from c, c d where c.v > d.v",
    "select count(*) from big where i < {n}",
    "select k, s, sum(i * {n}) as v from t group by rollup (k, s)",
    "select i % 3 as b, count(*) from t where i > {n} group by rollup (b) order by b limit {m}",
    "select doubled(i) as a, sum(i * 3{m}) as b from t",
]


@pytest.mark.parametrize("checks", [False, True])
@pytest.mark.parametrize("template", LIFTED)
def test_new_constants_skip_the_bind(db, template, checks):
    db.cache.checks = checks
    runs = [db.same(template.format(n=12 + m, m=m, k=m % 5)) for m in range(5, 10)]
    assert checks or not db.calls
    assert runs[1].binding.prepared is runs[4].binding.prepared
    assert runs[3].values != runs[4].values


@pytest.mark.parametrize(
    "template",
    [
        "select round(avg(d), {m}) as r from t",
        "select round(sum(d), {m} + 1) as r from t",
        "select {m} as n, round(sum(d), n + 1) as r from t",
        "select 1 as n, both_ways(i, n + {m}) as r from t",
        "select i, k, tiny, d, f, count(*) from t group by all order by {m}, 1",
        "select quantile_disc(i, 0.{m}) as q from t",
        "select count(*) from t where substring(s, {m}) = ''",
        "select count(*) from t join u on t.k = u.k and {m} < 5",
        "select * from (select sum(i * {m}) from t)",
        "select sum(i * {m}) from t union all by name select sum(i * 5) from t",
        "select count(*) from t where s = 's'\n'{m}'",
        "select count(*) from t where s = e's{m}'",
        "select count(*) from t where s = $$s{m}$$",
        "select count(*) from t where i > 1_{m}",
        "select count(*) from t where dt > date '2020-01-01' + to_days(100::tinyint + {m})",
        "select count(*) from t where i > {m} /* /* nested */ */",
    ],
)
def test_other_literals_are_bound_every_time(db, template):
    for m in range(1, 6):
        assert db.same(template.format(m=m)).values == ()
        assert db.calls["bind"]
    db.same(template.format(m=5))
    assert not db.calls


def test_a_literal_is_a_constant_until_it_varies(db):
    template = where("i > {} and tiny < {}")
    assert db.same(template.format(10, 15)).values == ()
    assert db.calls == {"bind": 1, "names": 1}
    assert db.same(template.format(11, 15)).values == (11,)
    assert db.same(template.format(11, 16)).values == (11, 16)


def test_a_literal_must_have_had_two_values(db):
    template = where("i > {} and tiny < {}")
    for values in [(10, 15), (11, 16), (12, 16), (13, 16)]:
        db.same(template.format(*values))
    assert not db.calls
    db.same(template.format(13, 17))
    assert db.calls["bind"]


def test_a_new_class_is_bound_and_may_change_types(db):
    template = "select max(tiny + {}) as m from t"
    narrow = [db.same(template.format(n)) for n in (1, 2, 3, 4)][-1]
    assert db.same(template.format(200)).binding.prepared is not narrow.binding.prepared


def test_a_new_class_or_a_coincidence_shares_the_plan(db):
    template = where("i > {} and i < {}")
    generic = [db.same(template.format(n, n + 50)) for n in (1, 2, 3)][-1].binding.prepared
    for first, second in [((-5, 300), (-6, 301)), ((7, 7), (8, 8))]:
        assert db.same(template.format(*first)).binding.prepared is generic
        assert db.calls["bind"]
        assert db.same(template.format(*second)).binding.prepared is generic
        assert not db.calls


def test_equal_literals_that_come_apart(db):
    template = "select sum(i * {}) as a, sum(i * {}) as b from t"
    for values in [(2, 2), (3, 3), (4, 4), (5, 5), (5, 6), (6, 7), (7, 8), (8, 8)]:
        db.same(template.format(*values))
    grouped = "select i % {} as b, count(*) from t group by i % {}"
    for n in range(2, 6):
        db.same(grouped.format(n, n))
    with pytest.raises(NotAccelerated):
        db.planned(grouped.format(6, 7))


@pytest.mark.parametrize(
    "template",
    [
        "select sum(i * {}) as a, sum(i * 0{}) as b from t",
        "select count(*) filter (where k in ({},0)) as a, count(*) filter (where k in ({}, 0)) as b from t",
        "select sum(i * {}) as a, spread(i * 0{}) as b from t",
        "select sum((k in ({},0))::int) as a, spread((k in ({}, 0))::int) as b from t",
    ],
)
def test_equal_values_of_two_spellings_that_come_apart(db, template):
    for values in [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (1, 5), (2, 6), (3, 1), (6, 6)]:
        db.same(template.format(*values))


@pytest.mark.parametrize(
    "template",
    [
        "select by_dozen(i) as b, count(*) as n from t group by rollup (i, i % {})",
        "select by_dozen(i) as b, i % {} as c, count(*) as n from t group by cube (i, c)",
        "select i in (1,{}) as b, count(*) as n from t group by rollup (i, i in (1, 12))",
    ],
)
def test_a_literal_that_comes_to_match_a_grouping_set(db, template):
    for n in (2, 3, 4, 5, 12, 6):
        db.same(template.format(n))


def test_a_lifted_limit_in_a_subquery_may_be_zero(db):
    for n in (4, 3, 2, 1, 0):
        db.same(f"select count(*) from (select i from t group by i order by i limit {n} offset {n + 5})")


def test_a_literal_that_equals_a_macros_constant(db):
    for n in (11, 12, 13, 14, 15, 12):
        db.same(f"select sum(i * {n}) as a, doubled(i) as b from t")


def test_a_literal_that_names_a_column_shares_the_plan(db):
    runs = [db.same(f"select sum(i * {n}) from t") for n in range(2, 7)]
    assert db.calls == {"names": 1}
    assert runs[1].binding.prepared is runs[4].binding.prepared


@pytest.mark.parametrize(
    ("sql", "make"),
    [
        (where("i > ?"), lambda n: [n]),
        (where("f > $1 and f < $1 * 2"), lambda n: [n + 0.5]),
        (where("d > $low"), lambda n: {"low": decimal.Decimal(f"1.{n}")}),
        (where("dt between ? and ? + 9"), lambda n: [datetime.date(2020, 1, n), datetime.date(2020, 2, n)]),
        (where("? between dt and dt + 3"), lambda n: [datetime.date(2020, 1, n)]),
        (where("ts > ?"), lambda n: [datetime.datetime(2020, 1, 2, n, 0, 0, 5)]),
        (where("($1 is null or s = $1) and ($2 is null or k = $2)"), lambda n: [f"s{n % 9}", None]),
        (where("s like '%' || ?"), lambda n: [str(n % 9)]),
        (where("i in ?"), lambda n: [list(range(n, 3 * n))]),
        (where("s = any(?)"), lambda n: [[f"s{j}" for j in range(n % 9)]]),
        (where("dt in (select unnest(?))"), lambda n: [[datetime.date(2020, 1, j) for j in range(1, n)]]),
        (where("list_contains(?, d)"), lambda n: [[j + 0.5 for j in range(n)]]),
        ("select sum(i * ?), count(*) filter (where i > ?) from t", lambda n: [n, n + 20]),
        ("select i, count(*) from t group by i order by i limit ?", lambda n: [n]),
    ],
)
@pytest.mark.parametrize("checks", [False, True])
def test_parameters_skip_the_bind(db, sql, make, checks):
    db.cache.checks = checks
    runs = [db.same(sql, make(n)) for n in range(11, 16)]
    assert checks or not db.calls
    assert runs[3].values != runs[4].values


def test_parameters_and_literals_share_a_plan(db):
    spelt = [db.same(where(f"i > {n}")) for n in (1, 2)][-1]
    given = [db.same(where("i > ?"), [n]) for n in (1, 2)][-1]
    assert spelt.binding.prepared is given.binding.prepared


def test_lists_of_any_length_share_a_plan(db):
    runs = [db.same(where(f"i in ({', '.join(map(str, range(n)))})")) for n in (2, 3, 4, 1, 90)]
    assert not db.calls
    runs += [db.same(where(f"i in ({', '.join('?' * n)})"), list(range(n))) for n in (2, 3, 4, 9)][1:]
    assert db.calls == {"names": 1}
    assert len({run.binding.prepared for run in runs[1:]}) == 1


@pytest.mark.parametrize("column", ["i", "tiny", "d", "f"])
def test_a_long_list_is_never_bound(db, column):
    items = [*range(2, 500, 3), -7, 2**40]
    planned = db.same(where(f"{column} in ({', '.join(map(str, items))})"))
    assert db.longest < 200
    assert len(planned.values[0]) == len(items)


def test_the_order_of_mixed_numbers_decides_a_lists_type(db):
    db.cache.checks = True
    for n in range(1, 5):
        db.same(where(f"i::uinteger in (300000000{n}, 0.{n})"))
    db.same(where("i::uinteger in (0.5, 3000000005)"))


def test_long_lists_that_begin_and_end_alike_stay_apart(db):
    first, second = ([*range(40), last, 99] for last in (50, 2))
    db.same(f"select count(*) filter (i in {tuple(first)}) as a, count(*) filter (i in {tuple(second)}) as b from t")


def test_a_definition_that_raises_gets_no_generic_plan(db):
    template = where("dt > date '2020-02-{}'")
    for day in (10, 11, 12, 13):
        db.same(template.format(day))
    for _ in range(5):
        with pytest.raises(NotAccelerated, match="constant_raises"):
            db.planned(template.format(31))
    db.same(template.format(14))
    assert not db.calls


def test_a_definition_that_is_null_gets_its_own_plan(db):
    template = where("case when 'a{}' <> 'a1' or null then i else 7 end > 5")
    assert [bool(db.same(template.format(n)).values) for n in (2, 3, 4, 1, 5)] == [False, True, True, False, True]


def test_top_per_group_keeps_its_count(db):
    template = "select k, i from t where i > {} qualify row_number() over (partition by k order by i) <= {}"
    for n in range(1, 5):
        planned = db.same(template.format(n + 10, n))
        assert contains(planned.binding.plan.fragments[0].root, TopPerGroup)
    assert planned.values == (14,)


def test_limit_zero(db):
    for n in (3, 4, 5, 0):
        planned = db.same(f"select i, count(*) from t group by i order by i limit {n}")
    assert planned.values == (0, 1)


@pytest.mark.parametrize(
    "condition",
    [
        "tz > now() - interval 7 day",
        "tz > current_timestamp - interval 200 hour",
        "tz::date > current_date - 7 - 1",
        "tz::timestamp > localtimestamp - interval '5 days'",
        "tz > date_trunc('day', now()) - interval 3 day",
    ],
)
def test_the_clock_is_a_parameter(db, condition):
    db.cache.checks = True
    for _ in range(2):
        assert db.same(where(condition)).binding.reads_clock
    db.cache.checks = False
    assert db.same(where(condition)).values
    assert not db.calls


def test_the_clock_is_read_for_each_run(db):
    for _ in range(3):
        before = time.time_ns() // 1000
        (value,) = db.planned(where("tz < now()")).values
        assert before <= value <= time.time_ns() // 1000


@pytest.mark.parametrize("sql", ["select count(*) from recent", "select count(*) from recent where tz < now()"])
def test_a_view_that_reads_the_clock_binds_every_time(db, sql):
    for _ in range(5):
        assert db.same(sql).values == ()
        assert db.calls["bind"]


@pytest.mark.parametrize(
    ("setup", "clock"),
    [
        ("create macro today() as date '2020-01-09'", "today()"),
        ("alter table t add \"current_date\" date default '2020-01-09'", "current_date"),
    ],
)
def test_what_only_has_a_clocks_name(setup, clock):
    db = Cached(f"create table t as select date '2020-01-01' + i::int dt from range(20) r(i); {setup}")
    for _ in range(5):
        db.same(f"select count(*) from t where dt < {clock}")


def test_another_scope_binds_again_and_shares_the_plan(db):
    before = [db.same(where(f"i > {n}")) for n in range(4)][-1]
    db.scope = 1
    assert db.same(where("i > 9")).binding.prepared is before.binding.prepared
    assert db.calls["bind"]
    db.scope = None
    for _ in range(2):
        db.same(where("i > 9"))
        assert db.calls["bind"]


def test_a_refusal_is_remembered(db):
    for _ in range(2):
        with pytest.raises(NotAccelerated, match="no_aggregate"):
            db.planned("select i from t where i > 5")
    assert not db.calls


def test_the_checking_mode_finds_a_wrong_plan(db, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_CHECK_PLANS", "1")
    monkeypatch.setattr(constants, "_BORDERS", (-(2**31), 2**31))
    db.forget()
    for n in (201, 202, 203, 204):
        db.planned(f"select max(tiny + {n}) as m from t")
    with pytest.raises(WrongPlan):
        db.planned("select max(tiny + 1) as m from t")
