"""What going without columns and kernels has cost, and what loading has saved. `payback` says when that is enough."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from massively_duck.plan.names import TableName
from massively_duck.routing.cost.estimate import MissingColumns
from massively_duck.routing.cost.table_facts import Columns

ACCOUNTS_KEPT = 1024


@dataclass(slots=True)
class TableAccount:
    """One table's dealings. A rewrite, which starts a new `lineage`, cancels all but its debts."""

    lineage: int
    credit_ms: float = 0.0  # What residency would have saved, less what has been bought with that.
    worth_ms: float = 0.0  # All that residency has saved or would have.
    unpaid_ms: float = 0.0  # What loads cost, less what they have saved. Below zero it serves as credit.
    markup: float = 1.0  # Doubles whenever columns are loaded again before they have paid.
    loads: int = 0  # Of columns that it had not had.
    bought: frozenset[str] = frozenset()
    offered: frozenset[str] = frozenset()  # Queued ahead of any query for them.


class Balance(NamedTuple):
    """Of a query's missing columns that are not on their way."""

    load_ms: float = 0.0
    price_ms: float = 0.0  # With each table's markup.
    credit_ms: float = 0.0
    unseen_ms: float = 0.0  # The part of the price for tables that no earlier query has read, as they are now.
    any_seen: bool = False
    is_wary: bool = False  # Some were loaded before, and lost before they had paid.


class LoadCredits:
    """The time that residency would have saved, by table: new queries want other columns than the last did."""

    def __init__(self, on_their_way: Callable[[TableName], frozenset[str]]) -> None:
        """The function gives a table's columns that are being loaded."""
        self._on_their_way = on_their_way
        self._accounts: dict[TableName, TableAccount] = {}
        self._lock = threading.Lock()

    def credit(self, tables: Sequence[MissingColumns], saving_ms: float) -> None:
        """Shares a saving, which may be none, among the tables by what their missing columns cost."""
        total_ms = sum(missing.load_ms for missing in tables)
        with self._lock:
            for missing in tables:
                account, share_ms = self._open(missing.name, missing.version.lineage), saving_ms * missing.load_ms
                account.credit_ms += share_ms / total_ms
                account.worth_ms += share_ms / total_ms

    def account(self, name: TableName, lineage: int) -> TableAccount | None:
        """None if no query has read the table in this lineage."""
        account = self._accounts.get(name)
        return account if account is not None and account.lineage == lineage else None

    def balance(self, tables: Sequence[MissingColumns]) -> Balance:
        load_ms = price_ms = credit_ms = unseen_ms = 0.0
        any_seen = is_wary = False
        for missing in tables:
            account = self._accounts.get(missing.name)
            columns = self.unordered(missing)
            ms = sum(missing.column_ms[column] for column in columns)
            marked_up_ms = ms * (account.markup if account else 1.0)
            load_ms, price_ms = load_ms + ms, price_ms + marked_up_ms
            if account is not None and account.unpaid_ms > 0 and not missing.appended:
                is_wary |= not columns.isdisjoint(account.bought)
            if account is None or account.lineage != missing.version.lineage:
                unseen_ms += marked_up_ms
            else:
                any_seen, credit_ms = True, credit_ms + account.credit_ms + max(-account.unpaid_ms, 0.0)
        return Balance(load_ms, price_ms, credit_ms, unseen_ms, any_seen, is_wary)

    def unordered(self, missing: MissingColumns) -> set[str]:
        """The missing columns that are not on their way."""
        return missing.column_ms.keys() - self._on_their_way(missing.name)

    def buy(self, missing: MissingColumns, factor: float = 1.0) -> float:
        """Spends the table's credit. Returns the price, which is `factor` times the estimate."""
        with self._lock:
            account = self._open(missing.name, missing.version.lineage)
            columns = self.unordered(missing)
            price_ms = factor * sum(missing.column_ms[name] for name in columns)
            if columns & account.bought:
                account.markup = account.markup * 2 if account.unpaid_ms > 0 else 1.0
                account.unpaid_ms = max(account.unpaid_ms, 0.0)
            account.loads += not columns <= account.bought
            account.bought |= columns
            account.unpaid_ms += price_ms
            account.credit_ms = max(account.credit_ms - price_ms, 0.0)
            return price_ms

    def spend(self, tables: Sequence[MissingColumns], price_ms: float) -> None:
        """Takes the price of other work that their credit has bought, such as compiling."""
        for missing in tables:
            if (account := self.account(missing.name, missing.version.lineage)) is not None:
                spent_ms = min(account.credit_ms, price_ms)
                account.credit_ms, price_ms = account.credit_ms - spent_ms, price_ms - spent_ms

    def repay(self, name: TableName, saving_ms: float) -> None:
        """Sets time that resident columns saved against what their load cost."""
        account = self._accounts.get(name)
        if account is not None:
            account.unpaid_ms -= saving_ms
            account.worth_ms += saving_ms

    def _open(self, name: TableName, lineage: int) -> TableAccount:
        account = self._accounts.pop(name, None) or TableAccount(lineage)
        if account.lineage != lineage:
            unpaid_ms = max(account.unpaid_ms, 0.0)
            account = TableAccount(lineage, unpaid_ms=unpaid_ms, markup=account.markup, bought=account.bought)
        self._accounts[name] = account
        if len(self._accounts) > ACCOUNTS_KEPT:
            del self._accounts[next(iter(self._accounts))]
        return account


@dataclass(slots=True)
class _KernelAccount:
    credit_ms: float = 0.0
    has_bought: bool = False


class CompileCredits:
    """The time that compiled kernels would have saved, by the set of columns that the queries read.

    It is not kept by plan, since one statement may have many: its first, its generic one, and one for each value of
    a constant that cannot be a parameter.
    """

    def __init__(self) -> None:
        self._accounts: dict[Hashable, _KernelAccount] = {}
        self._lock = threading.Lock()

    def credit(self, columns: Columns, saving_ms: float) -> None:
        self._open(columns).credit_ms += saving_ms

    def balance(self, columns: Columns) -> float | None:
        """None if no query has read just these columns before."""
        account = self._accounts.get(frozenset(columns.items()))
        return account.credit_ms if account else None

    def buy(self, columns: Columns, price_ms: float) -> None:
        """Notes that kernels over these columns are compiled, or soon will be."""
        account = self._open(columns)
        account.credit_ms, account.has_bought = max(account.credit_ms - price_ms, 0.0), True

    def has_bought(self, columns: Columns) -> bool:
        account = self._accounts.get(frozenset(columns.items()))
        return account is not None and account.has_bought

    def _open(self, columns: Columns) -> _KernelAccount:
        key = frozenset(columns.items())
        with self._lock:
            known = self._accounts.pop(key, None)
            account = self._accounts[key] = known or _KernelAccount()
            if len(self._accounts) > ACCOUNTS_KEPT:
                del self._accounts[next(iter(self._accounts))]
            return account
