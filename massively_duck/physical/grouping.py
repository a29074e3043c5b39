"""An aggregate: one pass over its input for each round of its definitions, then a pipeline over the groups."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from massively_duck.codegen.aggregates.registry import AGGREGATES
from massively_duck.codegen.aggregates.states import StateField, States
from massively_duck.codegen.aggregates.update import SecondPass
from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.dependencies import Dependencies, underlying_ref
from massively_duck.codegen.intrinsics import NONE, add_state, intrinsic
from massively_duck.codegen.ir import FALSE, TRUE, U32, U64, Check, Term, and_then, both, either, literal, ne, negated
from massively_duck.codegen.keys import Digit, pack_keys
from massively_duck.codegen.pipeline import MAX_ROWS, Expansion, Extent, NeedsRowNumbers, Pipeline, Reader, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.values import Value, boolean
from massively_duck.physical.appending import materialise
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.hash_tables import HashTable
from massively_duck.physical.slot_windows import SlotWindows
from massively_duck.physical.slots import Demand, Slots, insert_keys
from massively_duck.physical.sorting import Sorter
from massively_duck.physical.strategies import choose_strategy
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall, Expr, Ref, refs
from massively_duck.plan.operators import Aggregate
from massively_duck.plan.traverse import expressions

# A sort moves every row of its source, wanted or not. Under this share of wanted rows, they are written out first.
_SPARSE_SHARE = 0.4
# The states of more would not fit in a thread's registers. Passes over aggregates of one form share a kernel.
AGGREGATES_A_PASS = 32
# Sums are laid out for at least this many rows, so that small inputs of any size share a kernel.
_LEAST_ROWS = 2**16
# A bit for each possible key beats a hash table's 20 bytes for each real one, until the bits are this many a row.
BITS_A_ROW, _ALWAYS_BITMAP = 128, 2**24
# Groups' own words are hashed if they would be more than this many a row, since most would only be cleared.
_WORDS_A_ROW, _ALWAYS_DENSE_WORDS = 8, 2**20

_ONE = literal(1, U32)


def group(plan: PlanBuilder, site: Hashable, source: Pipeline, node: Aggregate, rows: float, groups: float) -> Pipeline:
    """`rows` and `groups` are estimates."""
    sorts = any(AGGREGATES[call.name].sorts for _, call in node.aggregates)
    if not (sorts and source.steps and rows < _SPARSE_SHARE * source.extent.rows):
        roll_back = plan.checkpoint()
        try:
            return _group(plan, site, source, node, rows, groups)
        except NeedsRowNumbers:
            roll_back()
    needed = sorted(refs(*expressions(node)), key=lambda ref: ref.id)
    source = materialise(plan, (site, "input"), source, needed, rows)
    return _group(plan, site, source, node, plan.expected((site, "input"), rows), groups)


def _group(
    plan: PlanBuilder, site: Hashable, source: Pipeline, node: Aggregate, rows: float, groups: float
) -> Pipeline:
    most_rows = source.extent.rows * math.prod(max(s.fanout, 1) for s in source.steps if isinstance(s, Expansion))
    demand = Demand(rows, groups, min(most_rows, MAX_ROWS), len(node.aggregates) + 1)
    calls, keys = dict(node.aggregates), [expr for _, expr in node.keys]
    pending = {ref: AGGREGATES[call.name] for ref, call in _sorts_together(node.aggregates)}
    readers: dict[Ref, Reader] = {}
    slots, occupancy, passes = None, None, 0
    while slots is None or pending:
        program = RowProgram(plan, source)
        slots = slots or Slots(plan, (site, "groups"), program, keys, demand)
        scan = _Pass(plan, (site, passes), program, slots, demand)
        for ref in list(pending)[:AGGREGATES_A_PASS]:
            definition = pending.pop(ref)
            result = definition.apply(scan, calls[ref])
            if isinstance(result, SecondPass):
                pending[ref] = definition._replace(define=result.define)
            else:
                readers[ref] = result
        if occupancy is None:
            # Past the bound on rows, sums could carry into each other; a count in a word of its own shows that.
            occupancy = scan.states.field("ADD", TRUE, _ONE) if most_rows > MAX_ROWS else scan.states.occupancy
            occupancy = occupancy or scan.count_field(TRUE)
        elif not scan.states.lay_out():
            scan.count_field(TRUE)  # No strategy takes a state without words.
        step = scan.launch(is_first=not passes)
        passes += 1
    readers |= {ref: slots.key_reader(expr) for ref, expr in node.keys}
    key_refs = [ref for ref, _ in node.keys]
    dependencies = Dependencies.of_source(node.output, [key_refs])
    grouped = Pipeline(Extent(slots.count), readers, (f"groups of {step}",), dependencies=dependencies)
    if slots.table is None and len(keys) == 1:
        grouped = replace(grouped, ascending=frozenset(key_refs))
    assert occupancy is not None
    if keys or most_rows > MAX_ROWS:
        grouped = grouped.where_holds(_is_group(occupancy, keyed=bool(keys), bounded=most_rows <= MAX_ROWS))
    return grouped


def _sorts_together(aggregates: Sequence[tuple[Ref, AggregateCall]]) -> list[tuple[Ref, AggregateCall]]:
    """Quantiles of one column share a sort only within a pass."""
    alike: dict[Hashable, list[tuple[Ref, AggregateCall]]] = {}
    for ref, call in aggregates:
        alike.setdefault((call.args, call.filter) if AGGREGATES[call.name].sorts else ref, []).append((ref, call))
    return [pair for pairs in alike.values() for pair in pairs]


def _is_group(occupancy: StateField, keyed: bool, bounded: bool) -> Reader:
    def read(slot: Row) -> Value:
        if not bounded:
            slot.ir.fail_if(occupancy.read(slot) > MAX_ROWS, Check.TOO_MANY_ROWS)
        return boolean(slot.ir, ne(occupancy.read(slot), 0) if keyed else TRUE)

    return read


class _Pass:
    """Implements the `Pass` that aggregates are defined over."""

    def __init__(self, plan: PlanBuilder, site: Hashable, program: RowProgram, slots: Slots, demand: Demand) -> None:
        self.program, self.states = program, States(program.ir, plan.target.capabilities.wide_atomics)
        self.keys: Sequence[Expr] = slots.keys
        self.slot, self.slots = slots.locate(program), slots.count
        self.row_bound = max(demand.most_rows, _LEAST_ROWS)
        self._plan, self._site, self._table, self._demand = plan, site, slots.table, demand
        self._sorters: list[Sorter] = []
        cache_bytes = plan.target.shape.cache_bytes or plan.target.capabilities.assumed_cache_bytes
        self._windows = SlotWindows(program, slots, demand, cache_bytes)
        self._windows.restrict(self.slot)

    def count_field(self, live: Term) -> StateField:
        counted = self.states.field("ADD", live, literal(1, U64), self.row_bound.bit_length())
        if live == TRUE:
            self.states.occupancy = counted
        return counted

    def _in_earnest(self, live: Term) -> Term:
        """For what may happen only once to a row, and so not in a survey."""
        return both(live, negated(self.states.is_survey))

    def is_first(self, call: AggregateCall, live: Term) -> Term:
        is_first = self._claim(call, self._in_earnest(live))
        return self.program.ir.condition(either(is_first, both(live, self.states.is_survey)))

    def _claim(self, call: AggregateCall, live: Term) -> Term:
        plan, program, demand, exprs = self._plan, self.program, self._demand, [*self.keys, *call.args]
        ir = program.ir
        packed = pack_keys(ir, program.row.evaluate_all(exprs))
        most_bits = min(max(_ALWAYS_BITMAP, BITS_A_ROW * demand.rows), 8 * plan.target.largest_table_bytes)
        if packed and packed[1].count <= most_bits:
            words = packed[1].count // 32 + 1
            seen = ir.array("seen", U32, Scratch(4 * words, fill=0), words)
            return ir.once(and_then(live, intrinsic("claim_bit", seen, packed[0])), "is")
        table = HashTable(plan, (self._site, call.args, call.filter), demand.rows, demand.most_rows)
        inserter = table.inserter(program)
        table.allocate(stride=1)
        if packed:
            return ir.once(and_then(live, intrinsic("is_new_key", inserter, packed[0])), "is")
        is_first = ir.mutable(FALSE, "is")
        with ir.only_if(live):
            ir.assign(is_first, insert_keys(program.row, inserter, exprs)[1])
        return ir.condition(is_first)

    @contextmanager
    def own_word(self, call: AggregateCall, index: Term, count: int, live: Term) -> Iterator[tuple[Term, Term]]:
        plan, ir, demand, words = self._plan, self.program.ir, self._demand, self.slots * count
        key, live = ir.let(U64, self.slot.to(U64) * count + index, "key"), self._in_earnest(live)
        most_dense = max(_ALWAYS_DENSE_WORDS, _WORDS_A_ROW * demand.rows)
        if words <= min(most_dense, plan.target.largest_table_bytes // 4, MAX_ROWS):
            with ir.only_if(live):
                yield ir.array("words", U32, Scratch(4 * words, fill=0), words), key
            return
        estimate = min(demand.rows, demand.groups * count)
        table = HashTable(plan, (self._site, call), estimate, min(demand.most_rows, words))
        if 4 * table.slots > MAX_ROWS:  # Atomics take a position of 32 bits.
            raise NotAccelerated("too_large", f"{call.name}() has too many groups.")
        inserter = table.inserter(self.program)
        table.allocate(stride=2)
        with ir.only_if(live):
            slot = ir.once(intrinsic("insert_key", inserter, key), "slot")
            with ir.only_if(ne(slot, NONE)):
                yield table.cell(ir, slot)

    def sort(self, digits: Sequence[Digit], live: Term, with_order: bool) -> Sorter:
        self._sorters.append(Sorter(self.program, digits, self._in_earnest(live), with_order=with_order))
        return self._sorters[-1]

    def launch(self, is_first: bool) -> int:
        """Merges the row into its group, and ends the pass. Returns the number of its step."""
        plan, program, words = self._plan, self.program, self.states.lay_out()
        ir, source, is_hashed = program.ir, program.pipeline, self._table is not None
        # The first pass's states lie beside their key, so that a row touches one cache line.
        if is_first and self._table is not None:
            stride, table = len(words) + 1, self._table.allocate(len(words) + 1)
        else:
            stride, table = len(words), Scratch(8 * self.slots * len(words), fill=0)
        in_runs = len(self.keys) == 1 and underlying_ref(self.keys[0]) in source.ascending
        count = self.slots if self.keys else 0
        strategy = choose_strategy(plan.target.shape, count, len(words), source.extent.rows, in_runs, is_hashed)
        # Unless the keys are hashed, the atomics that a run of equal keys saves count for more than dealing does.
        may_have_runs = not is_hashed and not all(underlying_ref(key) in source.scattered for key in self.keys)
        program.keeps_tiles = may_have_runs and strategy.name in ("global_table", "segments")
        sink = program.sink(
            strategy.name,
            "groups",
            ir.array("states", U64, table, self.slots * stride),
            literal(stride - len(words), U32),
            ir.scalar("slots", U32, self.slots),
            literal(stride, U32),
            ir.scalar("size", U32, strategy.size),
            words=tuple(word[0].merge for word in words),
        )
        ir.do(add_state(sink, self.slot, self.states.place(words, table, stride, program.row.at(self.slot))))
        size = f", {self.slots:,} {'hashed' if is_hashed else 'dense'} slots" if self.keys else ""
        name, windows = f"aggregate_{strategy.name}", self._windows.arguments(len(words))
        turns = [launch | window for launch in self.states.launches() for window in windows]
        step = plan.launch(
            program, name, f"aggregate ({strategy.name}{size})", strategy.wide, strategy.shared_bytes, turns
        )
        for sorter in self._sorters:
            sorter.sort(plan)
        return step
