"""A join: index the build side, then let the probe side's pipeline look into it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from massively_duck.codegen.coding import optional
from massively_duck.codegen.dependencies import Dependencies, underlying_ref
from massively_duck.codegen.ir import FALSE, TRUE, U32, Check, Term, both, either, eq, ne, negated, select, zero
from massively_duck.codegen.pipeline import Expansion, NeedsRowNumbers, Pipeline, Reader, Row
from massively_duck.codegen.values import Value, boolean, is_true
from massively_duck.physical.appending import materialise
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.join_index import JoinIndex, build_index
from massively_duck.physical.sorted_index import SortedIndex
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import Call, Ref, refs
from massively_duck.plan.operators import Join
from massively_duck.plan.types import BOOLEAN


def join(
    plan: PlanBuilder, site: Hashable, node: Join, probe: Pipeline, build: Pipeline, estimator: Estimator
) -> Pipeline:
    roll_back, rows = plan.checkpoint(), estimator.rows(node.right)
    try:
        index = build_index(plan, site, node, probe, build, rows)
    except NeedsRowNumbers:
        roll_back()
        build = materialise(plan, (site, "build"), build, node.right.output, rows)
        index = build_index(plan, site, node, probe, build, plan.expected((site, "build"), rows))
    # Keys that do not repeat spare the probe its loop, and keep its rows' numbers. But a wrong hope costs a run.
    if index.repeats is not None and node.kind in ("inner", "left"):
        seen = plan.feedback.count((site, "repeats"))
        keys = [key.right for key in node.keys]
        repeats = not estimator.looks_like_key(node.right, keys) if seen is None else seen > 0
        plan.guard((site, "repeats"), "repeats", int(repeats), (repeats, repeats), index.repeats)
        index.links = index.links if repeats else None
    return Probe(node, index, build).attach(probe).labelled(f"{node.kind} join ({index.label})")


class Probe:
    """A join as more columns and steps of its probe side's pipeline."""

    def __init__(self, join: Join, index: JoinIndex | SortedIndex, build: Pipeline) -> None:
        self.join, self.index, self.build = join, index, build
        self.keys = [key.left for key in join.keys]
        self.residual = join.residual
        if index.keys.ranges is None:
            names = {False: "=", True: "is_not_distinct"}
            self.residual += tuple(Call(names[k.nulls_equal], (k.left, k.right), BOOLEAN) for k in join.keys)

    def attach(self, probe: Pipeline) -> Pipeline:
        kind = self.join.kind
        if kind == "mark":
            assert self.join.mark is not None
            return probe.with_columns({self.join.mark: self._has_match})
        if kind == "semi":
            return probe.where_holds(self._has_match)
        if kind == "anti":
            return probe.where_holds(lambda row: boolean(row.ir, negated(self._has_match(row).term)))
        expands = self.index.has_repeats and kind != "single"
        joined = probe.with_columns({ref: self._payload(ref) for ref in self.join.right.output})
        joined = replace(joined, dependencies=self._dependencies(probe.dependencies, expands))
        if expands:
            expand = self._expand_inner if kind == "inner" else self._expand_outer
            return joined.where(Expansion(expand, self.index.rows))
        if kind == "single" and self.index.has_repeats:
            # The check for a second match must run even if no column of the match is used.
            return joined.where_holds(self._after_search)
        return joined.where_holds(self._has_match) if kind == "inner" else joined

    def _has_match(self, row: Row) -> Value:
        return boolean(row.ir, ne(self._search(row), 0) if self.residual else self.index.contains(row, self.keys))

    def _after_search(self, row: Row) -> Value:
        self._link(row)
        return boolean(row.ir, TRUE)

    def _link(self, row: Row) -> Term:
        """The link to the row's match. Only rows that have one get past an inner join, so it needs no test."""
        inner = self.join.kind == "inner"
        return row.ir.remember(
            (row, self), lambda: self.index.first_link(row, self.keys, surely=True) if inner else self._search(row)
        )

    def _match(self, row: Row, link: Term) -> Row:
        index = row.ir.let(U32, link - 1, "row")
        return row.ir.remember((self, index), lambda: row.of(self.build, index, outer=row))

    def _accepts(self, row: Row, link: Term) -> Term:
        match, holds = self._match(row, link), TRUE
        for predicate in self.residual:
            with row.ir.checked_only_if(holds):
                holds = row.ir.condition(both(holds, is_true(match.evaluate(predicate))))
        return holds

    def _start(self, row: Row) -> Term:
        """The first candidate. The probe side's part of the residual is read here, once, outside the loop."""
        own = (ref for ref in refs(*self.residual) if ref not in self.build.columns)
        row.evaluate_all(sorted(own, key=lambda ref: ref.id))
        return self.index.first_link(row, self.keys)

    def _search(self, row: Row) -> Term:
        """The link to a candidate that the residual accepts."""
        ir, first = row.ir, self._start(row)
        single = self.join.kind == "single" and self.index.has_repeats
        if not self.residual and not single:
            return first
        link, found = ir.mutable(first, "link"), ir.mutable(zero(U32), "found")
        # A single join goes on to a second match, which is an error.
        done = ir.mutable(FALSE, "done")
        step = link, select(done, 0, self.index.next_link(row, self.keys, link))
        with ir.loop(ne(link, 0), step), ir.only_if(self._accepts(row, link)):
            if single:
                ir.fail_if(ne(found, 0), Check.SECOND_MATCH)
            ir.assign(done, ne(found, 0) if single else TRUE)
            ir.assign(found, link)
        return found

    def _expand_inner(self, row: Row) -> None:
        ir = row.ir
        link = ir.mutable(self._start(row), "link")
        ir.open_loop(ne(link, 0), (link, self.index.next_link(row, self.keys, link)))
        ir.open_if(self._accepts(row, link))
        ir.remember((row, self), lambda: link)

    def _expand_outer(self, row: Row) -> None:
        """One turn for each candidate, and a last one that stands for the missing match if none was accepted."""
        ir = row.ir
        link, more, matched = (
            ir.mutable(self._start(row), "link"),
            ir.mutable(TRUE, "more"),
            ir.mutable(FALSE, "matched"),
        )
        ir.open_loop(
            more, (more, ne(link, 0)), (link, select(eq(link, 0), 0, self.index.next_link(row, self.keys, link)))
        )
        wanted = ir.mutable(negated(matched), "wanted")
        with ir.only_if(link):
            ir.assign(wanted, self._accepts(row, link))
            ir.assign(matched, either(matched, wanted))
        ir.open_if(wanted)
        ir.remember((row, self), lambda: link)

    def _payload(self, ref: Ref) -> Reader:
        def read(row: Row) -> Value:
            link = self._link(row)
            if self.join.kind == "inner":
                return self._match(row, link).evaluate(ref)
            return optional(row.ir, link, lambda: self._match(row, link).evaluate(ref))

        return read

    def _dependencies(self, probe: Dependencies, expands: bool) -> Dependencies:
        join, build = self.join, self.build.dependencies
        known = probe
        if join.kind == "inner":
            known = Dependencies(probe.row, probe.rules + build.rules)
            for key in join.keys:
                for this, other in ((key.left, key.right), (key.right, key.left)):
                    if target := underlying_ref(this):
                        known = known.adding([ref.id for ref in refs(other)], [target.id])
        if expands:
            joined = Dependencies(rules=known.rules)
            return joined.adding([joined.row], [probe.row, *(ref.id for ref in join.right.output)])
        given = [ref.id for ref in refs(*self.keys, *join.residual) if ref not in self.build.columns]
        return known.adding(given, [ref.id for ref in join.right.output])
