"""Brings a join's matching rows together in the way that moves the fewest bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from massively_duck.cluster.planning.placed import Exchanges, Hashed, Placed
from massively_duck.plan.expressions import Expr
from massively_duck.plan.operators import AsofJoin, Join

# A further stage costs about as much as moving this many bytes.
EXCHANGE_BYTES = 1 << 20


class _Way(NamedTuple):
    nbytes: float
    take: Callable[[], tuple[Placed, Placed]]


def bring_together(
    node: Join | AsofJoin, left: Placed, right: Placed, exchanges: Exchanges, partitions: int
) -> tuple[Placed, Placed]:
    """Both sides, lying so that each partition can join what it has."""
    is_inner = isinstance(node, Join) and node.kind == "inner"
    if right.spread == "copied" or "split" not in (left.spread, right.spread):
        return left, right
    if is_inner and left.spread == "copied":
        return left, right
    if any(key.left in left.ranged and left.ranged[key.left] == right.ranged.get(key.right) for key in node.keys):
        return left, right
    # Gathering is priced alike, since it leaves all that follows to one worker.
    move_right = exchanges.broadcast if left.spread == "split" else exchanges.gather
    ways = [_Way(right.nbytes * partitions + EXCHANGE_BYTES, lambda: (left, move_right(right)))]
    if is_inner and right.spread == "split":
        ways.append(_Way(left.nbytes * partitions + EXCHANGE_BYTES, lambda: (exchanges.broadcast(left), right)))
    # Equal values of two types may hash differently.
    pairs = [(key.left, key.right) for key in node.keys if key.left.type == key.right.type]
    for keys in (_as_hashed(left.hashed, pairs, 0), _as_hashed(right.hashed, pairs, 1), pairs):
        if keys:
            ways.append(_by_keys((left, right), keys, exchanges))
    return min(ways, key=lambda way: way.nbytes).take()


def hashed_after(node: Join | AsofJoin, left: Placed, right: Placed) -> Hashed:
    """In an inner join, a key of one side is also the other's."""
    hashed = left.hashed if left.spread == "split" else right.hashed
    if not (isinstance(node, Join) and node.kind == "inner"):
        return hashed
    pairs = [{key.left, key.right} for key in node.keys if key.left.type == key.right.type]
    return tuple(names.union(*(pair for pair in pairs if pair & names)) for names in hashed)


def _as_hashed(hashed: Hashed, pairs: Sequence[tuple[Expr, Expr]], side: int) -> list[tuple[Expr, Expr]]:
    """The keys by which one side is already partitioned, if it is."""
    found = [next((pair for pair in pairs if pair[side] in names), None) for names in hashed]
    return [pair for pair in found if pair] if all(found) else []


def _by_keys(sides: tuple[Placed, Placed], pairs: Sequence[tuple[Expr, Expr]], exchanges: Exchanges) -> _Way:
    keys = [[pair[side] for pair in pairs] for side in (0, 1)]
    moves = [not _is_hashed_by(placed, own) for placed, own in zip(sides, keys, strict=True)]

    def placed(side: int) -> Placed:
        return exchanges.repartition(sides[side], keys[side]) if moves[side] else sides[side]

    nbytes = sum(side.nbytes + EXCHANGE_BYTES for side, move in zip(sides, moves, strict=True) if move)
    return _Way(nbytes, lambda: (placed(0), placed(1)))


def _is_hashed_by(placed: Placed, keys: Sequence[Expr]) -> bool:
    return len(placed.hashed) == len(keys) and all(key in names for key, names in zip(keys, placed.hashed, strict=True))
