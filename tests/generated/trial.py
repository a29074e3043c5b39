"""Runs one generated query's series on both engines, and says how it went."""

import os
import traceback
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

from tests.generated.queries import write_template
from tests.generated.series import Series, Statement, interruption
from tests.generated.tables import Layout, create_tables
from tests.generated.verdict import judge
from tests.oracle import Pair


@dataclass
class Tally:
    endings: Counter = field(default_factory=Counter)  # queries, by route, reason for declining, or "raised"
    declines: dict = field(default_factory=dict)  # an example for each reason
    on_workers: int = 0  # queries that a cluster answered
    failures: list = field(default_factory=list)  # a script for each

    def add(self, other):
        self.endings += other.endings
        self.declines |= other.declines
        self.on_workers += other.on_workers
        self.failures += other.failures


def open_pair(device, route, check_plans, memory_limit):
    with mock.patch.dict(os.environ, MASSIVELY_DUCK_CHECK_PLANS=str(int(check_plans))):
        return Pair(device, route, memory_limit=memory_limit)


def steps(form, draw, sizes, runs):
    """Set-up statements as text and queries as `Statement`s: that many runs of variants for each size of table."""
    template = write_template(form, draw)
    series, layout = Series(template, draw), Layout.drawn(draw)
    yield f"set TimeZone = '{draw.choice(('UTC', 'America/New_York', 'Asia/Kolkata'))}'; set threads = 2"
    for rows in sizes:
        yield "drop table if exists temp.t"
        yield from create_tables(layout, draw, rows, template)
        yield series.ordinary
        for _ in range(runs):
            run = series.next_run()
            # Inside a run, so that the plan before it would fit the query after it.
            if draw.random() < 0.3:
                run.insert(-1, interruption(template, draw))
            yield from run
        # Again, to run through what the others have left in the caches.
        yield series.ordinary


def run_trial(steps, device, route, check_plans, memory_limit="2GB"):
    """Stops at the first difference. Its script holds all the steps before it, which made the caches what they are."""
    tally, done = Tally(), []
    with open_pair(device, route, check_plans, memory_limit) as pair:
        for step in steps:
            done.append(step)
            try:
                problem = _take(pair, step, tally)
            except Exception:
                problem = traceback.format_exc()
            if problem:
                tally.failures.append(_script(problem, done, (device, route, check_plans, memory_limit)))
                break
    return tally


def _take(pair, step, tally):
    if not isinstance(step, Statement):
        pair.run(step)
        return None
    # The first query has ordinary constants, so it must bind. Others may be at fault, on both engines alike.
    problem, ending = judge(pair, *step, must_bind=not tally.endings)
    tally.endings[ending] += 1
    tally.on_workers += ending == "kernel" and bool(pair.ours.last_decision.workers)
    if ending not in (pair.route, "raised", "undecided"):
        tally.declines[ending] = pair.ours.last_decision.detail
    return problem


def _script(problem, steps, arguments):
    lines = [
        *(f"# {line}" for line in problem.splitlines()),
        "import datetime",
        "from decimal import Decimal",
        "from math import inf, nan",
        "from tests.generated.trial import Statement, run_trial",
        "steps = [",
        *(f"    {step!r}," for step in steps),
        "]",
        f"print(*run_trial(steps, *{arguments!r}).failures)",
    ]
    return "\n".join(lines) + "\n"
