"""`install()` accelerates code that imports only `duckdb`, and `uninstall()` undoes that."""

import copy
import gc
import importlib
import inspect
import pickle
import pkgutil
import sys
import types

import duckdb
import pyarrow as pa
import pytest

import massively_duck
from massively_duck import original
from massively_duck.devices.memory import DeviceMissing

SALES = "CREATE OR REPLACE TABLE sales AS SELECT (range % 2)::VARCHAR AS region, range AS amount FROM range(100)"
QUERY = "SELECT region, sum(amount) AS total FROM sales GROUP BY region ORDER BY region"
TOTALS = [("0", 2450), ("1", 2500)]
KERNELS = {"device": "cpu", "route": "kernel", "strict": True}


@pytest.fixture(autouse=True)
def fresh_default_connection():
    previous = duckdb.default_connection()
    massively_duck.set_default_connection(duckdb.connect())
    yield
    massively_duck.uninstall()
    massively_duck.set_default_connection(previous)


def is_plain(connection):
    return type(connection) is duckdb.DuckDBPyConnection


def test_connections_are_accelerated_until_it_is_undone():
    before, earlier = dict(vars(duckdb)), duckdb.connect()
    massively_duck.install(device="none")
    massively_duck.install(**KERNELS)
    kept = duckdb.connect
    with duckdb.connect(database=":memory:", config={"threads": 1}) as con:
        assert isinstance(con, duckdb.DuckDBPyConnection) and is_plain(earlier)
        assert isinstance(con.execute(SALES).sql(QUERY), duckdb.DuckDBPyRelation)
        assert pickle.loads(pickle.dumps(kept)) is kept
        massively_duck.uninstall()
        assert con.sql(QUERY).fetchall() == TOTALS
        assert (con.last_decision.route, con.last_decision.device) == ("kernel", "cpu")
    assert all(vars(duckdb)[name] is value for name, value in before.items())
    massively_duck.uninstall()
    assert is_plain(duckdb.connect()) and is_plain(kept())
    assert massively_duck.connect()._session.route == "auto"


def test_functions_and_connections_are_handled_as_duckdbs_are():
    signature = inspect.signature(duckdb.sql)
    massively_duck.install(device="none")

    class Library:
        open = duckdb.connect

    con = Library().open()
    assert not is_plain(con) and inspect.signature(duckdb.sql) == signature
    relation = con.sql("SELECT 1")
    for attempt, value in (copy.copy, con), (pickle.dumps, con), (copy.deepcopy, relation), (pickle.dumps, relation):
        with pytest.raises(TypeError, match="cannot pickle 'DuckDBPyConnection'"):
            attempt(value)


def test_a_calls_own_options_come_first_and_the_environments_last(monkeypatch, tmp_path):
    monkeypatch.setenv("MASSIVELY_DUCK_ROUTE", "duckdb")
    monkeypatch.setenv("MASSIVELY_DUCK_MEMORY_LIMIT", "1GB")
    monkeypatch.chdir(tmp_path)
    massively_duck.install(route="kernel", device="cpu", decision_log="log.jsonl")
    monkeypatch.chdir("/")
    options = duckdb.connect(device="none")._session.database.options
    assert (options.device, options.route, options.memory_limit) == ("none", "kernel", 10**9)
    assert options.decision_log == tmp_path / "log.jsonl"


def test_a_bad_option_fails_at_once_and_changes_nothing(monkeypatch):
    for option in ({"route": "gpu"}, {"memory_limit": "lots"}, {"device": "tpu"}, {"devise": "cpu"}):
        with pytest.raises((ValueError, TypeError), match=next(iter(option))):
            massively_duck.install(**option)
        assert is_plain(duckdb.connect())
    massively_duck.install(route="zonemap")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceMissing):
        massively_duck.install(device="cuda")
    assert duckdb.connect()._session.route == "zonemap"


def test_names_imported_earlier_follow_unless_they_were_renamed(monkeypatch):
    library = types.ModuleType("library")
    exec("from duckdb import connect, connect as plain\nfrom massively_duck import sql", vars(library))
    monkeypatch.setitem(sys.modules, "library", library)
    monkeypatch.setitem(sys.modules, "blocked", None)
    massively_duck.install()
    assert not is_plain(library.connect()) and is_plain(library.plain())
    massively_duck.uninstall()
    assert library.connect is duckdb.connect and library.sql is massively_duck.sql


def test_the_default_connection_keeps_its_tables_and_takes_each_installs_options():
    duckdb.execute(SALES)
    massively_duck.install(**KERNELS)
    relation = duckdb.sql(QUERY)
    assert relation.fetchall() == TOTALS and duckdb.default_connection().last_decision.route == "kernel"
    massively_duck.install(device="none", route="zonemap", strict=True)
    assert duckdb.execute("DELETE FROM sales WHERE amount > 1") is duckdb.connect(":default:")
    assert duckdb.table("sales").sum("amount").fetchall() == [(1,)]
    assert duckdb.default_connection().last_decision.route == "zonemap"
    assert relation.fetchall() == [("0", 0), ("1", 1)]
    duckdb.execute("SELECT max(amount) FROM sales")
    massively_duck.uninstall()
    gc.collect()
    assert duckdb.fetchall() == [(1,)]


def test_an_open_transaction_and_a_half_fetched_result_outlast_it():
    duckdb.execute(SALES).begin().execute("DELETE FROM sales WHERE amount > 1")
    assert duckdb.execute("FROM range(3)").fetchone() == (0,)
    massively_duck.install(device="cpu", route="kernel")
    assert duckdb.fetchall() == [(1,), (2,)]
    assert duckdb.sql(QUERY).fetchall() == [("0", 0), ("1", 1)]
    duckdb.rollback()
    assert duckdb.sql(QUERY).fetchall() == TOTALS and duckdb.default_connection().last_decision.route == "kernel"
    duckdb.close()
    assert duckdb.sql("SHOW TABLES").fetchall() == []


def test_the_callers_variables_are_found():
    massively_duck.install(**KERNELS)
    sales = pa.table({"region": ["0", "1"], "amount": [2450, 2500]})  # noqa: F841
    for connection in (duckdb.default_connection(), duckdb.connect()):
        duckdb.set_default_connection(connection)
        assert duckdb.connect(":default:")._raw is connection._raw
        for run in (duckdb.sql, duckdb.execute, connection.sql, connection.execute):
            assert run(QUERY).fetchall() == TOTALS and connection.last_decision.route == "kernel"
        totals = duckdb.sql(QUERY)  # noqa: F841
        assert duckdb.execute("FROM totals").fetchall() == TOTALS


def test_the_module_functions_take_either_kind_of_connection(tmp_path):
    import pandas as pd

    (path := tmp_path / "a.csv").write_text("v\n1\n2\n")
    frame = pd.DataFrame({"v": [1, 2]})

    def answers(con):
        assert duckdb.execute("CREATE TYPE mood AS ENUM ('a'); CREATE TABLE t AS SELECT 7", connection=con) is con
        return [
            str(duckdb.list_type(duckdb.sqltype("mood", connection=con), connection=con)),
            duckdb.get_table_names("FROM t", connection=con),
            duckdb.sql("FROM t", connection=duckdb.cursor(connection=con)).fetchall(),
            duckdb.read_csv(str(path), conn=con).join(con.table("t"), "true").order("v").fetchall(),
            duckdb.aggregate(frame, "sum(v)", connection=con).fetchall(),
            duckdb.query_df(frame, "f", "FROM f, t ORDER BY v", connection=con).fetchall(),
            duckdb.execute("FROM t", connection=con) and duckdb.description(connection=con),
            duckdb.df(connection=con).to_dict(),
        ]

    expected, plain = answers(duckdb.connect()), duckdb.connect()
    massively_duck.install(device="none")
    assert answers(plain) == answers(duckdb.connect()) == expected


def test_the_librarys_own_connections_stay_plain(monkeypatch):
    from massively_duck import machine
    from massively_duck.client import opening
    from massively_duck.session.catalog import overloads

    opened, open_database = [], opening._open
    monkeypatch.setattr(opening, "_open", lambda *given, **nature: opened.append(1) or open_database(*given, **nature))
    massively_duck.install(**KERNELS)
    for cached in (machine._untouched, overloads._built_in_signatures):
        cached.cache_clear()
    assert duckdb.DecimalValue(1, 4, 1).type == "DECIMAL(4,1)" and machine.core_count()
    assert duckdb.connect().execute(SALES).execute(QUERY).fetchall() == TOTALS
    assert len(opened) == 1 and is_plain(original.connect())


def test_the_ipython_extension_loads_reloads_and_unloads(ipython):
    def run(cell):
        ipython.run_cell(cell).raise_error()

    run("from duckdb import connect, sql\nimport pyarrow as pa")
    for _ in range(2):
        run("%load_ext massively_duck")
        run("%reload_ext massively_duck")
        run("sales = pa.table({'v': [1, 2]}); con = connect(device='none', route='zonemap')")
        run("assert con.sql('SELECT sum(v) FROM sales').fetchall() == sql('SELECT sum(v) FROM sales').fetchall()")
        assert ipython.user_ns["con"].last_decision.route == "zonemap"
        run("%unload_ext massively_duck")
        assert is_plain(ipython.user_ns["connect"]()) and is_plain(duckdb.connect())


def test_duckdbs_submodules_are_ours_too():
    for found in pkgutil.iter_modules(duckdb.__path__):
        if found.name not in ("experimental", "filesystem") and not found.name.startswith("_"):  # That needs fsspec.
            assert importlib.import_module(f"massively_duck.{found.name}") is sys.modules[f"duckdb.{found.name}"]
    from massively_duck.value.constant import Value

    assert Value is duckdb.Value and massively_duck.udf is duckdb.udf
    with pytest.raises(ModuleNotFoundError, match=r"massively_duck\.nothing"):
        importlib.import_module("massively_duck.nothing")


@pytest.mark.parametrize("package", ["massively_duck", "duckdb"])
def test_spark_is_accelerated_by_its_import_or_by_install(package, monkeypatch):
    import pandas as pd

    def totals(package):
        sql = importlib.import_module(f"{package}.experimental.spark.sql")
        functions = importlib.import_module(f"{package}.experimental.spark.sql.functions")
        with_types = importlib.import_module(f"{package}.experimental.spark.sql.types")
        spark = sql.SparkSession.builder.appName("shop").getOrCreate()
        assert isinstance(spark, sql.SparkSession) and isinstance(spark.newSession(), sql.SparkSession)
        fields = {"region": with_types.StringType(), "amount": with_types.LongType()}
        schema = with_types.StructType([with_types.StructField(*field) for field in fields.items()])
        spark.sql(SALES + " UNION ALL SELECT NULL, 5")
        rows = spark.table("sales").groupBy("region").agg(functions.sum("amount")).orderBy("region").collect()
        decision = getattr(spark.conn, "last_decision", None)
        frame = spark.createDataFrame(pd.DataFrame({"region": ["a", "a"], "amount": [1, 2]}), schema)
        rows += frame.groupBy("region").count().collect()
        spark.stop()
        return [row.asDict() for row in rows], decision

    importlib.import_module("massively_duck.experimental")
    expected, decision = totals("duckdb")
    assert decision is None and expected[0]["region"] is None
    monkeypatch.setenv("MASSIVELY_DUCK_DEVICE", "cpu")
    monkeypatch.setenv("MASSIVELY_DUCK_ROUTE", "kernel")
    if package == "duckdb":
        massively_duck.install()
    rows, decision = totals(package)
    assert (rows, decision.route) == (expected, "kernel")
