"""Checks plans without an executor: DuckDB runs each fragment, rendered to SQL, and then the remainder."""

import math
from collections import Counter

import duckdb

from massively_duck.codegen.aggregates.support import unsupported_aggregate
from massively_duck.plan.evaluator import Settings
from massively_duck.plan.expressions import Call, refs, walk
from massively_duck.plan.functions import FunctionCatalog
from massively_duck.plan.names import quote_name
from massively_duck.plan.operators import Shared
from massively_duck.plan.passes import specialise
from massively_duck.plan.query import plan_query
from massively_duck.plan.render import Renderer
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.plan.traverse import expressions, nodes


class Database:
    """A DuckDB connection that serves as the planner's session and statistics."""

    settings = Settings()

    def __init__(self, setup=""):
        self.con = duckdb.connect(config={"threads": 1})
        self.con.execute(setup or "select 1").fetchall()
        self.functions = FunctionCatalog()
        self.evaluations = 0
        self._rows, self._columns = {}, {}

    def evaluate(self, select_list, domain=None):
        self.evaluations += 1
        return self.con.sql(f"SELECT {select_list}").to_arrow_table()

    def check_interrupt(self):
        pass

    def rows(self, table):
        if table not in self._rows:
            self._rows[table] = self.con.sql(f"select count(*) from {_qualified(table)}").fetchall()[0][0]
        return self._rows[table]

    def column(self, table, name):
        if (table, name) not in self._columns:
            self._columns[table, name] = self._measure(_qualified(table), quote_name(name))
        return self._columns[table, name]

    def _measure(self, table, column):
        kind = self.con.sql(f"select {column} from {table}").types[0]
        physical = {"integer": column, "bigint": column, "date": f"{column} - date '1970-01-01'"}.get(kind.id, "null")
        if kind.id == "timestamp":
            physical = f"epoch_us({column})"
        if kind.id == "decimal":
            physical = f"replace({column}::varchar, '.', '')::hugeint"
        counts = f"count(distinct {column}), count({column}), count(*)"
        low, high, distinct, values, rows = self.con.sql(
            f"select min({physical}), max({physical}), {counts} from {table}"
        ).fetchall()[0]
        return ColumnStatistics(low, high, distinct, values < rows, distinct == rows)

    def bind(self, sql):
        return self.con.execute("select json_serialize_plan(?::varchar, optimize := false)", [sql]).fetchall()[0][0]

    def plan(self, sql, unsupported=unsupported_aggregate):
        return plan_query(self.bind(sql), self.con.sql(sql).columns, self, unsupported, self.functions)

    def specialised(self, sql):
        [fragment] = self.plan(sql).fragments
        return specialise(fragment.root, self)

    def check(self, sql, unsupported=unsupported_aggregate, ordered=False):
        """Fails unless the plan gives the query's names, types and rows, both before and after specialising."""
        plan = self.plan(sql, unsupported)
        expected = self._result(sql, ordered)
        plain = [fragment.root for fragment in plan.fragments]
        special = [specialise(root, self) for root in plain]
        assert [root.output for root in special] == [root.output for root in plain]
        for roots in [plain] if special == plain else [plain, special]:
            for root in roots:
                assert_well_formed(root)
            actual = self._result(plan.render([f"({_wire_sql(root)})" for root in roots]), ordered)
            assert actual == expected, f"{sql}\n{plan.describe()}"
        return plan

    def _result(self, sql, ordered):
        relation = self.con.sql(sql)
        types = [str(kind) for kind in relation.types]
        floats = [kind in ("DOUBLE", "FLOAT") for kind in types]
        texts = ", ".join(f"#{place + 1}" + ("" if is_float else "::varchar") for place, is_float in enumerate(floats))
        rows = [tuple(map(_rounded, row)) for row in relation.project(texts).fetchall()]
        return relation.columns, types, rows if ordered else Counter(rows)


def assert_well_formed(root):
    """Columns are defined once and read only from a node's inputs, and constants are folded."""
    defined, definitions = Counter(), {}
    for node in nodes(root):
        available = {ref for child in node.inputs for ref in child.output}
        assert refs(*expressions(node)) <= available
        assert len(set(node.output)) == len(node.output)
        defined.update(ref.id for ref in node.output if ref not in available)
        for part in (part for expr in expressions(node) for part in walk(expr)):
            assert not (isinstance(part, Call) and part.type.can_be_resident and not refs(part)), part
        if isinstance(node, Shared):
            assert definitions.setdefault(node.id, node.input) == node.input
            assert [ref.type for ref in node.columns] == [ref.type for ref in node.input.output]
    assert max(defined.values(), default=1) == 1


def _wire_sql(root):
    """A fragment's SQL, with the types that DuckDB sees when its result arrives as Arrow."""
    names = [f"c{place}" for place in range(len(root.output))]
    wire = {"HUGEINT": "::decimal(38, 0)", "ENUM": "::varchar"}
    casts = [f"{name}{wire.get(ref.type.name, '')} as {name}" for name, ref in zip(names, root.output, strict=True)]
    return f"select {', '.join(casts)} from ({Renderer((), {}).statement(root, root.output, names)})"


def _qualified(table):
    return ".".join(map(quote_name, (table.catalog, table.schema, table.table)))


def _rounded(value):
    if not isinstance(value, float):
        return value
    return f"{value + 0.0:.9g}" if math.isfinite(value) else str(value)
