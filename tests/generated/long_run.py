"""Compares many generated queries with plain DuckDB: python -m tests.generated.long_run --help

Compiling takes most of the time, so each query shape is run with many constants over several fillings of its tables.
Each difference is printed as a Python script that repeats it.
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import count
from random import Random

from tests.generated.forms import FAMILIES, FORMS
from tests.generated.queries import zone_friendly
from tests.generated.tables import LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES
from tests.generated.trial import Tally, run_trial, steps

SIZES = (MEDIUM_SIZES, SMALL_SIZES, MEDIUM_SIZES, LARGE_SIZES)


def run_shape(options, number):
    """Whether plans were checked, and the tally of one shape, which depends only on the seed and its number."""
    draw = Random(f"{options.seed} {number}")
    forms = FAMILIES.get(options.family, FORMS)
    form = zone_friendly if options.route == "zonemap" else forms[number % len(forms)]
    check_plans = {"on": True, "off": False, "both": draw.random() < 0.5}[options.check_plans]
    os.environ["MASSIVELY_DUCK_TIER"] = options.tier
    sizes = [draw.choice(SIZES[(number + number // len(forms) + n) % len(SIZES)]) for n in range(options.tables)]
    planned = steps(form, draw, sizes, options.runs)
    tally = run_trial(planned, options.device, options.route, check_plans, options.memory_limit)
    tally.failures = [f"# Shape {number} of seed {options.seed}\n{script}" for script in tally.failures]
    tally.declines = {reason: f"shape {number}: {detail}" for reason, detail in tally.declines.items()}
    return check_plans, tally


def run(options):
    """The tally of all shapes, and how many of its queries ran in the checking mode."""
    total, checked = Tally(), 0
    deadline, numbers = time.monotonic() + options.seconds, count(options.first_shape)
    last_shape = options.first_shape + options.shapes
    running = {}
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        while True:
            wanted = total.endings.total() < options.queries and time.monotonic() < deadline
            while wanted and len(running) < options.jobs and (number := next(numbers)) < last_shape:
                running[pool.submit(run_shape, options, number)] = number
            if not running:
                return total, checked
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                try:
                    check_plans, tally = future.result()
                except BrokenProcessPool:
                    total.failures.append(f"# A process crashed in one of the shapes {sorted(running.values())}")
                    print(total.failures[-1])
                    return total, checked
                del running[future]
                total.add(tally)
                checked += check_plans * tally.endings.total()
                print(*tally.failures, sep="\n", end="", flush=True)
                if sys.stderr.isatty():
                    print(f"{total.endings.total():,} queries", end="\r", file=sys.stderr)


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--family", choices=FAMILIES, help="draw only these forms")
    parser.add_argument("--seed", type=int, default=0, help="decides every table and query")
    parser.add_argument("--device", default="cpu", help="where kernels run")
    parser.add_argument("--route", default="kernel", choices=("kernel", "zonemap"), help="the route under test")
    parser.add_argument("--tier", default="compiled", choices=("compiled", "interpreted"), help="of the kernels")
    parser.add_argument("--check-plans", default="both", choices=("on", "off", "both"), help="the checking mode")
    parser.add_argument("--queries", type=int, default=20_000, help="start no shape after this many statements")
    parser.add_argument("--seconds", type=float, default=3600, help="start no shape after this long")
    parser.add_argument("--jobs", "--processes", type=int, default=os.cpu_count(), help="worker processes")
    parser.add_argument("--memory-limit", default="2GB", help="for each process")
    parser.add_argument("--tables", type=int, default=2, help="fillings of the tables for each shape")
    parser.add_argument("--runs", type=int, default=8, help="runs of 4 to 8 like variants for each filling")
    parser.add_argument("--first-shape", type=int, default=0, help="with --shapes 1, repeats a failure")
    parser.add_argument("--shapes", type=int, default=10**9, help="stop after this many")
    return parser.parse_args(arguments)


def main():
    options, start = parse(), time.monotonic()
    total, checked = run(options)
    for ending, queries in total.endings.most_common():
        print(f"{queries:8,} {ending}  {total.declines.get(ending, '')}")
    queries, seconds = total.endings.total(), time.monotonic() - start
    print(
        f"{queries:,} statements on {options.device} in {seconds:.0f} s, {checked:,} of them in the checking mode; "
        f"{len(total.failures)} differences"
    )
    return 1 if total.failures or not total.endings[options.route] else 0


if __name__ == "__main__":
    sys.exit(main())
