"""A load reads exactly the files that were listed, and a file that cannot be read is nobody's fault."""

import os
import time

import duckdb
import pandas as pd
import pytest

import massively_duck
from massively_duck.plan.names import quote_text
from massively_duck.sources.export import Export
from massively_duck.sources.file_stamp import file_stamp as stamp
from massively_duck.sources.freshness import poller
from tests.oracle import Pair


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Pair("none", "zonemap") as pair:
        yield pair


def write(path, columns):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with duckdb.connect() as plain:
        plain.execute(f"COPY (SELECT {columns}) TO ?", [path])
    time.sleep(0.03)  # Until a folder's times have settled, it is listed for every query.


def around_the_next_read(monkeypatch, before, after):
    read = Export.__iter__

    def disturbed(export):
        monkeypatch.setattr(Export, "__iter__", read)
        before()
        batches = list(read(export))
        after()
        return iter(batches)

    monkeypatch.setattr(Export, "__iter__", disturbed)


@pytest.mark.parametrize("source", ["'*.parquet'", "'f.parquet'", "read_csv(['f.csv'], header = true)"])
def test_a_visit_to_another_folder_during_a_load(pair, monkeypatch, source):
    for name, value in [("a/f.parquet", 1), ("a/f.csv", 1), ("b/f.parquet", 2), ("b/f.csv", 2)]:
        write(name, f"{value} AS v")
    os.chdir("a")
    around_the_next_read(monkeypatch, lambda: os.chdir("../b"), lambda: os.chdir("../a"))
    assert pair.check(f"SELECT sum(v) FROM {source}", "zonemap").load_ms > 0


@pytest.mark.parametrize("way", ["link", "rename"])
def test_a_path_that_leads_elsewhere_and_back_during_a_load(pair, monkeypatch, way):
    os.symlink("a", "one")
    os.symlink("b", "two")
    write("a/f.parquet", "1 AS v")
    write("b/f.parquet", "2 AS v")
    first, second = ("one", "two") if way == "link" else ("a", "b")

    def swap():
        for old, new in [(first, "spare"), (second, first), ("spare", second)]:
            os.rename(old, new)

    around_the_next_read(monkeypatch, swap, swap)
    pair.check("SELECT sum(v) FROM 'one/f.parquet'", "zonemap")


@pytest.mark.parametrize("target", ["nothing", "folder"])
def test_a_link_whose_file_appears_later(pair, target):
    os.mkdir("data")
    os.symlink("../later.parquet", "data/b.parquet")
    if target == "folder":
        os.mkdir("later.parquet")
    write("data/a.parquet", "1 AS v")
    pair.check("SELECT sum(v) FROM 'data/*.parquet'", "zonemap")
    if target == "folder":
        os.rmdir("later.parquet")
    write("later.parquet", "100 AS v")
    pair.check("SELECT sum(v) FROM 'data/*.parquet'", "zonemap")


@pytest.mark.parametrize("home", ["plain", "it's [a]*", "v=9", "other=9"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT filename, sum(v) FROM read_parquet('*.parquet', filename = true) GROUP BY ALL",
        "SELECT f, sum(v) FROM read_parquet(['a1.parquet', 'a1.parquet', 'a[[]*'], filename := 'f' --\n) GROUP BY f",
        "SELECT filename, sum(v) FROM read_csv(ARRAY['a.csv']::TEXT[], filename = false, sep = ',') GROUP BY ALL",
        "SELECT filename, p, sum(w) FROM read_parquet('./hive/*/*.parquet', filename = 1) GROUP BY ALL",
        "SELECT p, sum(w) FROM read_parquet('hive') GROUP BY ALL",
    ],
)
def test_names_and_partitions_are_those_of_the_path_as_written(tmp_path, monkeypatch, home, sql):
    (tmp_path / home / "hive/p=1").mkdir(parents=True)
    (tmp_path / home / "hive/p=2").mkdir()
    monkeypatch.chdir(tmp_path / home)
    with Pair() as pair:
        for name, columns in [
            ("a1.parquet", "1 AS v"),
            ("a[1].parquet", "20 AS v"),
            ("a.csv", "'mine' AS filename, 3 AS v"),
            ("hive/p=1/f.parquet", "4 AS w"),
            ("hive/p=2/f.parquet", "5 AS w"),
            ("hive/notes.csv", "6 AS w"),
        ]:
            pair.plain.execute(f"COPY (SELECT {columns}) TO '{name}'")
        pair.check(sql)


def test_a_working_folder_that_would_hide_a_partition(pair):
    write("p=9/p=1/f.parquet", "1 AS v")
    os.chdir("p=9")
    assert "working folder" in pair.check("SELECT max(p) FROM '*/f.parquet'", "duckdb").detail


@pytest.fixture
def creation_times(monkeypatch):
    """As on Windows, where an archive or a coarse clock may also leave the time of the last write as it was."""
    monkeypatch.delattr(os, "getuid")
    for module in (poller, massively_duck.sources.providers.listing):
        monkeypatch.setattr(module, "file_stamp", lambda path: stamp(path) and (stamp(path)[0], 0, 1, 1))


def test_without_change_times_duckdb_reads_files(pair, creation_times):
    for value in (1, 2):
        with open("a.csv", "w") as file:
            file.write(f"v\n{value}\n")
        assert pair.check("SELECT sum(v) FROM 'a.csv'", "duckdb").reason == "source"


def test_without_change_times_a_database_file_is_proved_by_checksum(tmp_path, creation_times):
    path = str(tmp_path / "a.db")
    with massively_duck.connect(path, device="none", route="zonemap") as con, duckdb.connect(path) as foreign:
        con.execute("CREATE TABLE t AS SELECT 0 AS v")
        for value in range(1, 4):
            foreign.execute(f"UPDATE t SET v = {value}")
            for _ in range(2):
                assert con.execute("SELECT sum(v) FROM t").fetchall() == [(value,)]
                assert con.last_decision.route == "zonemap"


@pytest.mark.parametrize("odd", ["other columns", "other type", "not Parquet"])
def test_an_odd_file_in_a_glob_is_no_fault(pair, caplog, odd):
    write("p=1/f.parquet", "1 AS v")
    write("p=2/f.parquet", "'x' AS v" if odd == "other type" else "2 AS w")
    if odd == "not Parquet":
        os.truncate("p=2/f.parquet", 20)
    skipping = pair.check("SELECT sum(v) FROM '*/f.parquet' WHERE p = 1", "duckdb")
    with pytest.raises(duckdb.Error, match="p=2"):
        pair.ours.execute("SELECT sum(v) FROM '*/f.parquet'").fetchall()
    for decision in (skipping, pair.ours.last_decision):
        assert decision.reason == "source"
        assert "p=2" in decision.detail
    assert not caplog.records


@pytest.mark.parametrize(
    "source, reason",
    [
        ("read_csv('a.csv', columns = {'v': 'INTEGER'}, header = true, auto_detect = false)", "source"),
        ("read_csv('a.csv', no_such_option = 1)", "no_plan"),
        ("read_parquet('a.csv')", "no_plan"),
        ("frame", "source"),
    ],
)
def test_a_users_mistake_is_no_fault(pair, caplog, source, reason):
    write("a.csv", "'x' AS v")
    frame = pd.DataFrame({"v": pd.Series([1] * 9_998 + ["x"] + [1] * 10_001, dtype=object)})  # noqa: F841
    with pytest.raises(duckdb.Error):
        pair.ours.execute(f"SELECT sum(v) FROM {source}").fetchall()
    assert pair.ours.last_decision.reason == reason
    assert not caplog.records


@pytest.mark.parametrize(
    "path, calls",
    [
        ("it's.parquet", ["read_parquet({})", "PARQUET_SCAN( [{}] /* all */ ) AS t"]),
        ("k=1/*.csv", ["read_csv({})", "read_csv_auto([{}])"]),
    ],
)
def test_a_reader_without_options_shares_the_columns_of_its_path(pair, path, calls):
    write(path.replace("*", "a"), "1 AS v")
    pair.ours.pin(path)
    for call in calls:
        assert not pair.check(f"SELECT sum(v) FROM {call.format(quote_text(path))}", "zonemap").load_ms


@pytest.mark.parametrize(
    "hiding", ['CREATE TABLE "f.parquet" AS SELECT 2 AS v', "CREATE MACRO parquet_scan(f) AS TABLE SELECT 2 AS v"]
)
def test_a_reader_reads_its_file_when_the_bare_path_is_hidden(pair, hiding):
    write("f.parquet", "1 AS v")
    call = "read_parquet('f.parquet')"
    query = f"SELECT v, total FROM {call}, (SELECT sum(v) AS total FROM {call})"
    for statement in ("SELECT 1", hiding):
        pair.run(statement)
        pair.check(f'WITH "f.parquet" AS MATERIALIZED (SELECT 3 AS v) {query}, "f.parquet" c(w)', None)
        pair.check(query, "zonemap")


@pytest.mark.parametrize("name", ["f.csv", "f.txt"])
def test_unpin_frees_a_file_however_it_was_read(pair, name):
    write(name, "1 AS v")
    pair.ours.pin(pair.ours.read_csv(name)).pin(pair.ours.sql(f"FROM read_csv('{name}', header = true)"))
    assert [row[0] for row in pair.ours.resident().fetchall()] == [name, name]
    assert pair.ours.unpin(name).resident().fetchall() == []


@pytest.mark.parametrize("rows", [100, 300_000])
@pytest.mark.parametrize("suffix, options", [("", ""), ("", "(NEW_LINE '\\r')"), (".gz", ""), (".zst", "")])
def test_the_rows_of_a_csv_are_estimated_from_its_text(pair, rows, suffix, options):
    for name, count in (("a", 1), ("b", rows)):
        pair.plain.execute(
            f"COPY (SELECT hash(range) % 999 AS v FROM range({count})) TO '{name}.csv{suffix}' {options}"
        )
    pair.ours.explain(f"SELECT sum(v) FROM '*.csv{suffix}'")
    (files,) = pair.ours._session.database.providers.known()
    assert files.estimated_rows(None) == pytest.approx(rows, rel=0.25)


@pytest.mark.parametrize("sql", ["SELECT v, count(*) FROM {} GROUP BY v", "SELECT DISTINCT * FROM {}"])
def test_a_key_with_no_type_in_the_first_file_does_not_hide_a_later_files_values(tmp_path, sql):
    for name, values in [("a", [None, None]), ("b", [1, 2])]:
        pd.DataFrame({"v": values, "k": [1, 2]}).to_parquet(tmp_path / f"{name}.parquet")
    with Pair("cpu", "kernel") as pair:
        pair.check(sql.format(quote_text(str(tmp_path / "a.parquet"))))
        pair.check_fails(sql.format(quote_text(str(tmp_path / "*.parquet"))))
