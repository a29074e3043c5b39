"""Mixed statements from many threads on one database, for long: python -m tests.generated.soak --help

Each thread writes, alters and drops a table of its own, and asks queries of ever new shapes over it and over shared
ones. A plain database is given the same statements, and every answer is compared. Between rounds, when no statement
runs, the memory is measured: once the bounded caches are full it must grow no more. They take
over 10,000 statements to fill, so a much shorter run may fail on growth.
"""

import argparse
import gc
import os
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

import duckdb
import psutil

import massively_duck
from tests.generated.verdict import mismatch, outcome

SHARED = """
    create table facts as
    select range::int id, (hash(range) % 50)::int k, (hash(range, 1) % 1000)::int v, 's' || hash(range, 2) % 9 s
    from range(20000);
    create table names as select range::int k, 'n' || range % 7 as name from range(50)"""

FAULTS = ("internal_error", "planning_failed", "compile_failed", "device_error", "device_lost")
# The share by which memory may grow over half a run.
TOLERATED_GROWTH = 0.1


class Memory(NamedTuple):
    statements: int
    python_blocks: int
    process_bytes: int  # The plain database's too.
    device_bytes: int


class Report(NamedTuple):
    problems: list[str]
    endings: Counter
    memory: list[Memory]


def growth(memory, measure):
    """The last quarter's median over the second's, less one."""
    values, quarter = [getattr(each, measure) for each in memory], max(len(memory) // 4, 1)
    return statistics.median(values[-quarter:]) / statistics.median(values[-3 * quarter : -2 * quarter] or values) - 1


def number(draw, depth):
    if not depth or draw.random() < 0.4:
        return draw.choice(("id", "k", "v", "length(s)"))
    form = draw.choice(("({} + {})", "({} - {})", "greatest({}, {})", "coalesce({}, {})", "if(v > k, {}, {})"))
    return form.format(number(draw, depth - 1), number(draw, depth - 1))


def shape(draw):
    """A query with `{table}` and `{bound}` left open. Hardly any two are alike."""
    condition = f"{number(draw, 1)} {draw.choice(('<', '>=', '<>'))} {{bound}}"
    calls = ("sum({})", "min({})", "max({})", "count(distinct {})", "avg({})", "median({})")
    aggregates = ", ".join(draw.choice(calls).format(number(draw, 2)) for _ in range(draw.randint(1, 3)))
    return draw.choice(
        (
            f"select {aggregates} from {{table}} where {condition}",
            f"select s, {aggregates} from {{table}} where {condition} group by s order by s",
            f"select name, {aggregates} from {{table}} join names using (k) where {condition} group by name order by 1",
            f"select {aggregates} from {{table}} where k in (select k from facts where {condition} and id < 40)",
            f"select id, {number(draw, 2)} x from {{table}} where {condition} order by x, id limit 5",
            f"select max(r), sum(r) from (select rank() over (partition by s order by {number(draw, 2)}) r "
            f"from {{table}} where {condition})",
        )
    )


class Worker:
    """What it sends depends only on the seed and its number."""

    def __init__(self, ours, plain, name, seed):
        self.ours, self.plain, self.name, self.draw = ours.cursor(), plain.cursor(), name, Random(f"{seed} {name}")
        self.differences, self.shapes = [], [shape(self.draw)]
        self.sent = self.tables = self.next_id = 0
        self.table = None
        self.replace_table()

    def run_until(self, statements):
        steps = (*[self.repeat] * 10, *[self.new_shape] * 4, *[self.write] * 3, self.transact, self.replace_table)
        while self.sent < statements:
            self.draw.choice(steps)()

    def send(self, sql):
        expected, actual = (outcome(engine, sql) for engine in (self.plain, self.ours))
        problem = repr(expected) if isinstance(expected, duckdb.Error) else mismatch(expected, actual, sql)
        if problem:
            self.differences.append(f"{self.name}, statement {self.sent}: {problem}\n{sql}")
        self.sent += 1

    def close(self):
        self.ours.close()
        self.plain.close()
        return self.differences

    def ask(self, text):
        table = self.table if self.draw.random() < 0.7 else "facts"
        self.send(text.format(table=table, bound=self.draw.randrange(500)))

    def repeat(self):
        self.ask(self.draw.choice(self.shapes))

    def new_shape(self):
        self.shapes = [*self.shapes[-3:], shape(self.draw)]
        self.ask(self.shapes[-1])

    def rows(self):
        start, self.next_id = self.next_id, self.next_id + self.draw.choice((1, 30, 1000))
        spread = self.draw.choice((100, 1000, 100_000))
        return f"""select range::int id, (hash(range) % 60)::int k, nullif(hash(range, 3) % {spread}, 7)::int v,
            's' || hash(range, 4) % {spread // 10} s from range({start}, {self.next_id})"""

    def write(self):
        table, bound = self.table, self.draw.randrange(50)
        match self.draw.randrange(5):
            case 0:
                self.send(f"update {table} set v = v + 1 where k = {bound}")
            case 1:
                self.send(f"delete from {table} where k = {bound}")
            case 2:
                self.send(f"alter table {table} alter v type {self.draw.choice(('integer', 'bigint'))}")
            case _:
                self.send(f"insert into {table} {self.rows()}")

    def transact(self):
        self.send("begin")
        self.send(f"insert into {self.table} {self.rows()}")
        self.repeat()
        self.send(self.draw.choice(("commit", "rollback")))

    def replace_table(self):
        if self.table is not None:
            self.send(f"drop table {self.table}")
        self.tables += self.draw.random() < 0.7  # Or else the name comes back.
        self.table = f"{self.name}_{self.tables}"
        self.send(f"create table {self.table} as {self.rows()}")


def count_decisions(connection):
    """Counts each route, or DuckDB's reason, as decisions are made. The history keeps only the latest."""
    history, lock, endings = connection._router._history, threading.Lock(), Counter()
    add = history.add

    def count(decision):
        ending = decision.reason if decision.route == "duckdb" else decision.route
        with lock:
            endings[f"{ending}: {decision.detail}" if ending in FAULTS else ending] += 1
        add(decision)

    history.add = count
    return endings


def run(options, on_round=lambda memory: None):
    threads_before, memory = set(threading.enumerate()), []
    settings = {"device": options.device, "route": options.route, "memory_limit": options.memory_limit}
    with massively_duck.connect(**settings) as ours, duckdb.connect() as plain:
        budget, endings = ours._engine.device.budget, count_decisions(ours)
        for engine in (ours, plain):
            engine.execute(SHARED)
        workers = [Worker(ours, plain, f"t{each}", options.seed) for each in range(options.threads)]
        with ThreadPoolExecutor(options.threads) as pool:
            for done in range(1, options.rounds + 1):
                each = -(-options.statements * done // (options.rounds * options.threads))
                list(pool.map(Worker.run_until, workers, [each] * len(workers)))
                ours._engine.settle()
                gc.collect()
                sent = sum(worker.sent for worker in workers)
                memory.append(Memory(sent, sys.getallocatedblocks(), psutil.Process().memory_info().rss, budget.used))
                on_round(memory[-1])
        problems = [difference for worker in workers for difference in worker.close()]
    gc.collect()
    problems += [ending for ending in endings if ending.startswith(FAULTS)]
    problems += [f"The thread {each.name} outlives the database." for each in {*threading.enumerate()} - threads_before]
    if budget.used:
        problems.append(f"{budget.used:,} bytes on the device outlive the database.")
    return Report(problems, endings, memory)


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="decides each thread's statements, but not their turns")
    parser.add_argument("--device", default="cpu", help="where kernels run")
    parser.add_argument("--route", default="kernel", choices=("kernel", "auto"), help="the route under test")
    parser.add_argument("--tier", default="interpreted", choices=("compiled", "interpreted"), help="of the kernels")
    parser.add_argument("--statements", type=int, default=50_000, help="of all threads together")
    parser.add_argument("--threads", type=int, default=16, help="each with a cursor of its own")
    parser.add_argument("--rounds", type=int, default=20, help="the memory is measured after each")
    parser.add_argument("--memory-limit", default="1GB", help="of the device")
    return parser.parse_args(arguments)


def main():
    options, start = parse(), time.monotonic()
    os.environ["MASSIVELY_DUCK_TIER"] = options.tier
    print(*(f"{name:>15}" for name in Memory._fields))
    problems, endings, memory = run(options, lambda found: print(*(f"{each:15,}" for each in found), flush=True))
    for measure in ("python_blocks", "process_bytes"):
        if (grown := growth(memory, measure)) > TOLERATED_GROWTH:
            problems.append(f"{measure} grew by {grown:.0%}.")
    print(*problems, *(f"{count:8,} {ending}" for ending, count in endings.most_common()), sep="\n")
    print(f"{memory[-1].statements:,} statements in {time.monotonic() - start:.0f} s; {len(problems)} problems")
    return 1 if problems or (options.route == "kernel" and not endings["kernel"]) else 0


if __name__ == "__main__":
    sys.exit(main())
