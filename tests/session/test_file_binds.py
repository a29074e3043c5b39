"""A new statement over files that DuckDB has accepted is planned without reading their footers again."""

import duckdb
import pytest

from massively_duck.session.catalog.serialiser import Serialiser
from massively_duck.sources.connection import CountedConnection
from tests.oracle import Pair


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "sales.parquet"
    duckdb.execute(f"copy (select range % 3 k, range::decimal(9, 2) v from range(100)) to '{path}'")
    return path


@pytest.fixture
def pair(path):
    with Pair("cpu", "kernel") as pair:
        pair.run(f"create view sales as select *, k, v + 1 from '{path}'")
        pair.check("select max(v) from sales", "kernel")
        yield pair


@pytest.mark.parametrize("source", ["sales", "'{}'"])
def test_neither_the_plan_nor_the_names_need_the_files(pair, path, source, monkeypatch):
    texts, source = [], source.format(path)
    for owner, name in ((CountedConnection, "bind"), (Serialiser, "plan_of")):
        method = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda self, sql, *more, call=method: texts.append(sql) or call(self, sql, *more)
        )
    sql = f"select sum(columns(*)), avg(v + 2) from {source} group by k order by 1"
    assert pair.ours.execute(sql).fetchall() == pair.plain.execute(sql).fetchall()
    assert pair.ours.description == pair.plain.description
    assert len(texts) >= 2 and not any(f"from {source}" in text for text in texts)
    assert pair.ours.last_decision.route == "kernel"


def test_a_subquery_is_still_named_after_its_own_text(pair):
    pair.check("select (select min(v) from sales), sum(v) from sales", "kernel")


@pytest.mark.parametrize("names", ["a, a", "v"])
def test_aliases_that_make_two_columns_alike_give_duckdbs_error(pair, path, names):
    with pytest.raises(duckdb.BinderException, match="duplicate column name"):
        pair.ours.execute(f"select count(*) from '{path}' t({names})")


def test_a_query_over_tables_is_served_though_it_has_the_name_of_a_view_over_files(pair):
    pair.run("create schema other; create table t as select 1 k; create table other.t as from t")
    pair.run("create view twice as select k from t, range(2)")
    pair.check("select max(v) from sales", "kernel")
    pair.check("select sum(k) as sales from twice", "kernel")


def test_files_that_may_no_longer_be_read_give_duckdbs_error(pair):
    pair.run("set enable_external_access = false")
    for sql in ("select max(v) from sales", "select min(v) from sales"):
        with pytest.raises(duckdb.PermissionException):
            pair.ours.execute(sql).fetchall()
