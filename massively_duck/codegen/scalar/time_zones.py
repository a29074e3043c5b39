"""Moving between instants and local times, by a table of a zone's offsets that is found by asking DuckDB."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.codegen.arguments import Constant
from massively_duck.codegen.exact import affine, computed, divided
from massively_duck.codegen.ir import I32, I64, U32, load, select
from massively_duck.codegen.pipeline import Context, Row
from massively_duck.codegen.scalar.constants import known_text
from massively_duck.codegen.scalar.temporal import DAY, elapsed, finite, is_gregorian
from massively_duck.codegen.values import Value
from massively_duck.plan.arrays import to_arrow
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, Const, Expr, Ref
from massively_duck.plan.render_expression import expression_sql
from massively_duck.plan.types import BIGINT, TIMESTAMP, TIMESTAMPTZ, VARCHAR
from massively_duck.storage.encoding.unpack import as_numpy, contiguous

# A period is 2^17 seconds, a day and a half. No zone has changed its offset twice in under four days.
_PERIOD_BITS = 17
# In seconds. No offset changed before 1800, and from 2100 the rules repeat with the calendar, every 400 years.
_FIRST, _REPEATS_FROM, _CYCLE = -62_091 * DAY, 47_482 * DAY, 146_097 * DAY
_LAST = _REPEATS_FROM + _CYCLE
# The bits of a change's time that each question to DuckDB settles, and the times at which the whole table is checked.
_SEARCH_BITS, _SAMPLES = (6, 6, 5), 256

Seconds = NDArray[Any]


class _Offsets(NamedTuple):
    """From the period `first` on: each one's offset at its start, and the second at which it becomes the next's."""

    first: int
    offsets: Constant
    changes: Constant


def shift_of(call: Call) -> Call:
    """The microseconds by which a function of the placeholder moves it."""
    (placeholder,) = call.refs
    return Call("-", tuple(Call("epoch_us", (each,), BIGINT) for each in (call, placeholder)), BIGINT)


def _ask(evaluator: Evaluator, function: Call, seconds: Seconds) -> Seconds:
    (column,) = function.refs
    domain = pa.Table.from_arrays([to_arrow(seconds.ravel() * 10**6, None, column.type)], ["x"])
    found = evaluator.evaluate(expression_sql(shift_of(function), {column: f"CAST(x AS {column.type.sql})"}), domain)
    return as_numpy(contiguous(found.column(0)), "i8").reshape(seconds.shape)


def _folded(seconds: Seconds) -> Seconds:
    return np.where(seconds >= _LAST, (seconds - _REPEATS_FROM) % _CYCLE + _REPEATS_FROM, np.maximum(seconds, _FIRST))


def _tabulate(ask: Callable[[Seconds], Seconds], low: int, high: int) -> _Offsets | None:
    """For the seconds from `low` to `high`. None where DuckDB raises an error, or has a calendar that is not ours."""
    first = max(min(low, _REPEATS_FROM) if high >= _LAST else low, _FIRST) >> _PERIOD_BITS
    starts = np.arange(first, (min(max(high, _FIRST), _LAST) >> _PERIOD_BITS) + 2, dtype="i8") << _PERIOD_BITS
    samples = np.linspace(low, high, _SAMPLES).astype("i8")
    try:
        offsets, sampled = np.split(ask(np.concatenate([starts, samples])), [len(starts)])
        if np.abs(offsets).max() >= DAY * 10**6 or (offsets % 10**6).any():
            return None
        changing = np.flatnonzero(np.diff(offsets))
        last_before, left = starts[changing], _PERIOD_BITS
        for bits in _SEARCH_BITS if len(changing) else ():
            left -= bits
            found = ask(last_before[:, None] + (np.arange(1, 1 << bits) << left))
            last_before += (found == offsets[changing, None]).sum(axis=1) << left
    except duckdb.InterruptException:
        raise
    except duckdb.Error:
        return None
    changes = starts.copy()
    changes[changing] = last_before + 1
    periods = (_folded(samples) >> _PERIOD_BITS) - first
    if (offsets[periods + (_folded(samples) >= changes[periods])] != sampled).any():
        return None
    return _Offsets(first, Constant((offsets // 10**6).astype("i4")), Constant(changes))


def _offsets(context: Context, function: Call, low: int, high: int) -> _Offsets | None:
    make = partial(_tabulate, partial(_ask, context.evaluator, function), low, high)
    return context.reuse(("offsets", function, low, high, context.evaluator.settings.fingerprint), make)


def _whole_periods(low: int, high: int) -> tuple[int, int]:
    """Around these seconds, so that a table outlasts most appends."""
    return low >> _PERIOD_BITS << _PERIOD_BITS, high | (1 << _PERIOD_BITS) - 1


def _convert(row: Row, function: Call, moment: Expr) -> Value | None:
    """`function` is of a placeholder for `moment`."""
    ir, value = row.ir, finite(row, moment)
    if value is None:
        return None
    seconds = divided(ir, value, 10**6, "floor", BIGINT)
    low, high = _whole_periods(seconds.low, seconds.high)
    table = _offsets(row.context, function, low, high)
    if table is None:
        return None
    least, greatest = (int(end(table.offsets.data)) * 10**6 for end in (np.min, np.max))
    if least == greatest:
        return affine(ir, value, function.type, add=least)
    at = seconds.term.to(I64)
    if high >= _LAST:
        at = ir.let(I64, select(at >= _LAST, (at - _REPEATS_FROM) % _CYCLE + _REPEATS_FROM, at), "second")
    if low < _FIRST:
        at = ir.let(I64, select(at < _FIRST, _FIRST, at), "second")
    period = ir.let(U32, select(value.null, 0, (at >> _PERIOD_BITS) - ir.scalar("first", I64, table.first)), "period")
    has_changed = at >= load(ir.array("changes", I64, table.changes, len(table.changes.data)), period)
    offset = load(ir.array("offsets", I32, table.offsets, len(table.offsets.data)), period + has_changed.to(U32))
    moved = value.term.to(I64) + offset.to(I64) * 10**6
    return computed(ir, function.type, moved, value.null, value.low + least, value.high + greatest)


def _cast(row: Row, call: Call) -> Value | None:
    source, target = call.args[0].type, call.type
    if {source, target} == {TIMESTAMP, TIMESTAMPTZ}:
        return _convert(row, Call("cast", (Ref(0, source),), target), call.args[0])
    is_through_timestamp = (source.name, target.name) in _THROUGH_TIMESTAMP and finite(row, call.args[0]) is not None
    local = Call("cast", call.args, TIMESTAMP)
    return row.evaluate(Call(call.name, (local,), target)) if is_through_timestamp else None


_THROUGH_TIMESTAMP = {
    *((name, "TIMESTAMPTZ") for name in ("DATE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")),
    *(("TIMESTAMPTZ", name) for name in ("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")),
}


def _at_time_zone(row: Row, call: Call) -> Value | None:
    if len(call.args) != 2 or call.args[1].type not in (TIMESTAMP, TIMESTAMPTZ):
        return None
    zone, moment = known_text(row, call.args[0]), call.args[1]
    function = Call(call.name, (Const(zone, VARCHAR), Ref(0, moment.type)), call.type)
    return None if zone is None else _convert(row, function, moment)


def _subtract(row: Row, call: Call) -> Value | None:
    """DuckDB counts the zone's own days between two instants, which are plain days while its offset stays the same."""
    if [arg.type for arg in call.args] != [TIMESTAMPTZ, TIMESTAMPTZ] or not is_gregorian(row.context):
        return None
    end, start = (finite(row, arg) for arg in call.args)
    if end is None or start is None:
        return None
    # With a year to spare, a zone with summer time gets a derived column at once, which appended rows cannot defeat.
    low, high = _whole_periods(min(end.low, start.low) // 10**6, max(end.high, start.high) // 10**6 + 366 * DAY)
    table = _offsets(row.context, Call("cast", (Ref(0, TIMESTAMPTZ),), TIMESTAMP), low, high)
    return None if table is None or np.ptp(table.offsets.data) else elapsed(row.ir, end, start)


FUNCTIONS = {"cast": _cast, "try_cast": _cast, "timezone": _at_time_zone, "-": _subtract}
