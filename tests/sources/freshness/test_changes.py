"""Every committed change is seen, whoever makes it."""

import time

import duckdb
import pandas as pd
import pytest

import massively_duck
from massively_duck.session.execution import Execution
from massively_duck.sources.freshness.poller import Poller
from tests.sources.freshness.setting import QUERY, SET_UP, ZONES, answer, oracle, warm

CHANGES = [
    "INSERT INTO t VALUES (5000, 3)",
    'insert into MAIN."T" select id + 2000, v from t',
    "/* a /* nested */ select */ DELETE FROM t WHERE id < 10",
    "-- note\nUPDATE t SET v = v + 1",
    "UPDATE t AS other SET v = 0 WHERE id = 3",
    "TRUNCATE t",
    "INSERT INTO other VALUES (1, -1) --'\n; DELETE FROM t WHERE id = 6; --'",
    "INSERT INTO other (id) VALUES ('7'), (NULL); DELETE FROM t WHERE id = '6'",
    "MERGE INTO t USING other ON t.id = other.id WHEN MATCHED THEN UPDATE SET v = 99",
    "WITH gone AS (DELETE FROM t WHERE id < 5 RETURNING id) SELECT count(*) FROM gone",
    "WITH w AS (SELECT 1) INSERT INTO t SELECT 7000, 1 FROM w",
    "EXPLAIN ANALYZE DELETE FROM t WHERE id > 900",
    "PREPARE p AS UPDATE t SET v = 2; EXECUTE p",
    "SELECT ';'; DELETE FROM t WHERE id = 6; SELECT 1",
    "BEGIN; DELETE FROM t WHERE id = 6; COMMIT",
    "CREATE TRIGGER g AFTER INSERT ON other FOR EACH STATEMENT DELETE FROM t WHERE id < 9; "
    "INSERT INTO other FROM other",
    "FROM json_execute_serialized_sql("
    "json_serialize_sql('WITH x AS (INSERT INTO t VALUES (1, 1) RETURNING 1) FROM x'))",
    "CREATE OR REPLACE TABLE t AS SELECT 1 AS id, 2 AS v",
    "ALTER TABLE t RENAME TO gone; ALTER TABLE other RENAME TO t",
    "ALTER TABLE t ALTER v TYPE INTEGER USING v * 2",
    "CREATE OR REPLACE VIEW shown AS FROM other",
    "CREATE OR REPLACE MACRO bound() AS 500",
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind, who", [("private", "cursor"), ("lent", "plain")])
def test_every_kind_of_change_is_seen(open_setting, kind, who, change):
    setting = open_setting(kind)
    before = warm(setting.con)
    setting.writer(who).execute(change).fetchall()
    assert answer(setting.con) == oracle(change) != before


@pytest.mark.parametrize("open_early", [False, True])
@pytest.mark.parametrize(
    "kind, who",
    [
        ("file", "self"),
        ("file", "foreign"),
        ("file", "twin"),
        ("named", "foreign"),
        ("named", "twin"),
        ("lent", "foreign"),
    ],
)
def test_every_writer_is_seen(open_setting, kind, who, open_early):
    setting = open_setting(kind)
    writer = setting.writer(who) if open_early else None
    changes = ["INSERT INTO t VALUES (5000, 3)", "UPDATE t SET v = 6 - v", "CREATE OR REPLACE VIEW shown AS FROM other"]
    for done, change in enumerate(changes, 1):
        warm(setting.con)
        (writer or setting.writer(who)).execute(change)
        assert answer(setting.con) == oracle(*changes[:done])


def append_by_appender(con):
    with con.appender("t") as appender:
        appender.append_row(5000, 3)


def append_by_query_appender(con):
    with con.query_appender("INSERT INTO t FROM appender_data", {"id": "INTEGER", "v": "INTEGER"}) as appender:
        appender.append_row(5000, 3)


@pytest.mark.parametrize(
    "write",
    [
        append_by_appender,
        append_by_query_appender,
        lambda con: con.append("t", pd.DataFrame({"id": [5000], "v": [3]})),
        lambda con: con.executemany("INSERT INTO t VALUES (?, ?)", [[5000, 3]]),
        lambda con: con.execute(con.extract_statements("INSERT INTO t VALUES (5000, 3)")[0]),
        lambda con: con.sql("SELECT 1; INSERT INTO t VALUES (5000, 3); SELECT 2"),
        lambda con: con.table("t").insert([5000, 3]),
        lambda con: con.sql("SELECT 5000, 3").materialize().limit(1).insert_into("t"),
        lambda con: con.sql("SELECT 5000, 3").query("r", "INSERT INTO t FROM r"),
        lambda con: duckdb.sql("INSERT INTO t VALUES (5000, 3)", connection=con),
    ],
)
def test_writes_by_methods_are_seen(write):
    with massively_duck.connect(**ZONES) as con:
        con.execute(SET_UP)
        warm(con)
        write(con)
        assert answer(con) == oracle("INSERT INTO t VALUES (5000, 3)")


def test_an_upsert_is_no_append(con):
    con.execute("CREATE TABLE keyed(id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO keyed VALUES (1, 1)")
    total = "SELECT sum(v) FROM keyed"
    warm(con, total)
    con.execute("INSERT INTO keyed VALUES (1, 5) ON CONFLICT DO UPDATE SET v = excluded.v")
    assert answer(con, total) == [(5,)]
    con.execute("INSERT OR REPLACE INTO keyed VALUES (1, 9)")
    assert answer(con, total) == [(9,)]


@pytest.mark.parametrize("kind, who", [("private", "self"), ("lent", "plain")])
def test_a_write_that_commits_only_when_it_is_fetched(open_setting, kind, who):
    setting = open_setting(kind)
    reader, writer = setting.con.cursor().configure(strict=False), setting.writer(who)
    warm(reader)
    writer.execute("WITH added AS (INSERT INTO t SELECT 1, 1 FROM range(300000) RETURNING id) FROM added")
    reader.execute(QUERY).fetchall()
    writer.complete()
    assert answer(reader)[0][0] == 301_000


def test_names_that_come_to_mean_something_else(con):
    total = "SELECT sum(v) FROM t"
    original = warm(con, total)
    for change, expected in [
        ("CREATE TEMP TABLE t AS SELECT 5 AS v", [(5,)]),
        ("INSERT INTO t VALUES (1)", [(6,)]),
        ("DROP TABLE temp.t", original),
        ("ATTACH ':memory:' AS more; CREATE TABLE more.t AS SELECT 7 AS v; USE more", [(7,)]),
        ("ATTACH ':memory:' AS most; CREATE TABLE most.t AS SELECT 8 AS v; USE most; DETACH more", [(8,)]),
    ]:
        con.execute(change)
        assert warm(con, total) == expected


def test_a_database_attached_in_place_of_another(con, tmp_path):
    for value in (1, 2):
        with duckdb.connect(tmp_path / f"{value}.db") as plain:
            plain.execute(f"CREATE TABLE t AS SELECT {value} AS v")
    for value in (1, 2):
        con.execute(f"ATTACH '{tmp_path}/{value}.db' AS side (READ_ONLY)")
        assert warm(con, "SELECT sum(v) FROM side.t") == [(value,)]
        con.execute("DETACH side")
        assert con.resident().fetchall() == []


def test_each_cursor_has_its_own_temporary_tables_and_variables(con):
    cursors = [con.cursor(), con.cursor()]
    for value, cursor in enumerate(cursors):
        cursor.execute(f"CREATE TEMP TABLE mine AS SELECT {value} AS v; SET VARIABLE least = {998 + value}")
    for _ in range(3):
        for value, cursor in enumerate(cursors):
            assert answer(cursor, "SELECT sum(v) FROM mine") == [(value,)]
            assert answer(cursor, "SELECT count(*) FROM t WHERE id >= getvariable('least')") == [(2 - value,)]


@pytest.mark.parametrize("cutoff", ["now()", "through_macro()"])
def test_a_query_that_reads_the_clock_stays_current(con, cutoff):
    con.execute("CREATE MACRO through_macro() AS now(); CREATE TABLE events(stamp TIMESTAMPTZ)")
    con.execute(f"CREATE VIEW due AS FROM events WHERE stamp <= {cutoff}")
    con.execute("INSERT INTO events SELECT now() + to_milliseconds(range) FROM range(20000)")
    counts = []
    for _ in range(4):
        counts.append(answer(con, "SELECT count(*) FROM due")[0][0])
        time.sleep(0.003)
    assert counts == sorted(set(counts))


@pytest.mark.parametrize("alter", ["ALTER v TYPE DOUBLE USING v / 2", "ALTER id TYPE DECIMAL(9, 2)"])
def test_a_foreign_alter_before_a_query_with_new_literals(open_setting, caplog, alter):
    setting, query = open_setting("named"), "SELECT sum(v) AS v, max(id) AS id FROM t WHERE id > {}"
    for low in (1, 2):
        setting.con.sql(query.format(low)).fetchall()
    with duckdb.connect(setting.name) as foreign:
        expected = foreign.execute(f"ALTER TABLE t {alter}").execute(query.format(3)).fetchall()
    assert setting.con.sql(query.format(3)).fetchall() == expected
    assert not caplog.records


def test_a_foreign_write_is_seen_by_the_look_that_is_taken_while_kernels_run(device, tmp_path):
    name, query = f":memory:{tmp_path.name}", "SELECT v, count(*) AS n FROM t WHERE id > {} GROUP BY v ORDER BY v"
    with massively_duck.connect(name, device=device, route="kernel", strict=True) as con:
        con.execute(SET_UP)
        for low in (1, 1, 2):
            for _ in range(3):
                con.sql(query.format(1)).to_arrow_table()
            relation = con.sql(query.format(low))
            with duckdb.connect(name) as foreign:
                foreign.execute("DELETE FROM t WHERE id = (SELECT max(id) FROM t)").fetchall()
                expected = foreign.sql(query.format(low)).to_arrow_table()
            assert relation.to_arrow_table() == expected


@pytest.mark.parametrize("kind", ["named", "file"])
@pytest.mark.parametrize("fetch", ["to_arrow_table", "fetchall"])
def test_a_foreign_write_that_another_cursor_notices_first(open_setting, monkeypatch, kind, fetch):
    setting, accelerate = open_setting(kind), Execution.finish
    other, writer, waiting = setting.writer("cursor"), setting.writer("foreign"), []

    def overtaken(*arguments):
        tables = accelerate(*arguments)
        while waiting:
            other.execute(waiting.pop()).fetchall()
        return tables

    monkeypatch.setattr(Execution, "finish", overtaken)
    if kind == "named":
        writer.close()
    time.sleep(0.1)  # Until the file's times can be trusted.
    for _ in range(3):
        relation = setting.con.sql(QUERY)
        getattr(relation, fetch)()
    monkeypatch.setattr(
        Poller, "is_current_if_quiet", lambda _: True
    )  # As if the write came just after that was asked.
    with duckdb.connect(setting.name) as foreign:
        foreign.execute("DELETE FROM t WHERE id < 10").fetchall()
        expected = getattr(foreign.sql(QUERY), fetch)()
    waiting.append("SELECT count(*) FROM other")
    assert getattr(relation, fetch)() == expected


def test_an_arrow_setting_changed_by_a_foreign_connection(open_setting):
    setting = open_setting("file")
    with duckdb.connect(setting.name) as foreign:
        time.sleep(0.1)  # Until the file's times can be trusted.
        for _ in range(3):
            setting.con.sql(QUERY).to_arrow_table()
        foreign.execute("SET GLOBAL arrow_lossless_conversion = true")
        assert setting.con.sql(QUERY).to_arrow_table() == foreign.sql(QUERY).to_arrow_table()


def test_a_background_load_lands_while_queries_keep_coming():
    with massively_duck.connect(":memory:busy", device="none") as con:
        con.execute("CREATE TABLE big AS SELECT range / 3 AS v, range AS w FROM range(3000000)")
        for _ in range(2000):
            con.execute("SELECT sum(v), avg(w), min(v), max(v) FROM big").fetchall()
            if con.last_decision.route == "zonemap":
                break
        assert con.last_decision.route == "zonemap"
        assert con.decisions().filter("reason = 'loading'").fetchall()


def test_a_setting_changed_by_a_foreign_connection_to_a_read_only_file(tmp_path):
    with duckdb.connect(tmp_path / "a.db") as plain:
        plain.execute(SET_UP)
    with (
        duckdb.connect(tmp_path / "a.db", True) as plain,
        massively_duck.connect(tmp_path / "a.db", True, **ZONES) as con,
    ):
        ratio = "SELECT max(id) / 2 FROM t"
        assert warm(con, ratio) == [(499.5,)]
        plain.execute("SET GLOBAL integer_division = true")
        assert answer(con, ratio) == [(499,)]
        assert con.last_decision.load_ms == 0


def test_a_macro_in_place_of_an_operator_does_not_disturb_a_result(con):
    con.execute('CREATE MACRO "+"(a, b) AS 1000; CREATE MACRO "*"(a, b) AS 1000')
    for _ in range(4):
        assert answer(con, "SELECT count(*) > 0 FROM t") == [(True,)]
        assert con.last_decision.route != "duckdb"


@pytest.mark.parametrize("macro", ["list_value(a, b) AS 1", "row_number() AS 1"])
def test_a_macro_in_place_of_a_function_does_not_disturb_a_checksum(con, macro):
    con.execute(f"CREATE MACRO {macro}")
    frame = pd.DataFrame({"v": [1, 2, 3]})
    for first in (1, 1, 5):
        frame.loc[0, "v"] = first
        assert con.execute("SELECT sum(v) FROM frame").fetchall() == [(first + 5,)]
        assert con.last_decision.route != "duckdb"
