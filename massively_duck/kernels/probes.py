"""A join as more columns and steps of its probe side's pipeline."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.kernels.code import FALSE, TRUE, Check, both, negated
from massively_duck.kernels.coding import optional
from massively_duck.kernels.dependencies import Dependencies, underlying_ref
from massively_duck.kernels.join_index import JoinIndex
from massively_duck.kernels.pipeline import Expansion, Pipeline, Reader, Row
from massively_duck.kernels.values import Value, boolean, is_true
from massively_duck.plan.expressions import Call, Ref, refs
from massively_duck.plan.operators import Join
from massively_duck.plan.types import BOOLEAN


class Probe:
    def __init__(self, join: Join, index: JoinIndex, build: Pipeline) -> None:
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
            return probe.where_holds(lambda row: boolean(row.code, negated(self._has_match(row).text)))
        expands = self.index.links is not None and kind != "single"
        joined = probe.with_columns({ref: self._payload(ref) for ref in self.join.right.output})
        joined = replace(joined, dependencies=self._dependencies(probe.dependencies, expands))
        if expands:
            return joined.where(
                Expansion(self._expand_inner if kind == "inner" else self._expand_outer, self.index.rows)
            )
        if kind == "single" and self.index.links is not None:
            # The check for a second match must run even if no column of the match is used.
            return joined.where_holds(self._after_search)
        return joined.where_holds(self._has_match) if kind == "inner" else joined

    def _has_match(self, row: Row) -> Value:
        found = f"({self._search(row)} != 0)" if self.residual else self.index.contains(row, self.keys)
        return boolean(row.code, found)

    def _after_search(self, row: Row) -> Value:
        self._link(row)
        return boolean(row.code, TRUE)

    def _link(self, row: Row) -> str:
        """The link to the row's match. Only rows that have one get past an inner join, so it needs no test."""
        inner = self.join.kind == "inner"
        return row.code.remember(
            (row, self), lambda: self.index.first_link(row, self.keys, surely=True) if inner else self._search(row)
        )

    def _match(self, row: Row, link: str) -> Row:
        index = row.code.let("u32", f"{link} - 1", "row")
        return row.code.remember((self, index), lambda: Row(row.code, self.build, index, outer=row))

    def _accepts(self, row: Row, link: str) -> str:
        match, holds = self._match(row, link), TRUE
        for predicate in self.residual:
            with row.code.checked_only_if(holds):
                holds = row.code.condition(both(holds, is_true(match.evaluate(predicate))))
        return holds

    def _start(self, row: Row) -> str:
        """The first candidate. The probe side's part of the residual is read here, once, outside the loop."""
        row.evaluate_all(
            sorted((ref for ref in refs(*self.residual) if ref not in self.build.columns), key=lambda r: r.id)
        )
        return self.index.first_link(row, self.keys)

    def _search(self, row: Row) -> str:
        """The link to a candidate that the residual accepts."""
        code, first = row.code, self._start(row)
        single = self.join.kind == "single" and self.index.links is not None
        if not self.residual and not single:
            return first
        found, link = code.define("u32", "0", "found"), code.name("link")
        more = link if single else f"{link} && !{found}"
        loop = f"for (u32 {link} = {first}; {more}; {link} = {self.index.next_link(code, link)})"
        with code.block(loop), code.block(f"if ({self._accepts(row, link)})"):
            if single:
                code.fail_if(f"({found} != 0)", Check.SECOND_MATCH)
                code.line(f"if ({found}) break;")
            code.line(f"{found} = {link};")
        return found

    def _expand_inner(self, row: Row) -> None:
        code, first, link = row.code, self._start(row), row.code.name("link")
        code.open(f"for (u32 {link} = {first}; {link}; {link} = {self.index.next_link(code, link)})")
        code.open(f"if ({self._accepts(row, link)})")
        code.remember((row, self), lambda: link)

    def _expand_outer(self, row: Row) -> None:
        """One turn for each candidate, and a last one that stands for the missing match if none was accepted."""
        code, first = row.code, self._start(row)
        link, more, matched = code.name("link"), code.name("more"), code.define("bool", FALSE, "matched")
        advance = f"{more} = {link}, {link} = {link} ? {self.index.next_link(code, link)} : 0"
        code.open(f"for (u32 {link} = {first}, {more} = 1; {more}; {advance})")
        wanted = code.define("bool", f"!{matched}", "wanted")
        with code.block(f"if ({link})"):
            code.line(f"{matched} |= {wanted} = {self._accepts(row, link)};")
        code.open(f"if ({wanted})")
        code.remember((row, self), lambda: link)

    def _payload(self, ref: Ref) -> Reader:
        def read(row: Row) -> Value:
            link = self._link(row)
            if self.join.kind == "inner":
                return self._match(row, link).evaluate(ref)
            return optional(row.code, link, lambda: self._match(row, link).evaluate(ref))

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
