"""The plan cache over a plain connection. DuckDB runs its plans, rendered to SQL with their parameters' values."""

import re
from collections import Counter
from dataclasses import dataclass

import duckdb
import pytest

from massively_duck.native import with_literals
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.passes import specialise
from massively_duck.plan.traverse import plan_with_values
from massively_duck.session.binding.syntax import load_json
from massively_duck.session.cache.assumptions import Assumptions
from massively_duck.session.cache.plan_cache import PlanCache
from massively_duck.session.cache.protocols import ResultSchema
from massively_duck.session.catalog.names import may_read_clock, texts_behind
from massively_duck.session.text.template import split
from tests.plan.oracle import Database, _wire_sql, assert_well_formed

DEFINITIONS = """
select view_name, sql from duckdb_views() where not internal
union all select function_name, macro_definition from duckdb_functions() where not internal
"""


@dataclass
class Bound:
    plan_json: str

    @property
    def renamed(self):
        return {}

    @property
    def providers(self):
        return {}


class Cached(Database):
    """Also the cache's binder. `calls` counts what the last statement asked of DuckDB."""

    scope = 0

    def __init__(self, setup=""):
        super().__init__(setup)
        self.evaluator, self.calls, self.values = self, Counter(), ()
        self.definitions = self.con.execute(DEFINITIONS).fetchall() if re.search("view|macro", setup) else []
        self.forget()

    def forget(self):
        self.cache = PlanCache(lambda plan: object())

    def unsupported(self, node):
        return None

    def kernels(self, bound):
        return None

    def suits(self, plan):
        return True

    def parse(self, text):
        self.calls["parse"] += 1
        [(tree,)] = self.con.execute("select json_serialize_sql(?::varchar)", [text]).fetchall()
        return load_json(tree).get("statements", [])

    def serialise(self, text):
        self.calls["bind"] += 1
        self.longest = max(self.longest, len(text))
        plan_json = self.bind(text)
        if plan_json.startswith('{"error":true'):
            raise NotAccelerated("no_plan", plan_json)
        return Bound(plan_json)

    def serialise_plainly(self, text):
        return self.bind(text)

    def result_schema(self, text):
        self.calls["names"] += 1
        relation = self.con.sql(self.sql, params=self.parameters) if self.parameters else self.con.sql(text)
        return ResultSchema(relation.columns, relation.types)

    def scans(self, bound, plan):
        return None

    def assumptions(self):
        return Assumptions({}, (), {}, calls_foreign_function=False, is_checkable=True)

    def still_holds(self, assumptions):
        return assumptions.is_checkable

    def texts_behind(self, text):
        return texts_behind(text, self.definitions)

    def is_timeless(self, text):
        return not may_read_clock(text, self.definitions)

    def planned(self, sql, parameters=None):
        self.calls, self.sql, self.parameters, self.longest = Counter(), sql, parameters, 0
        statement = split(with_literals(sql, parameters), sql) if parameters else split(sql)
        return self.cache.cached(statement, self) or self.cache.bind(statement, self)

    def answer(self, planned, ordered=False):
        plan, self.values = planned.binding.plan, planned.values
        roots = [specialise(fragment.root, self) for fragment in plan.fragments]
        for fragment in plan.fragments:
            assert_well_formed(fragment.root)
        results = [f"({_wire_sql(plan_with_values(root, self.values))})" for root in roots]
        return self._result(plan.render(results, values=self.values), ordered)

    def same(self, sql, parameters=None, ordered=False):
        """Fails unless the cache's plan gives DuckDB's names, types and rows."""
        planned = self.planned(sql, parameters)
        expected = self._result(with_literals(sql, parameters) if parameters else sql, ordered)
        if parameters:
            expected = (self.con.sql(sql, params=parameters).columns, *expected[1:])
        assert self.answer(planned, ordered) == expected, f"{sql}\n{planned.binding.plan.describe()}\n{planned.values}"
        return planned

    def same_or_refused(self, sql):
        """Also where DuckDB cannot bind or run the statement. Says whether there was an answer to compare."""
        try:
            self._result(sql, False)
        except (duckdb.BinderException, duckdb.ParserException):
            try:
                self.planned(sql)
            except NotAccelerated:
                return False
            raise AssertionError(f"planned, though DuckDB cannot bind it: {sql}") from None
        except duckdb.Error:
            return False
        try:
            self.same(sql)
        except NotAccelerated as refusal:
            with pytest.raises(NotAccelerated, match=refusal.reason):
                self.plan(sql)
            return False
        return True
