"""The fused kernel of one pipeline: a loop over tiles, in which each step narrows the rows that the next one sees."""

from __future__ import annotations

from massively_duck.codegen.arguments import Argument, Constant, Length, Scalar
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.ir import BOOL, ROW, TRUE, U32, Effect, Program, Scan, Sink, Stage, Term, both
from massively_duck.codegen.liveness import Liveness
from massively_duck.codegen.pipeline import Context, Expansion, Pipeline, Row
from massively_duck.codegen.values import is_true
from massively_duck.storage.column import ZONE_ROWS, padded


class RowProgram:
    """Once made, it stands at a row that has passed every step. The sink writes on from there, then calls `finish`."""

    def __init__(self, context: Context, pipeline: Pipeline) -> None:
        self.ir = ir = Builder(context.failure_flag)
        self.pipeline = pipeline
        self.reserves: Term | None = None
        self.keeps_tiles = False  # The sink does best where each thread has consecutive rows.
        self._sinks: list[Sink] = []
        self._filters: list[Stage] = []
        steps = list(pipeline.steps)
        while steps and not isinstance(step := steps[0], Expansion):
            keep = is_true(Row(context, ir, pipeline, ROW).evaluate(step))
            body, effect = ir.end_stage()
            self._filters.append(Stage(body, keep, effect))
            del steps[0]
        ir.treat_as(Effect.GUARDED)
        self.row = Row(context, ir, pipeline, ROW)
        for step in steps:
            if isinstance(step, Expansion):
                step.open(self.row)
            else:
                ir.open_if(is_true(self.row.evaluate(step)))

    def sink(self, kind: str, hint: str, *args: Term, words: tuple[str, ...] = ()) -> Term:
        self._sinks.append(Sink(self.ir.name("sink", BOOL, hint), kind, args, words))
        return self._sinks[-1].variable

    @property
    def has_heavy_filter(self) -> bool:
        """Such as a search of a string or a hash table, which costs a row about as much as a miss of the cache."""
        return any(Liveness().pruned(stage).effect is Effect.HEAVY for stage in self._filters)

    @property
    def rows_visited(self) -> int:
        """At most."""
        extent = self.pipeline.extent
        return len(extent.zones.data) * ZONE_ROWS if isinstance(extent.zones, Constant) else padded(extent.rows)

    def finish(self, name: str, wide: bool = False) -> tuple[Program, dict[Term, Argument]]:
        """The program, and the value of each of its arguments."""
        ir, extent, liveness = self.ir, self.pipeline.extent, Liveness()
        visited: Scalar = self.rows_visited
        if extent.zones is not None and not isinstance(extent.zones, Constant):
            visited = Length(extent.zones, ZONE_ROWS)
        scan = Scan(
            ir.scalar("visited", U32, visited),
            ir.scalar("rows", U32, extent.rows),
            ir.array("counted", U32, extent.counted, 1),
            ir.array("zones", U32, extent.zones),
        )
        body, effect = ir.end_stage()
        filters = _merged([liveness.pruned(stage) for stage in self._filters])
        last = liveness.pruned(Stage(body, None, effect, (), self.reserves))
        stages = _with_deals([*filters, last], self.keeps_tiles)
        for term in (*scan, *(arg for sink in self._sinks for arg in sink.args)):
            liveness.read(term)
        arguments = {term: value for term, value in ir.arguments.items() if term in liveness.used}
        return Program(name, tuple(arguments), tuple(self._sinks), scan, stages, wide), arguments


def _merged(filters: list[Stage]) -> list[Stage]:
    """Pure filters share a loop, so that all their loads are in flight together."""
    stages: list[Stage] = []
    for stage in filters:
        if stages and stages[-1].effect is stage.effect is Effect.PURE:
            last = stages.pop()
            assert last.keep is not None and stage.keep is not None
            scanned = tuple(dict.fromkeys(last.scanned + stage.scanned))
            stage = Stage(last.body + stage.body, both(last.keep, stage.keep), Effect.PURE, scanned)
        if stage.body or stage.keep != TRUE:
            stages.append(stage)
    return stages


def _with_deals(stages: list[Stage], keeps_tiles: bool) -> tuple[Stage, ...]:
    """A tile suits short loops over narrow columns. Long ones are dealt, and so is a scan of groups, which has none."""
    is_of_groups = len(stages) > 1 and not any(stage.scanned for stage in stages)
    for number, stage in enumerate(stages[: len(stages) - keeps_tiles]):
        if stage.effect is Effect.HEAVY or (is_of_groups and not number):
            stages[number] = stage._replace(is_dealt=True)
    return tuple(stages)


def plain_program(ir: Builder, name: str) -> tuple[Program, dict[Term, Argument]]:
    """The program of a kernel that scans nothing, and its arguments."""
    return Program(name, tuple(ir.arguments), (), None, (Stage(ir.end_stage()[0]),)), ir.arguments
