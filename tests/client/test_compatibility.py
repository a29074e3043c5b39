"""With a DuckDB whose private parts have changed, the package is plain DuckDB."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import massively_duck
from massively_duck.client import compatibility, inspection

PROGRAM = f"""
import pyarrow as pa
import massively_duck as md

frame = pa.table({{"v": [1, 2]}})
with md.connect(device="cpu", route="kernel", strict=True, memory_limit="1GB") as con:
    assert isinstance(con, md.Connection) and isinstance(con, duckdb.DuckDBPyConnection)
    assert con.execute("CREATE TABLE t AS FROM frame").pin("t").configure(route="auto").unpin() is con
    assert con.cursor().pin("t").execute("SELECT sum(v) FROM t").fetchall() == [(3,)]
    assert md.execute("FROM t", connection=con).fetchall() == [(1,), (2,)]
    assert con.explain("SELECT sum(v) FROM t").reason == "unsupported_duckdb" and con.last_decision is None
    assert con.resident().columns == {inspection.RESIDENT.names}
    assert con.resident().fetchall() == con.decisions().fetchall() == []
assert md.sql("SELECT sum(v) FROM frame").fetchall() == [(3,)]
assert md.load(duckdb.connect(), route="kernel").pin("t").execute("SELECT 1").fetchall() == [(1,)]
assert all(hasattr(md, name) for name in md.__all__)

md.install(route="kernel")
assert duckdb.connect(device="cpu").pin("t").execute("SELECT sum(v) FROM frame").fetchall() == [(3,)]
assert duckdb.default_connection().explain("SELECT 1").reason == "unsupported_duckdb"
md.uninstall()
assert type(duckdb.connect()) is duckdb.DuckDBPyConnection
"""


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("del duckdb._relation._ARROW_TABLE_COPY_WARNING", "_ARROW_TABLE_COPY_WARNING"),
        ("del duckdb.DuckDBPyConnection._register_collection", "_register_collection"),
        ("duckdb._relation._value_of = lambda marker, values, strict: None", "_value_of"),
    ],
)
def test_a_changed_part_gives_one_warning_and_plain_duckdb(change, part):
    script = f"import duckdb, duckdb._relation\n{change}\n{PROGRAM}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    (warning,) = done.stderr.splitlines()
    assert part in warning and "nothing is accelerated" in warning


def test_every_private_part_in_use_is_checked():
    assert compatibility.changed_part() is None
    source = "".join(path.read_text() for path in Path(massively_duck.__file__).parent.rglob("*.py"))
    used = re.findall(r"(?:\b_relation|\b_seam|\b_PlainRelation)\.(\w+)|raw\.(_[a-z]\w+)", source)
    checked = {name for parts in compatibility.PRIVATE_PARTS.values() for name in parts}
    assert len(used) > 20
    assert {"".join(names) for names in used} <= checked


def test_our_own_statements_do_not_read_the_callers_stream():
    with massively_duck.connect(device="cpu", route="kernel") as con:
        stream = pa.table({"k": ["a", "b"], "v": [1, 2]}).to_reader()  # noqa: F841
        with pytest.raises(massively_duck.CatalogException):
            con._session.connection.rows("FROM stream")
        assert con.execute("SELECT sum(v) FROM stream").fetchall() == [(3,)]
