"""Statements that differ only in their numbers are read once, but digits in names and prepared texts count."""

import pytest

from massively_duck.session.text.classify import effect_of
from massively_duck.session.text.references import calls_in, sources_in


@pytest.mark.parametrize("name", ["t1", "t_12", "t1e5", '"12"', '"t 1"', "é1", "🦆1"])
def test_a_name_keeps_its_digits(name):
    assert effect_of(f"UPDATE {name} SET v = 17 WHERE k = 2.5").writes == (("rewrite", name.strip('"')),)
    assert sources_in(f"SELECT 1 FROM {name} LIMIT 20") == calls_in(f"SELECT {name}(3)") == ((name.strip('"'),),)


def test_a_prepared_text_keeps_its_numbers():
    assert effect_of("PREPARE p AS SELECT $1 + 25").preparations == (("p", "SELECT $1 + 25"),)


def test_other_numbers_are_not_read_again():
    assert effect_of("SELECT v FROM t WHERE k = 1") is effect_of("SELECT v FROM t WHERE k = 250")


@pytest.mark.parametrize(
    "rest", ["-- a\nDELETE FROM t", "-- a\rDELETE FROM t", "/* /* */ */ DELETE FROM t -- */", "'a'"]
)
def test_a_comment_hides_no_later_statement(rest):
    assert effect_of(f"SELECT 1; {rest}").kind == "script"


@pytest.mark.parametrize(
    "sql, table",
    [
        ("DELETE FROM t -- all", "t"),
        ("DROP TABLE t /* old */", "t"),
        ("UPDATE s.t-- today\nSET v = 1", "t"),
        ("DELETE FROM s /* schema */ .t", ""),
        ("DELETE FROM s /* /* */ a */ .t", ""),
        ("DROP TABLE t -- and\nCASCADE", ""),
        ("TRUNCATE TABLE-- all\n t", ""),
        ("TRUNCATE TABLE/**/t", ""),
        ("ALTER TABLE IF /* c */ EXISTS t ALTER v TYPE BIGINT USING v * 2", ""),
        ("ALTER TABLE IF EXISTS/**/ t ALTER v TYPE BIGINT USING v * 2", ""),
        ("DROP TABLE IF EXISTS/**/t", ""),
    ],
)
def test_a_comment_may_follow_the_table_that_is_written(sql, table):
    assert effect_of(sql).writes[0] == ("rewrite" if table else "anything", table)
