"""An error about a user's value is DuckDB's to raise, and no fault of ours."""

import duckdb
import pytest

import massively_duck


@pytest.mark.parametrize(
    ("condition", "message"), [("s like 'n!' escape '!'", "escape"), ("date_diff('day', tm, tm) > 0", "day")]
)
def test_an_argument_that_duckdb_rejects_is_no_internal_error(caplog, condition, message):
    con = massively_duck.connect(device="cpu", route="kernel")
    con.execute("create table t as select 'n' || i % 5 as s, make_time(i % 9, 0, 0) tm from range(100) r(i)")
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"select count(*) from t where {condition}").fetchall()
    assert con.last_decision.reason == "check_failed"
    assert not caplog.records
