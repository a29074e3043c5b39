"""The operators that run below the cut, on zone maps or as kernels. Nodes only declare their fields."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from massively_duck.plan.expressions import AggregateCall, Call, Expr, Parameter, Ref, SortKey
from massively_duck.plan.names import TableName


@dataclass(frozen=True, slots=True)
class Node:
    """`output` is the node's columns in order, and `output_set` the same as a set. Both are made with the node."""

    output: tuple[Ref, ...] = field(init=False, repr=False, compare=False)
    output_set: frozenset[Ref] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", self._output())
        object.__setattr__(self, "output_set", self._output_set())

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def _output(self) -> tuple[Ref, ...]:
        raise NotImplementedError

    def _output_set(self) -> frozenset[Ref]:
        return frozenset(self.output)


@dataclass(frozen=True, slots=True)
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def _output(self) -> tuple[Ref, ...]:
        return self.input.output

    def _output_set(self) -> frozenset[Ref]:
        return self.input.output_set if self.output is self.input.output else frozenset(self.output)


@dataclass(frozen=True, slots=True)
class Scan(Node):
    table: TableName
    columns: tuple[tuple[Ref, str], ...]

    def _output(self) -> tuple[Ref, ...]:
        return tuple([ref for ref, _ in self.columns])


@dataclass(frozen=True, slots=True)
class Leaf(Node):
    columns: tuple[Ref, ...]

    def _output(self) -> tuple[Ref, ...]:
        return self.columns


@dataclass(frozen=True, slots=True)
class Values(Leaf):
    rows: tuple[tuple[Expr, ...], ...]


@dataclass(frozen=True, slots=True)
class TableFunction(Leaf):
    """A built-in that generates one column from constants."""

    name: str
    args: tuple[Expr, ...]


# What a SELECT without FROM reads.
ONE_ROW = Values((), ((),))


@dataclass(frozen=True, slots=True)
class Filter(Unary):
    """Keeps the rows for which every predicate is true."""

    predicates: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Project(Unary):
    """Outputs just these columns. `(ref, ref)` passes one through."""

    columns: tuple[tuple[Ref, Expr], ...]

    def _output(self) -> tuple[Ref, ...]:
        return tuple([ref for ref, _ in self.columns])


@dataclass(frozen=True, slots=True)
class Aggregate(Unary):
    """One row a group; with no keys, exactly one row."""

    keys: tuple[tuple[Ref, Expr], ...]
    aggregates: tuple[tuple[Ref, AggregateCall], ...]

    def _output(self) -> tuple[Ref, ...]:
        return tuple([ref for ref, _ in (*self.keys, *self.aggregates)])


@dataclass(frozen=True, slots=True)
class JoinKey:
    left: Expr
    right: Expr
    nulls_equal: bool = False


JoinKind = Literal["inner", "left", "single", "semi", "anti", "mark"]


@dataclass(frozen=True, slots=True)
class Join(Node):
    """`left` probes and `right` is the build side. Rows match when all keys are equal and all of `residual` is true.

    `single` is a left join for which a second match is an error. `mark` adds a column, never NULL, that says whether
    the row has a match.
    """

    kind: JoinKind
    left: Node
    right: Node
    keys: tuple[JoinKey, ...] = ()
    residual: tuple[Expr, ...] = ()
    mark: Ref | None = None

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def _output(self) -> tuple[Ref, ...]:
        if self.kind in ("inner", "left", "single"):
            return self.left.output + self.right.output
        return self.left.output + ((self.mark,) if self.mark else ())

    def _output_set(self) -> frozenset[Ref]:
        return self.left.output_set.union(self.output[len(self.left.output) :])


@dataclass(frozen=True, slots=True)
class AsofJoin(Node):
    """Each left row with the nearest right row that has its keys and meets `inequality`, or with NULLs.

    `inequality` compares a value of the left side with one of the right.
    """

    left: Node
    right: Node
    keys: tuple[JoinKey, ...]
    inequality: Call

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def as_left_join(self) -> Join:
        """The join that gives all matches, and not only the nearest."""
        return Join("left", self.left, self.right, self.keys, (self.inequality,))

    def _output(self) -> tuple[Ref, ...]:
        return self.left.output + self.right.output


@dataclass(frozen=True, slots=True)
class Union(Node):
    """UNION ALL: each branch's output lines up with `columns` by position."""

    branches: tuple[Node, ...]
    columns: tuple[Ref, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.branches

    def _output(self) -> tuple[Ref, ...]:
        return self.columns


@dataclass(frozen=True, slots=True)
class Shared(Unary):
    """One use of a subplan that is computed once. Uses with the same `id` have equal inputs.

    `columns` renames the input's output by position.
    """

    id: int
    columns: tuple[Ref, ...]

    def _output(self) -> tuple[Ref, ...]:
        return self.columns


@dataclass(frozen=True, slots=True)
class TopK(Unary):
    """Keeps at least the first `count` rows in this order, unsorted. DuckDB sorts and cuts.

    It keeps their ties too, unless it is the query's `whole_order`, so that nothing after it tells them apart.
    """

    order: tuple[SortKey, ...]
    count: int | Parameter
    whole_order: bool = False


@dataclass(frozen=True, slots=True)
class TopPerGroup(Unary):
    """Exactly the rows whose `function` over this window is at most `count`, with that number as `rank`."""

    function: Literal["row_number", "rank"]
    partition: tuple[Expr, ...]
    order: tuple[SortKey, ...]
    count: int | Parameter
    rank: Ref

    def _output(self) -> tuple[Ref, ...]:
        return (*self.input.output, self.rank)


@dataclass(frozen=True, slots=True)
class FrameBound:
    """`words` is SQL, such as PRECEDING after an offset or CURRENT ROW without one."""

    words: str
    offset: Expr | None = None


@dataclass(frozen=True, slots=True)
class WindowCall:
    function: AggregateCall
    partition: tuple[Expr, ...]
    order: tuple[SortKey, ...]
    unit: str = "RANGE"
    start: FrameBound = FrameBound("UNBOUNDED PRECEDING")
    end: FrameBound = FrameBound("CURRENT ROW")
    exclude: str = ""
    ignore_nulls: bool = False


@dataclass(frozen=True, slots=True)
class Window(Unary):
    calls: tuple[tuple[Ref, WindowCall], ...]

    def _output(self) -> tuple[Ref, ...]:
        return (*self.input.output, *(ref for ref, _ in self.calls))
