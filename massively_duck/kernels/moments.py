"""Variance, covariance and regression, in two passes: the means, then the deviations from them.

Squares of deviations stay accurate under any offset. The small sum of the deviations corrects for the mean's rounding.
"""

from __future__ import annotations

from collections.abc import Callable

from massively_duck.kernels.pipeline import Reader, Row
from massively_duck.kernels.update import Again, Update
from massively_duck.kernels.values import Real, Value

# The result and when it is NULL. `n` counts the rows, `x` and `y` are the means of the last and the first argument,
# and `xx`, `xy` and `yy` are sums of products of deviations.
FORMULAS = {
    "var_samp": ("{xx} / ({n} - 1)", "{n} < 2"),
    "var_pop": ("{n} == 1 ? 0 : {xx} / {n}", "{n} < 1"),
    "stddev_samp": ("sqrt({xx} / ({n} - 1))", "{n} < 2"),
    "stddev_pop": ("{n} == 1 ? 0 : sqrt({xx} / {n})", "{n} < 1"),
    "covar_samp": ("{xy} / ({n} - 1)", "{n} < 2"),
    "covar_pop": ("{xy} / {n}", "{n} < 1"),
    "corr": ("({xx} == 0 || {yy} == 0 ? 0 : {xy}) / {n} / (sqrt({xx} / {n}) * sqrt({yy} / {n}))", "{n} < 1"),
    "regr_avgx": ("{x}", "{n} < 1"),
    "regr_avgy": ("{y}", "{n} < 1"),
    "regr_sxx": ("{n} == 1 ? 0 : {xx}", "{n} < 1"),
    "regr_syy": ("{n} == 1 ? 0 : {yy}", "{n} < 1"),
    "regr_sxy": ("{xy}", "{n} < 1"),
    "regr_slope": ("({xx} == 0 ? 0 : {xy}) / {xx}", "{n} < 1"),
    "regr_intercept": ("{y} - {xy} / {xx} * {x}", "{n} < 2 || {xx} == 0 || !is_finite({xy} / {xx})"),
    "regr_r2": ("{yy} == 0 ? 1 : {xy} / {xx} * ({xy} / {yy})", "{n} < 2 || {xx} == 0"),
}

# The most that rounding can leave of 2^32 squares that should cancel, as they do for a constant.
_NOISE = 2**32 * 2**-53

_PRODUCTS = ("xx", "xy", "yy")

Term = Callable[[Row], str]


def define(update: Update) -> Reader | Again:
    formula, null = FORMULAS[update.call.name]
    count, result_type = update.count(), update.call.type
    terms: dict[str, Term] = {"n": lambda group: count(group).text}
    for name, value in _variables(update).items():
        terms[name] = _mean(update.float_total(value.text), terms["n"])

    def read(group: Row) -> Value:
        code = group.code
        texts = {name: code.let("f64", term(group)) for name, term in terms.items() if f"{{{name}}}" in formula + null}
        return Real(result_type, code.let("f64", formula.format(**texts)), code.condition(f"({null.format(**texts)})"))

    def deviate(again: Update) -> Reader:
        deviations = {
            name: again.code.let("f64", f"{value.text} - {terms[name](again.group)}", "deviation")
            for name, value in _variables(again).items()
        }
        for name in products:
            terms[name] = _co_moment(again, deviations[name[0]], deviations[name[1]], terms["n"])
        return read

    products = [name for name in _PRODUCTS if f"{{{name}}}" in formula + null]
    return Again(deviate) if products else read


def _variables(update: Update) -> dict[str, Value]:
    return {"x": update.values[-1], "y": update.values[0]}


def _mean(total: Term, count: Term) -> Term:
    return lambda group: f"{total(group)} / {count(group)}"


def _co_moment(update: Update, p: str, q: str, count: Term) -> Term:
    product, p_total, q_total = (update.float_total(text) for text in (f"{p} * {q}", p, q))

    def read(group: Row) -> str:
        text = group.code.let("f64", f"{product(group)} - {p_total(group)} * {q_total(group)} / {count(group)}")
        return f"{text} < {product(group)} * {_NOISE} ? 0 : {text}" if p == q else text

    return read
