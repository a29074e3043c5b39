"""A join: index the build side, then let the probe side's pipeline look into it."""

from __future__ import annotations

from massively_duck.execute.appending import materialise
from massively_duck.execute.run import Run
from massively_duck.kernels.hash_tables import Sizing
from massively_duck.kernels.join_index import JoinIndex, build_index
from massively_duck.kernels.pipeline import NeedsRowNumbers, Pipeline
from massively_duck.kernels.probes import Probe
from massively_duck.plan.operators import Join


def join(run: Run, node: Join, probe: Pipeline, build: Pipeline, build_rows: float) -> Pipeline:
    attempts = run.attempts()
    next(attempts)
    try:
        index = _index(run, node, probe, build, build_rows)
    except NeedsRowNumbers:
        next(attempts)
        build = materialise(run, build, node.right.output, build_rows)
        index = _index(run, node, probe, build, build.extent.rows)
    # Keys that turn out not to repeat spare the probe its loop, and keep its rows' numbers.
    if index.repeats is not None and node.kind in ("inner", "left") and run.read(index.repeats) == [0]:
        index.links = None
    return Probe(node, index, build).attach(probe)


def _index(run: Run, node: Join, probe: Pipeline, build: Pipeline, build_rows: float) -> JoinIndex:
    sizing = Sizing(run)
    for _ in run.attempts():
        index = build_index(run, sizing, node, probe, build, build_rows)
        if sizing.settled():
            break
    return index
