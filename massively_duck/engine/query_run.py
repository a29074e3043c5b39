"""Runs a query's fragments in turn, each by zone maps or as kernels."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field

from massively_duck.engine.device_rows import ArrayRequest
from massively_duck.engine.executor import Executor, Tables
from massively_duck.engine.outcome import INTERPRETED, Outcome
from massively_duck.engine.program import FragmentProgram, QueryProgram
from massively_duck.physical.variants import Priced
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues


@dataclass(slots=True)
class Job:
    """One run's inputs. `by_zones` says for each fragment whether zone maps compute it."""

    program: QueryProgram
    by_zones: Sequence[bool]
    values: ParameterValues
    evaluator: Evaluator
    arrays: ArrayRequest | None = None  # Of its one fragment.
    priced: Mapping[FragmentProgram, Priced] = field(default_factory=dict)


class QueryRun:
    """Making one queues the first kernels. The caller may then do other work, and must `finish` or `abandon` it."""

    def __init__(self, executor: Executor, job: Job, tables: Tables, waits: bool) -> None:
        self._outcomes: list[Outcome] = []
        self._steps = _run(executor, job, tables, waits, self._outcomes)
        next(self._steps, None)

    def finish(self) -> list[Outcome]:
        for _ in self._steps:
            pass
        return self._outcomes

    def abandon(self) -> None:
        """Stops any kernels that still run."""
        self._steps.close()


def _run(
    executor: Executor, job: Job, tables: Tables, waits: bool, outcomes: list[Outcome]
) -> Generator[None, None, None]:
    """Pauses whenever kernels have been queued."""
    program, values, evaluator, tier = job.program, job.values, job.evaluator, None
    for fragment, zones in zip(program.fragments, job.by_zones, strict=True):
        if zones and fragment.zones is not None:
            outcomes.append(executor.run_zones(fragment.zones, tables, values, evaluator))
            continue
        priced = job.priced.get(fragment)
        if not program.has_run:
            fragment.lower(executor, tables, values, evaluator, priced)  # Which remembers a decline.
        with executor.start(fragment.plans, tables, values, evaluator, waits, priced) as run:
            yield
            outcome = run.finish(job.arrays)
        assert outcome.plan is not None
        fragment.keep_steps(outcome.plan)
        tier = tier if tier == INTERPRETED else outcome.tier
        outcomes.append(outcome)
    if tier is not None:
        program.has_run, program.is_compiled = True, tier != INTERPRETED
