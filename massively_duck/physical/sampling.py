"""A share of a pipeline's rows, the same in every kernel that scans it."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.codegen.ir import U32, Term
from massively_duck.codegen.pipeline import Pipeline, Row
from massively_duck.codegen.values import boolean


def is_sampled(row: Row, one_in: int) -> Term:
    """By Fibonacci hashing of the source row's number, so that no period in the rows biases the sample."""
    ir = row.ir
    hashed = ir.let(U32, row.index * ir.scalar("factor", U32, 0x9E3779B1), "hash")
    return ir.condition(hashed < 2**32 // one_in)


def sampled(source: Pipeline, one_in: int) -> Pipeline:
    """The other rows are dropped before any step reads them."""
    sample = source.where_holds(lambda row: boolean(row.ir, is_sampled(row, one_in))).labelled("sample")
    return replace(sample, steps=(sample.steps[-1], *source.steps))
