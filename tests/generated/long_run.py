"""Compares many generated queries with plain DuckDB: python -m tests.generated.long_run --help

Compiling takes most of the time, so each query shape is run with many literals over several fillings of its tables.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from itertools import count
from random import Random

from tests.generated.queries import FORMS, write_query, zone_friendly
from tests.generated.tables import LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES, Layout, create_tables
from tests.generated.verdict import judge
from tests.oracle import Pair

SIZES = (MEDIUM_SIZES, SMALL_SIZES, MEDIUM_SIZES, LARGE_SIZES)


@dataclass
class Tally:
    endings: Counter = field(default_factory=Counter)
    declines: dict = field(default_factory=dict)  # An example for each reason.
    failures: list = field(default_factory=list)


def run_shape(options, number):
    """One shape's queries, which depend on nothing but the seed and the shape's number."""
    seed, tally = f"{options.seed} {number}", Tally()
    draw = Random(seed)
    form = zone_friendly if options.route == "zonemap" else FORMS[number % len(FORMS)]
    layout = Layout.drawn(draw)
    with Pair(options.device, options.route, memory_limit=options.memory_limit) as pair:
        pair.run(f"set TimeZone = '{draw.choice(('UTC', 'America/New_York', 'Asia/Kolkata'))}'")
        pair.run("set threads = 2")
        for filling in range(options.tables):
            texts = (write_query(form, Random(f"{seed} shape"), draw) for _ in range(options.literals))
            queries = list(dict.fromkeys(texts))
            rows = draw.choice(SIZES[(number // len(FORMS) + filling) % len(SIZES)])
            tables = create_tables(layout, draw, rows, queries[0])
            for statement in tables:
                pair.run(statement)
            # The first comes again, to run through what the others have left in the caches.
            for position, sql in enumerate([*queries, queries[0]]):
                problem, ending = judge(pair, sql)
                tally.endings[ending] += position < len(queries)
                if problem:
                    script = ";\n".join([*tables, sql])
                    tally.failures.append(f"-- shape {number}: {problem}\n{script};\n")
                    return tally
                if ending not in (options.route, "raised", "undecided"):
                    tally.declines[ending] = f"shape {number}: {pair.ours.last_decision.detail}"
    return tally


def run(options):
    total, deadline, numbers = Tally(), time.monotonic() + options.seconds, count(options.first_shape)
    last_shape = options.first_shape + options.shapes
    running = {}
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        while True:
            wanted = total.endings.total() < options.queries and time.monotonic() < deadline
            while wanted and len(running) < options.processes and (number := next(numbers)) < last_shape:
                running[pool.submit(run_shape, options, number)] = number
            if not running:
                return total
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                try:
                    tally = future.result()
                except BrokenProcessPool:
                    total.failures.append(f"-- a process crashed in one of the shapes {sorted(running.values())}")
                    print(total.failures[-1])
                    return total
                del running[future]
                total.endings += tally.endings
                total.declines |= tally.declines
                total.failures += tally.failures
                print(*tally.failures, sep="\n", end="", flush=True)
                if sys.stderr.isatty():
                    print(f"{total.endings.total():,} queries", end="\r", file=sys.stderr)


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="decides every table and query")
    parser.add_argument("--device", default="cpu", help="where kernels run")
    parser.add_argument("--route", default="kernel", choices=("kernel", "zonemap"), help="the route under test")
    parser.add_argument("--queries", type=int, default=20_000, help="stop after this many")
    parser.add_argument("--seconds", type=float, default=3600, help="start no shape after this long")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="shapes run at once")
    parser.add_argument("--memory-limit", default="2GB", help="for each process")
    parser.add_argument("--tables", type=int, default=3, help="fillings of the tables for each shape")
    parser.add_argument("--literals", type=int, default=12, help="draws of literals for each filling")
    parser.add_argument("--first-shape", type=int, default=0, help="with --shapes 1, repeats a failure")
    parser.add_argument("--shapes", type=int, default=10**9, help="stop after this many")
    return parser.parse_args(arguments)


def main():
    options, start = parse(), time.monotonic()
    total = run(options)
    for ending, queries in total.endings.most_common():
        print(f"{queries:8,} {ending}  {total.declines.get(ending, '')}")
    queries, seconds = total.endings.total(), time.monotonic() - start
    print(f"{queries:,} queries on {options.device} in {seconds:.0f} s, {len(total.failures)} differences")
    return 1 if total.failures or not total.endings[options.route] else 0


if __name__ == "__main__":
    sys.exit(main())
