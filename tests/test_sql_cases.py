"""Runs each script in cases/ on both engines, comparing rows, names, types and the class of errors.

On the kernel route, every query must be answered by a kernel. A comment above a statement changes what is expected:

    -- fails            it raises
    -- duckdb: REASON   DuckDB may answer it
    -- zonemap          on the zone-map route, zone maps must answer it
"""

import re
from pathlib import Path
from typing import NamedTuple

import pytest
from oracle import Pair

SCRIPTS = sorted((Path(__file__).parent / "cases").glob("*.sql"))
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)


class Statement(NamedTuple):
    line: int
    sql: str
    marks: frozenset[str]

    def required_route(self, route):
        if not self.sql.upper().startswith(("SELECT", "WITH", "FROM")) or "duckdb" in self.marks:
            return None
        return route if route == "kernel" or route in self.marks else None


def read_script(path):
    """A statement ends with a semicolon at the end of a line."""
    statements, lines, marks = [], [], set()
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if mark := re.fullmatch(r"-- (fails|zonemap|duckdb(?=: ))(: .+)?", line):
            marks.add(mark[1])
        elif line and not line.startswith("--"):
            lines.append(line)
            if line.endswith(";"):
                statements.append(Statement(number, "\n".join(lines), frozenset(marks)))
                lines, marks = [], set()
    assert not lines, f"{path.name} ends without a semicolon"
    return statements


def run_script(path, device, route):
    failures = []
    with Pair(device, route) as pair:
        for statement in read_script(path):
            try:
                if "fails" in statement.marks:
                    pair.check_fails(statement.sql)
                else:
                    pair.check(statement.sql, statement.required_route(route))
            except (AssertionError, pytest.fail.Exception) as failure:
                failures.append(f"{path.name}:{statement.line}: {failure}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@each_script
def test_kernel_route(script, device):
    run_script(script, device, "kernel")


@each_script
@pytest.mark.parametrize("zone_device", ["none", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_zonemap_route(script, zone_device):
    run_script(script, zone_device, "zonemap")


@each_script
@pytest.mark.parametrize("route", ["auto", "duckdb"])
def test_other_routes(script, route):
    run_script(script, "auto", route)


def test_a_fallback_fails_a_script(tmp_path):
    script = tmp_path / "fallback.sql"
    script.write_text("CREATE TABLE t AS SELECT 'a' AS s;\nSELECT string_agg(s, ',') FROM t;\n")
    with pytest.raises(pytest.fail.Exception, match=r"fallback\.sql:2: expected kernel"):
        run_script(script, "cpu", "kernel")
