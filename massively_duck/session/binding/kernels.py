"""Tells the planner which calls kernels cannot compute from a statement's tables, so that it derives those columns."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing

from massively_duck.codegen.scalar.floats import LIBRARY_FUNCTIONS
from massively_duck.codegen.scalar.support import has_kernel, unsupported_expression
from massively_duck.engine.trials import is_wide, may_lack
from massively_duck.plan.derived import stored_columns, stored_table
from massively_duck.plan.expressions import Call, Ref, parameters
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Project, Scan
from massively_duck.routing.decision import KERNEL
from massively_duck.session.session import Session
from massively_duck.session.settings import CursorEvaluator
from massively_duck.sources.providers.provider import TableProvider
from massively_duck.sources.snapshot import Snapshot
from massively_duck.storage.column import TableLayout


class StatementKernels:
    """Implements `derive_columns.Kernels`. `narrow` gathers the columns that it has counted on to have few values."""

    def __init__(
        self, session: Session, evaluator: CursorEvaluator, providers: Mapping[TableName, TableProvider]
    ) -> None:
        self._session, self._evaluator, self._providers = session, evaluator, providers
        self.settings = evaluator.settings.of_expressions
        self.narrow: set[tuple[TableName, str]] = set()

    def may_lack(self, call: Call) -> bool:
        return may_lack(call) or self._lacks_library(call)

    def _lacks_library(self, call: Call) -> bool:
        engine = self._session.database.engine
        return call.name in LIBRARY_FUNCTIONS and not engine.device.capabilities.library_functions

    def lack(self, call: Call, table: TableName, names: Mapping[Ref, str]) -> bool:
        scan = Scan(table, tuple((ref, name) for ref, name in names.items() if ref in call.refs))
        if unsupported_expression(Project(scan, ((Ref(-1, call.type), call),))) is not None:
            return True
        session, columns = self._session, {name for _, name in scan.columns}
        checker, provider = session.database.engine.checker, self._providers[stored_table(table)]
        with closing(Snapshot({provider: stored_columns(table, columns)}, session.tracker)) as snapshot:
            source = snapshot.sources()[table]
            # A sample can hide values. Where nothing may fall back, it is worth a scan to be sure.
            for is_exact in (False, True)[: 1 + (session.route == KERNEL)]:
                layout = checker.layout_of(source, columns, self._evaluator, is_exact=is_exact)
                if layout is None:
                    self.narrow.update((table, name) for name in columns)
                    return False
                if parameters(call):  # Their values are not known yet.
                    is_lacking = _may_outgrow_a_table(call, layout) or self._lacks_library(call)
                else:
                    is_lacking = not checker.computes(call, scan, layout, self._evaluator)
                if is_lacking:
                    return True
                narrow = [(table, name) for name, column in layout.columns.items() if not is_wide(column)]
        self.narrow.update(narrow)
        return False


def _may_outgrow_a_table(call: Call, layout: TableLayout) -> bool:
    """Whether a call needs a value table that its columns may be too wide for. One of a moment goes by periods."""
    is_of_a_moment = any(arg.type.is_timestamp for arg in call.args)
    columns = layout.columns.values()
    return not has_kernel(call) and any(each.is_text if is_of_a_moment else is_wide(each) for each in columns)
