"""A join's build side, as a map from keys to the numbers of its rows. Its columns stay where they are until needed.

| Form | When | Holds |
|---|---|---|
| identity | the key numbers the rows | a bitmap, if some rows are filtered out |
| direct | the key's range is small enough | a bitmap, and the first row of each key |
| hashed | otherwise | a hash table of keys and their first rows |

A *link* is a row's number plus one, or 0 for none. Where keys may repeat, each row links to the next with its key.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from massively_duck.codegen.arguments import Counter, Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.intrinsics import NONE, intrinsic
from massively_duck.codegen.ir import U32, Effect, Term, and_then, load, ne, select, zero
from massively_duck.codegen.pipeline import MAX_ROWS, Pipeline, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.values import Integer, Text
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.hash_tables import HashTable
from massively_duck.physical.join_keys import JoinKeys
from massively_duck.plan.expressions import Expr
from massively_duck.plan.operators import Join

# A direct array is cleared at full bandwidth, while a row that is hashed, on either side, is a random access.
_KEYS_A_HASHED_ROW, _ALWAYS_DIRECT = 32, 2**16


@dataclass(slots=True)
class JoinIndex:
    keys: JoinKeys
    rows: int
    label: str = ""
    bitmap: Scratch | None = None
    heads: Scratch | None = None
    table: HashTable | None = None
    links: Scratch | None = None
    repeats: Counter | None = None  # Not zero if some key has several rows.

    @property
    def has_repeats(self) -> bool:
        return self.links is not None

    def contains(self, row: Row, exprs: Sequence[Expr]) -> Term:
        ir, (key, possible) = row.ir, self.keys.compute(row, exprs)
        if self.table is not None:
            return ir.condition(and_then(possible, ne(self.table.find(ir, key), NONE)))
        if self.bitmap is None:
            return possible
        return ir.condition(and_then(possible, intrinsic("has_bit", _words(ir, "present", self.bitmap), key)))

    def first_link(self, row: Row, exprs: Sequence[Expr], *, surely: bool = False) -> Term:
        """`surely` says that the row is known to have a match."""
        ir, (key, possible) = row.ir, self.keys.compute(row, exprs)
        ir.treat_as(Effect.HEAVY)
        if self.table is not None:
            slot = ir.let(U32, select(possible, self.table.find(ir, key), NONE), "slot")
            return ir.let(U32, select(ne(slot, NONE), load(*self.table.cell(ir, slot)), 0), "link")
        link = key + 1 if self.heads is None else load(_words(ir, "heads", self.heads), key)
        return ir.let(U32, link if surely else select(self.contains(row, exprs), link, 0), "link")

    def next_link(self, row: Row, exprs: Sequence[Expr], link: Term) -> Term:
        return zero(U32) if self.links is None else intrinsic("next_link", _words(row.ir, "links", self.links), link)


def _words(ir: Builder, hint: str, memory: Scratch) -> Term:
    return ir.array(hint, U32, memory, memory.nbytes // 4)


def keys_of(plan: PlanBuilder, join: Join, probe: Pipeline, built: Row) -> JoinKeys:
    values, trial = built.evaluate_all(key.right for key in join.keys), Row.trial(plan, probe)
    has_text = any(key.left.type.name == "VARCHAR" and isinstance(trial.evaluate(key.left), Text) for key in join.keys)
    return JoinKeys.over(values, [key.nulls_equal for key in join.keys], has_text)


def build_index(
    plan: PlanBuilder, site: Hashable, join: Join, probe: Pipeline, build: Pipeline, estimate: float
) -> JoinIndex:
    """Launches the kernel that fills the index, unless nothing has to be written."""
    program = RowProgram(plan, build)
    ir, row, exprs = program.ir, program.row, [key.right for key in join.keys]
    values, index = row.evaluate_all(exprs), JoinIndex(keys_of(plan, join, probe, row), build.extent.rows)
    count, rows = index.keys.count, build.extent.rows
    needs_rows = join.kind in ("inner", "left", "single") or bool(join.residual) or index.keys.ranges is None
    numbers_rows = all(isinstance(value, Integer) and value.code == row.index and value.step == 1 for value in values)
    is_identity = numbers_rows and count == rows and not build.expands and build.extent.counted is None
    if is_identity and not build.steps:
        index.label = f"rows of {build.labels[0].removeprefix('scan ')}"
        return index
    key, possible = index.keys.compute(row, exprs)
    ir.open_if(possible)
    unique = not build.expands and build.dependencies.are_unique(exprs) and index.keys.ranges is not None
    direct_bytes = 4 * count if needs_rows and not is_identity else count // 8
    most_keys = min(max(_ALWAYS_DIRECT, _KEYS_A_HASHED_ROW * max(rows, probe.extent.rows)), MAX_ROWS)
    if is_identity or (count <= most_keys and direct_bytes <= plan.target.largest_table_bytes):
        index.bitmap, form = Scratch(4 * (count // 32 + 1), fill=0), f"bitmap of {count:,} keys"
        ir.do(intrinsic("set_bit", program.sink("bits", "bits", _words(ir, "present", index.bitmap)), key))
        if needs_rows and not is_identity:
            # Behind the bitmap, only the entries of chains need clearing.
            index.heads, form = Scratch(4 * count, fill=None if unique else 0), f"direct, {count:,} keys"
            _record(program, index, _words(ir, "heads", index.heads), key, unique)
    else:
        index.table = HashTable(plan, (site, "index"), estimate, MAX_ROWS if build.expands else rows)
        inserter, form = index.table.inserter(program), f"hashed, {index.table.slots:,} slots"
        index.table.allocate(stride=1 + needs_rows)
        slot = ir.once(intrinsic("insert_key", inserter, key), "slot")
        if needs_rows:
            ir.open_if(ne(slot, NONE))
            _record(program, index, *index.table.cell(ir, slot), unique)
    index.label = f"index {plan.launch(program, 'build_hashed' if index.table else 'build_direct', f'index ({form})')}"
    return index


def _record(program: RowProgram, index: JoinIndex, heads: Term, position: Term, unique: bool) -> None:
    ir, number = program.ir, program.row.number
    if unique:
        ir.store(heads, position, number + 1)
        return
    index.links, index.repeats = Scratch(4 * index.rows), Counter()
    chains = program.sink("chains", "chains", _words(ir, "links", index.links), ir.array("repeats", U32, index.repeats))
    ir.do(intrinsic("push_row", chains, heads, position, number))
