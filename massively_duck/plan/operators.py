"""The operators that run below the cut, on zone maps or as kernels. Nodes only declare their fields."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from massively_duck.plan.expressions import AggregateCall, Call, Expr, Parameter, Ref, SortKey
from massively_duck.plan.immutable import immutable
from massively_duck.plan.names import TableName


@immutable
class Node:
    """`output` is the node's columns in order. It is made with the node, as is the tuple of its `inputs`."""

    inputs: tuple[Node, ...] = field(init=False, repr=False, compare=False)
    output: tuple[Ref, ...] = field(init=False, repr=False, compare=False)
    _as_set: frozenset[Ref] | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.inputs, self.output, self._as_set = self._inputs(), self._output(), None  # type: ignore[misc]

    @property
    def output_set(self) -> frozenset[Ref]:
        if (found := self._as_set) is None:
            found = self._as_set = self._output_set()  # type: ignore[misc]
        return found

    def _inputs(self) -> tuple[Node, ...]:
        return ()

    def _output(self) -> tuple[Ref, ...]:
        raise NotImplementedError

    def _output_set(self) -> frozenset[Ref]:
        return frozenset(self.output)


@immutable
class Unary(Node):
    input: Node

    def _inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def _output(self) -> tuple[Ref, ...]:
        return self.input.output

    def _output_set(self) -> frozenset[Ref]:
        return self.input.output_set if self.output is self.input.output else frozenset(self.output)


@immutable
class Scan(Node):
    table: TableName
    columns: tuple[tuple[Ref, str], ...]

    def _output(self) -> tuple[Ref, ...]:
        return tuple([ref for ref, _ in self.columns])


@immutable
class Leaf(Node):
    columns: tuple[Ref, ...]

    def _output(self) -> tuple[Ref, ...]:
        return self.columns


@immutable
class Values(Leaf):
    rows: tuple[tuple[Expr, ...], ...]


@immutable
class TableFunction(Leaf):
    """A built-in that generates one column from constants."""

    name: str
    args: tuple[Expr, ...]


# What a SELECT without FROM reads.
ONE_ROW = Values((), ((),))


@immutable
class Filter(Unary):
    """Keeps the rows for which every predicate is true."""

    predicates: tuple[Expr, ...]


@immutable
class Project(Unary):
    """Outputs just these columns. `(ref, ref)` passes one through."""

    columns: tuple[tuple[Ref, Expr], ...]

    def _output(self) -> tuple[Ref, ...]:
        return tuple([ref for ref, _ in self.columns])


@immutable
class Aggregate(Unary):
    """One row a group; with no keys, exactly one row."""

    keys: tuple[tuple[Ref, Expr], ...]
    aggregates: tuple[tuple[Ref, AggregateCall], ...]

    def _output(self) -> tuple[Ref, ...]:
        return tuple([ref for ref, _ in (*self.keys, *self.aggregates)])


@immutable
class JoinKey:
    left: Expr
    right: Expr
    nulls_equal: bool = False


JoinKind = Literal["inner", "left", "single", "semi", "anti", "mark"]


@immutable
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

    def _inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def _output(self) -> tuple[Ref, ...]:
        if self.kind in ("inner", "left", "single"):
            return self.left.output + self.right.output
        return self.left.output + ((self.mark,) if self.mark else ())

    def _output_set(self) -> frozenset[Ref]:
        if self.kind in ("inner", "left", "single"):
            return self.left.output_set | self.right.output_set
        return self.left.output_set | {self.mark} if self.mark else self.left.output_set


@immutable
class AsofJoin(Node):
    """Each left row with the nearest right row that has its keys and meets `inequality`, or with NULLs.

    `inequality` compares a value of the left side with one of the right.
    """

    left: Node
    right: Node
    keys: tuple[JoinKey, ...]
    inequality: Call

    def _inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def as_left_join(self) -> Join:
        """The join that gives all matches, and not only the nearest."""
        return Join("left", self.left, self.right, self.keys, (self.inequality,))

    def _output(self) -> tuple[Ref, ...]:
        return self.left.output + self.right.output


@immutable
class Union(Node):
    """UNION ALL: each branch's output lines up with `columns` by position."""

    branches: tuple[Node, ...]
    columns: tuple[Ref, ...]

    def _inputs(self) -> tuple[Node, ...]:
        return self.branches

    def _output(self) -> tuple[Ref, ...]:
        return self.columns


@immutable
class Shared(Unary):
    """One use of a subplan that is computed once. Uses with the same `id` have equal inputs.

    `columns` renames the input's output by position.
    """

    id: int
    columns: tuple[Ref, ...]

    def _output(self) -> tuple[Ref, ...]:
        return self.columns


@immutable
class TopK(Unary):
    """Keeps at least the first `count` rows in this order, unsorted. DuckDB sorts and cuts.

    It keeps their ties too, unless it is the query's `whole_order`, so that nothing after it tells them apart.
    """

    order: tuple[SortKey, ...]
    count: int | Parameter
    whole_order: bool = False


@immutable
class TopPerGroup(Unary):
    """Exactly the rows whose `function` over this window is at most `count`, with that number as `rank`."""

    function: Literal["row_number", "rank"]
    partition: tuple[Expr, ...]
    order: tuple[SortKey, ...]
    count: int | Parameter
    rank: Ref

    def _output(self) -> tuple[Ref, ...]:
        return (*self.input.output, self.rank)


@immutable
class FrameBound:
    """`words` is SQL, such as PRECEDING after an offset or CURRENT ROW without one."""

    words: str
    offset: Expr | None = None


@immutable
class WindowCall:
    function: AggregateCall
    partition: tuple[Expr, ...]
    order: tuple[SortKey, ...]
    unit: str = "RANGE"
    start: FrameBound = FrameBound("UNBOUNDED PRECEDING")
    end: FrameBound = FrameBound("CURRENT ROW")
    exclude: str = ""
    ignore_nulls: bool = False


@immutable
class Window(Unary):
    calls: tuple[tuple[Ref, WindowCall], ...]

    def _output(self) -> tuple[Ref, ...]:
        return (*self.input.output, *(ref for ref, _ in self.calls))
