"""A subplan together with where its rows lie, and the exchanges that move them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from massively_duck.cluster.planning.stages import Exchange, Runner, Stage, rows_of_stage, stage_behind
from massively_duck.plan.expressions import TRUE, Expr, Ref, refs, substitute
from massively_duck.plan.names import TableName
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Node, Scan
from massively_duck.plan.traverse import extend, nodes, select

# `split` rows are divided among the partitions, and `single` ones lie in one place. Any partition can compute all
# `copied` rows, and each gets the very same.
Spread = Literal["split", "single", "copied"]

# For each value that was hashed, the expressions that now have it.
Hashed = tuple[frozenset[Expr], ...]

# The columns of which no value is in two partitions, since they come from such a column of a table's shards.
Ranged = Mapping[Expr, tuple[TableName, str]]

ASSUMED_TEXT_BYTES = 20


@dataclass(frozen=True, slots=True)
class Placed:
    node: Node
    rows: float  # Estimated, over all partitions.
    spread: Spread
    hashed: Hashed = ()
    runner: Runner | None = None
    ranged: Ranged = field(default_factory=dict)

    @property
    def nbytes(self) -> float:
        return self.rows * row_bytes(self.node.output)

    def groups_lie_together(self, keys: Iterable[Expr]) -> bool:
        """Whether rows that agree on these are in the same partition."""
        wanted = set(keys)
        is_hashed = bool(self.hashed) and all(names & wanted for names in self.hashed)
        return self.spread != "split" or is_hashed or not wanted.isdisjoint(self.ranged)

    def becoming(self, node: Node, rows: float, defined: Sequence[tuple[Ref, Expr]] = ()) -> Placed:
        """After an operator that moves no row. It gives the `defined` columns these values."""
        hashed = tuple(
            frozenset(expr for expr in names if refs(expr) <= node.output_set)
            | {ref for ref, expr in defined if expr in names}
            for names in self.hashed
        )
        values: list[tuple[Expr, Expr]] = [*((ref, ref) for ref in node.output), *defined] if self.ranged else []
        ranged = {ref: self.ranged[expr] for ref, expr in values if expr in self.ranged}
        return replace(self, node=node, rows=rows, hashed=hashed if all(hashed) else (), ranged=ranged)

    def renamed(self, node: Node, columns: Mapping[Ref, Ref]) -> Placed:
        hashed = tuple(frozenset(substitute(expr, columns) for expr in names) for names in self.hashed)
        ranged = {substitute(expr, columns): origin for expr, origin in self.ranged.items()}
        return replace(self, node=node, hashed=hashed, ranged=ranged)


def row_bytes(columns: Iterable[Ref]) -> int:
    return sum(ASSUMED_TEXT_BYTES if ref.type.name in ("VARCHAR", "ENUM") else _width(ref) for ref in columns) or 1


def _width(ref: Ref) -> int:
    return int(max(ref.type.arrow.bit_width // 8, 1))


class Exchanges:
    """Each method ends a stage, and returns its rows as the next stage finds them."""

    def __init__(self, numbering: Numbering) -> None:
        self.stages: list[Stage] = []
        self._numbering = numbering

    def repartition(self, placed: Placed, keys: Sequence[Expr]) -> Placed:
        """With no keys, all rows go to the first partition."""
        hashed = tuple(frozenset([key]) for key in keys)
        return Placed(self._end(placed, "hash", keys), placed.rows, "split", hashed)

    def broadcast(self, placed: Placed) -> Placed:
        return placed if placed.spread == "copied" else Placed(self._end(placed, "all"), placed.rows, "copied")

    def gather(self, placed: Placed) -> Placed:
        if placed.spread != "split":
            return replace(placed, spread="single")
        return Placed(self._end(placed, "all"), placed.rows, "single")

    def materialise(self, placed: Placed) -> Placed:
        """The rows stay where they are."""
        return replace(placed, node=self._end(placed, "stay"), runner=None)

    def finish(self, placed: Placed) -> None:
        self._end(placed, "all")

    def _end(self, placed: Placed, exchange: Exchange, keys: Sequence[Expr] = ()) -> Node:
        sent = placed.node if placed.node.output else self._numbering.project(placed.node, [TRUE])
        columns = sent.output
        computed = {key: self._numbering.column(key.type) for key in keys if key not in columns}
        root = extend(sent, [(ref, key) for key, ref in computed.items()])
        places = tuple(root.output.index(computed.get(key, key)) for key in keys)
        scanned = (node.table for node in nodes(root) if isinstance(node, Scan))
        inputs = {table: number for table in scanned if (number := stage_behind(table)) is not None}
        is_single = placed.spread != "split"
        self.stages.append(Stage(root, inputs, is_single, placed.runner, exchange, len(columns), places, placed.nbytes))
        named = {ref: f"c{place}" for place, ref in enumerate(columns)}
        return select(Scan(rows_of_stage(len(self.stages) - 1), tuple(named.items())), placed.node.output)
