"""Runs each script in cases/ on both engines, comparing rows, names, types and the class of errors.

Each query runs as a first run, as a repeat, with other constants, and as written once more. On the kernel route a
kernel must answer every one of those runs; on the others, a query that DuckDB answered gets no other constants. A
comment above a statement changes what is expected:

    -- fails            it raises, and on the kernel route a kernel meets the failure
    -- duckdb: REASON   the kernel route declines it; remove the mark when that changes
    -- webgpu: REASON   a WebGPU device serves it all the same
    -- portable: REASON a WebGPU device with Metal's limits declines it
    -- zonemap          on the zone-map route, zone maps must answer it
    -- auto             under `auto`, repeating it must lead to an accelerated route
    -- writes           it starts like a query, but runs once and on any route
    -- fixed: REASON    it runs with no other constants
"""

import re
import time
from pathlib import Path
from typing import NamedTuple

import duckdb
import pytest

from tests.oracle import Pair
from tests.variants import variants

CASES = Path(__file__).parent / "cases"
SCRIPTS = sorted(CASES.glob("*.sql"))
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)

FAULTS = {"no_device", "out_of_memory", "compile_failed", "device_error", "internal_error", "device_lost"}
PATIENCE_S = 60
INTERPRETED_ON_THE_EMULATOR = {
    *("above_many_groups", "aggregate_picked_values", "distinct_mixed_aggregates", "group_every_cardinality"),
    *("join_sorted", "null_mask_unaligned_appends", "string_like_escapes", "topk_plain_rows", "window_range_null_keys"),
}
assert {script.stem for script in SCRIPTS} >= INTERPRETED_ON_THE_EMULATOR


class Statement(NamedTuple):
    line: int
    sql: str
    marks: frozenset[str]

    @property
    def is_query(self):
        return (
            self.sql.upper().startswith(("SELECT", "WITH", "FROM", "SUMMARIZE", "UNPIVOT"))
            and "writes" not in self.marks
        )


def read_script(path):
    """A statement ends with a semicolon at the end of a line."""
    statements, lines, marks = [], [], set()
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if mark := re.fullmatch(r"-- (fails|zonemap|auto|writes|(?:duckdb|webgpu|portable|fixed)(?=: ))(: .+)?", line):
            marks.add(mark[1])
        elif line and not line.startswith("--"):
            lines.append(line)
            if line.endswith(";"):
                statements.append(Statement(number, "\n".join(lines), frozenset(marks)))
                lines, marks = [], set()
    assert not lines, f"{path.name} ends without a semicolon"
    return statements


def run_script(path, device, route, patience_s=PATIENCE_S, opposite=frozenset()):
    """A mark in `opposite` adds the mark `duckdb`, or takes it away."""
    failures = []
    with Pair(device, route) as pair:
        for statement in read_script(path):
            if statement.marks & opposite:
                statement = statement._replace(marks=statement.marks ^ {"duckdb"})
            try:
                run_statement(pair, statement, patience_s)
            except (AssertionError, pytest.fail.Exception) as failure:
                failures.append(f"{path.name}:{statement.line}: {failure}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


def run_statement(pair, statement, patience_s):
    check_as_written(pair, statement)
    if not statement.is_query or pair.route == "duckdb":
        return
    check_as_written(pair, statement)
    if pair.route == "auto" and "auto" in statement.marks:
        repeat_until_accelerated(pair, statement.sql, patience_s)
    if "fixed" in statement.marks or (pair.route != "kernel" and left_to_duckdb(pair)):
        return
    if others := variants(statement.sql):
        for sql in others:
            check_variant(pair, sql, statement)
        check_as_written(pair, statement)


def left_to_duckdb(pair):
    return pair.ours.last_decision is None or pair.ours.last_decision.route == "duckdb"


def required_route(pair, statement):
    if not statement.is_query or "duckdb" in statement.marks or pair.route == "auto":
        return None
    return pair.route if pair.route != "zonemap" or "zonemap" in statement.marks else None


def check_as_written(pair, statement):
    before, route = pair.ours.last_decision, required_route(pair, statement)
    if "fails" in statement.marks:
        pair.check_fails(statement.sql, in_kernel=route == "kernel")
    else:
        pair.check(statement.sql, route)
    decision = pair.ours.last_decision
    if pair.route == "kernel" and "duckdb" in statement.marks and decision is not before:
        assert decision.route == "duckdb", f"marked as declined, but served\n{statement.sql}"
        assert decision.reason not in FAULTS, f"marked as declined, but a fault\n{decision}"


def check_variant(pair, sql, statement):
    """Other constants may bring an error or take one away, so DuckDB says which to expect."""
    route = required_route(pair, statement)
    try:
        pair.check(sql, route)
    except duckdb.Error as error:
        failure = duckdb_failure(pair.plain, sql)
        assert failure, f"only we raised {error!r}\n{sql}"
        pair.check_fails(sql, in_kernel=route == "kernel" and failure == "running")


def duckdb_failure(plain, sql):
    """The stage at which the query fails, if it does."""
    stage = "binding"
    try:
        relation = plain.sql(sql)
        stage = "running"
        relation.to_arrow_table()
    except duckdb.Error:
        return stage
    return None


def repeat_until_accelerated(pair, sql, patience_s):
    deadline = time.monotonic() + patience_s
    while (decision := pair.check(sql, route=None)).route == "duckdb":
        assert time.monotonic() < deadline, f"never accelerated under auto\n{sql}\n{decision}"


@each_script
def test_kernel_route(script, device, tier):
    if (device, tier) == ("emulator", "interpreted") and script.stem not in INTERPRETED_ON_THE_EMULATOR:
        pytest.skip("Each of the interpreter's branches switches every fibre, so the emulator takes a sample.")
    run_script(script, device, "kernel")


@each_script
@pytest.mark.parametrize("zone_device", ["none", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_zonemap_route(script, zone_device):
    run_script(script, zone_device, "zonemap")


@each_script
@pytest.mark.parametrize("route", ["auto", "duckdb"])
def test_other_routes(script, route):
    run_script(script, "auto", route)


@pytest.mark.gpu
def test_auto_route_on_a_gpu():
    run_script(CASES / "auto_large_tables.sql", "cuda", "auto")


@pytest.mark.parametrize(
    ("route", "text", "complaint"),
    [
        ("kernel", "SELECT string_agg(s, ',') FROM t;", "expected kernel"),
        ("kernel", "-- duckdb: no longer\nSELECT count(s) FROM t;", "marked as declined, but served"),
        ("kernel", "-- fails\nSELECT string_agg(s::INTEGER, ',') FROM t;", "no kernel met the failure"),
        ("kernel", "-- fails\nSELECT sum(absent) FROM t;", "no kernel met the failure"),
        ("zonemap", "-- zonemap\nSELECT s, count(*) FROM t GROUP BY s;", "expected zonemap"),
        ("auto", "-- auto\nSELECT string_agg(s, ',') FROM t;", "never accelerated"),
    ],
)
def test_a_script_fails_when_the_wrong_route_answers(tmp_path, route, text, complaint):
    script = tmp_path / "wrong.sql"
    script.write_text(f"CREATE TABLE t AS SELECT 'a' AS s;\n{text}\n")
    with pytest.raises(pytest.fail.Exception, match=rf"wrong\.sql:\d: {complaint}"):
        run_script(script, "cpu", route, patience_s=0)


def test_variants_change_parameters_first_and_never_an_ordinal():
    form = (
        "SELECT 'é', round(x, {}) FROM t WHERE d < DATE '2020-01-{}' AND s LIKE '{}%' AND v > -{} ORDER BY 2 LIMIT {}"
    )
    parameters = [("09", "b", "1.24", 99), ("08", "c", "1.23", 98), ("07", "d", "0.91", 72)]
    assert variants(form.format(1, 10, "a", "1.25", 100)) == [
        *(form.format(1, *each) for each in parameters),
        *(form.format(digits, *each) for digits, each in enumerate(parameters, 2)),
    ]
