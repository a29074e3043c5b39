"""Runs one statement on both engines, where an error is an answer too."""

import duckdb

from massively_duck.cli.bench.compare import Answer, difference


def outcome(connection, sql):
    """An `Answer`, None for a statement with no result, or the error."""
    try:
        relation = connection.sql(sql)
        return None if relation is None else Answer.of(relation)
    except duckdb.Error as error:
        return error.with_traceback(None)


def mismatch(expected, actual, sql):
    """How two outcomes differ, or None."""
    if isinstance(expected, Answer) and isinstance(actual, Answer):
        return difference(expected, actual, sql)
    if type(expected) is type(actual):
        return None
    wanted, found = (
        f"{each.table.num_rows} rows" if isinstance(each, Answer) else repr(each) for each in (expected, actual)
    )
    return f"expected {wanted}, got {found}"


def may_narrow_a_sum_too_far(connection, sql, expected):
    """DuckDB 2.0.1 bounds the rows of an outer join with an empty side too low. A sum then wraps, or fails a cast."""
    if not isinstance(expected, Answer):
        return isinstance(expected, duckdb.ConversionException)
    [(_, plan)] = connection.sql(f"explain {sql}").fetchall()
    return "sum_no_overflow" in plan and "Empty Result" in plan


def outcome_without_statistics(connection, sql):
    connection.execute("set disabled_optimizers = 'statistics_propagation'")
    try:
        return outcome(connection, sql)
    finally:
        connection.execute("reset disabled_optimizers")


def judge(pair, sql):
    """What is wrong with our answer or None, and the route that gave it, the reason for a decline, or "raised"."""
    expected, actual = outcome(pair.plain, sql), outcome(pair.ours, sql)
    problem = mismatch(expected, actual, sql)
    if problem and isinstance(actual, Answer) and may_narrow_a_sum_too_far(pair.plain, sql, expected):
        expected = outcome_without_statistics(pair.plain, sql)
        problem = mismatch(expected, actual, sql)
    if isinstance(expected, duckdb.BinderException | duckdb.ParserException):
        return f"the generator wrote bad SQL: {expected}", "raised"
    if isinstance(expected, duckdb.Error):
        return problem, "raised"
    decision = pair.ours.last_decision
    if decision is None or decision.sql != sql:
        return problem, "undecided"
    if decision.reason in ("internal_error", "compile_failed", "device_error", "device_lost"):
        problem = problem or decision.detail
    return problem, decision.reason if decision.route == "duckdb" else decision.route
