"""How a row finds its group's slot, and how a slot gives back its keys."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.intrinsics import NONE, intrinsic
from massively_duck.codegen.ir import U32, U64, Term, load, ne
from massively_duck.codegen.keys import Packing, hash_keys, pack_keys, same_keys
from massively_duck.codegen.pipeline import MAX_ROWS, Pipeline, Reader, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.searches import insert_row
from massively_duck.codegen.values import Value
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.hash_tables import HashTable, slots_for
from massively_duck.plan.expressions import Expr

# Clearing and scanning a dense slot streams at full bandwidth, while hashing a row is a random access that costs
# about as much as this many slots.
_SLOTS_A_HASHED_ROW = 8
_ALWAYS_DENSE = 2**16


@dataclass(frozen=True, slots=True)
class Demand:
    """Estimates of the rows that arrive and of their groups, a bound on the rows, and the words in a group's state."""

    rows: float
    groups: float
    most_rows: int
    words: int


def insert_keys(row: Row, inserter: Term, exprs: Sequence[Expr]) -> tuple[Term, Term]:
    """The slot of keys that do not pack, and whether this row is the first with them."""
    return insert_row(row.ir, inserter, hash_keys(row, row.evaluate_all(exprs)), row.number, same_keys(row, exprs))


class Slots:
    """Dense where the packed keys are few enough to number the slots, and otherwise a hash table."""

    def __init__(
        self, plan: PlanBuilder, site: Hashable, program: RowProgram, keys: Sequence[Expr], demand: Demand
    ) -> None:
        self._source = program.pipeline
        self.keys = _determining_keys(plan, self._source, keys)
        packed = pack_keys(program.ir, program.row.evaluate_all(self.keys))
        self._packing: Packing | None = packed[1] if packed else None
        self.table: HashTable | None = None
        # Where the estimates were too low, a hash table might grow past the dense one that it stands in for.
        found = plan.feedback.count(site) or 0
        known = replace(demand, rows=max(demand.rows, found), groups=max(demand.groups, found))
        if packed and _is_dense(packed[1].count, known, plan.target.largest_table_bytes):
            self.count = packed[1].count
        else:
            most = min(demand.most_rows, packed[1].count) if packed else demand.most_rows
            self.table = HashTable(plan, site, demand.groups, most)
            self.count = self.table.slots
        # A row of each group, from which the keys that were left out are computed.
        self._examples = Scratch(4 * self.count) if packed and len(self.keys) < len(keys) else None

    @property
    def are_computed(self) -> bool:
        """Whether `locate` touches no memory."""
        return self.table is None and self._examples is None

    def locate(self, program: RowProgram) -> Term:
        """Names the row's slot. What the program writes next runs only for rows that found one."""
        ir, row = program.ir, program.row
        packed = pack_keys(ir, row.evaluate_all(self.keys)) if self._packing else None
        if self.table is None:
            assert packed is not None
            slot = ir.let(U32, packed[0], "slot")
        else:
            inserter = self.table.inserter(program)
            if packed:
                slot = ir.once(intrinsic("insert_key", inserter, packed[0]), "slot")
            else:
                slot, _ = insert_keys(row, inserter, self.keys)
            ir.open_if(ne(slot, NONE))
        if self._examples is not None:
            ir.store(ir.array("examples", U32, self._examples, self.count), slot, row.number)
        return slot

    def key_reader(self, key: Expr) -> Reader:
        packing, table, examples = self._packing, self.table, self._examples
        position = self.keys.index(key) if key in self.keys else None

        def read(group: Row) -> Value:
            ir = group.ir
            if packing is not None and position is not None:
                packed = group.index if table is None else ir.let(U64, table.key_at(ir, group.index), "key")
                return packing.unpack(ir, position, packed)
            if examples is not None:
                row = load(ir.array("examples", U32, examples, self.count), group.index)
            else:
                assert table is not None
                row = table.row_at(ir, group.index)
            return group.fetch(self._source, row).evaluate(key)

        return read


def _is_dense(count: int, demand: Demand, largest_bytes: int) -> bool:
    hashed_bytes = 8 * slots_for(demand.groups) * (demand.words + 1)
    if count > MAX_ROWS or (count > 1 and 8 * count * demand.words > max(largest_bytes, hashed_bytes)):
        return False
    return count <= max(_ALWAYS_DENSE, _SLOTS_A_HASHED_ROW * demand.rows)


def _determining_keys(plan: PlanBuilder, source: Pipeline, keys: Sequence[Expr]) -> list[Expr]:
    """The keys less those that the rest determine, widest first: a customer's number stands for their address."""
    keys = list(dict.fromkeys(keys))
    if len(keys) < 2 or source.expands:
        return keys
    if not any(source.dependencies.determine(keys[:i] + keys[i + 1 :], key) for i, key in enumerate(keys)):
        return keys
    trial = Row.trial(plan, source)
    whole = pack_keys(trial.ir, trial.evaluate_all(keys))
    if whole and whole[1].count <= _ALWAYS_DENSE:
        return keys
    packings = {key: pack_keys(trial.ir, [trial.evaluate(key)]) for key in keys}
    widths = {key: packed[1].count if packed else 2**128 for key, packed in packings.items()}
    for key in sorted(keys, key=widths.__getitem__, reverse=True):
        others = [other for other in keys if other != key]
        if others and source.dependencies.determine(others, key):
            keys = others
    return keys
