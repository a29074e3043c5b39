"""How a row finds its group's slot, and how a slot gives back its keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from massively_duck.devices.memory import Buffer
from massively_duck.kernels.code import Weight
from massively_duck.kernels.hash_tables import HashTable, Sizing, slots_for
from massively_duck.kernels.keys import Packing, hash_keys, pack_keys, same_keys
from massively_duck.kernels.pipeline import MAX_ROWS, Pipeline, Reader, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.values import Value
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


class Slots:
    """Dense where the packed keys are few enough to number the slots, and otherwise a hash table."""

    def __init__(self, program: RowProgram, keys: Sequence[Expr], sizing: Sizing, demand: Demand) -> None:
        self._source = program.pipeline
        self.keys = _determining_keys(program, keys)
        packed = pack_keys(program.code, program.row.evaluate_all(self.keys))
        self._packing: Packing | None = packed[1] if packed else None
        self.table: HashTable | None = None
        if packed and _is_dense(packed[1].count, demand, program.code.supplies.largest_table_bytes):
            self.count = packed[1].count
        else:
            most = min(demand.most_rows, packed[1].count) if packed else demand.most_rows
            self.table = HashTable(sizing, demand.groups, most)
            self.count = self.table.slots
        # A row of each group, from which the keys that were left out are computed.
        self._examples: Buffer | None = None
        if packed and len(self.keys) < len(keys):
            self._examples = program.code.supplies.allocate(4 * self.count)

    @property
    def are_computed(self) -> bool:
        """Whether `locate` touches no memory."""
        return self.table is None and self._examples is None

    def locate(self, program: RowProgram) -> str:
        """Names the row's slot. What the program writes next runs only for rows that found one."""
        code, row = program.code, program.row
        values = row.evaluate_all(self.keys)
        packed = pack_keys(code, values) if self._packing else None
        if self.table is None:
            assert packed is not None
            slot = code.let("u32", packed[0], "slot")
        else:
            arguments = packed[0] if packed else f"{hash_keys(row, values)}, {row.number}, {same_keys(row, self.keys)}"
            slot = code.define("const u32", f"{self.table.inserter(program)}.insert({arguments})", "slot")
            code.open(f"if ({slot} != NONE)")
        if self._examples is not None:
            code.line(f"{code.pointer('examples', 'u32', self._examples, self.count)}[{slot}] = {row.number};")
        return slot

    def key_reader(self, key: Expr) -> Reader:
        packing, table, source, examples, count = self._packing, self.table, self._source, self._examples, self.count
        position = self.keys.index(key) if key in self.keys else None

        def read(group: Row) -> Value:
            code, held = group.code, group.index
            if table is not None:
                code.weigh(Weight.GUARDED)
                held = code.let("u64", f"*{table.reader(code)}.entry({group.index}) - 1", "key")
            if packing is not None and position is not None:
                return packing.unpack(code, position, held)
            if examples is not None:
                held = f"{code.pointer('examples', 'u32', examples, count)}[{group.index}]"
            return source_row(group, source, held).evaluate(key)

        return read


def source_row(group: Row, source: Pipeline, number: str) -> Row:
    """The row of an aggregate's input that a group remembers."""
    code = group.code
    code.weigh(Weight.HEAVY)
    index = code.let("u32", number, "row")
    return code.remember((id(source), index), lambda: Row(code, source, index))


def _is_dense(count: int, demand: Demand, largest_bytes: int) -> bool:
    hashed_bytes = 8 * slots_for(demand.groups) * (demand.words + 1)
    if count > MAX_ROWS or (count > 1 and 8 * count * demand.words > max(largest_bytes, hashed_bytes)):
        return False
    return count <= max(_ALWAYS_DENSE, _SLOTS_A_HASHED_ROW * demand.rows)


def _determining_keys(program: RowProgram, keys: Sequence[Expr]) -> list[Expr]:
    """The keys less those that the rest determine, widest first: a customer's number stands for their address."""
    keys, source = list(dict.fromkeys(keys)), program.pipeline
    if len(keys) < 2 or source.expands:
        return keys
    if not any(source.dependencies.determine(keys[:i] + keys[i + 1 :], key) for i, key in enumerate(keys)):
        return keys
    trial = Row(program.code.supplies.new_code(), source, "row")
    whole = pack_keys(trial.code, trial.evaluate_all(keys))
    if whole and whole[1].count <= _ALWAYS_DENSE:
        return keys
    packings = {key: pack_keys(trial.code, [trial.evaluate(key)]) for key in keys}
    widths = {key: packed[1].count if packed else 2**128 for key, packed in packings.items()}
    for key in sorted(keys, key=widths.__getitem__, reverse=True):
        others = [other for other in keys if other != key]
        if others and source.dependencies.determine(others, key):
            keys = others
    return keys
