"""The charts. They are drawn on bare figures, so they need no display and leave pyplot's state alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from massively_duck.cli.bench.results import Entry
from massively_duck.cli.units import TIMES, format_duration, format_ratio
from massively_duck.routing.decision_html import ROUTE_COLOURS

_LOSS = "#d55e00"
_INK = "#3d4551"
_WIDTH = 10  # inches

STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#b8bfc9",
    "axes.labelcolor": _INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "font.size": 9,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.hashsalt": "massively-duck",  # The same data gives the same file.
    "text.color": _INK,
    "text.parse_math": False,
    "xtick.color": _INK,
    "ytick.color": _INK,
}


def speedups(entries: Sequence[Entry]) -> Figure:
    """A bar a query, growing from DuckDB's speed: to the right where it wins, to the left where it loses."""
    figure = _figure(0.9 + 0.23 * len(entries))
    axes = figure.subplots()
    legend = {}
    for position, entry in enumerate(entries):
        speedup = entry["speedup"] if entry["match"] else 1
        kind, colour = _bar_kind(entry)
        legend[kind] = Patch(color=colour, label=kind)
        axes.barh(position, speedup - 1, left=1, color=colour, height=0.72)
        label = format_ratio(speedup) if entry["match"] else "failed"
        axes.annotate(label, (max(speedup, 1), position), (4, 0), textcoords="offset points", va="center")
    measured = [entry["speedup"] for entry in entries if entry["match"]]
    axes.set_xscale("log")
    axes.set_xlim(min([1, *measured]) / 1.25, max([10, *measured]) * 1.5)
    axes.set_yticks(range(len(entries)), [entry["name"] for entry in entries])
    axes.set_ylim(len(entries) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.axvline(1, color=_INK, linewidth=1)
    axes.grid(axis="x")
    axes.set_xlabel("Warm speed-up over DuckDB")
    _label_plainly(axes.xaxis, TIMES)
    figure.legend(handles=list(legend.values()), loc="outside upper right", ncols=len(legend))
    return figure


def _bar_kind(entry: Entry) -> tuple[str, str]:
    if not entry["match"]:
        return "failed", _INK
    if entry["route"] == "duckdb":
        return "declined", ROUTE_COLOURS["duckdb"]
    return ("slower than DuckDB", _LOSS) if entry["speedup"] < 1 else (entry["route"], ROUTE_COLOURS[entry["route"]])


def panel_times(panels: Sequence[Entry]) -> Figure:
    """A row a panel, with a mark for each engine's median call in each form. A failed panel has none."""
    figure = _figure(0.9 + 0.23 * len(panels))
    axes = figure.subplots()
    for engine, prefix, route in (("massively_duck", "", "kernel"), ("DuckDB", "duckdb_", "duckdb")):
        for form, marker in (("text", "o"), ("parameters", "x")):
            times = [panel[f"{prefix}{form}_ms"] if panel["match"] else math.nan for panel in panels]
            colour, label = ROUTE_COLOURS[route], f"{engine}, {form}"
            axes.plot(times, range(len(panels)), marker, color=colour, fillstyle="none", label=label)
    axes.axvline(1, color=_INK, linewidth=1)
    axes.set_xscale("log")
    axes.set_yticks(range(len(panels)), [panel["name"] for panel in panels])
    axes.set_ylim(len(panels) - 0.4, -0.6)
    axes.grid()
    axes.set_xlabel("Median call with new constants")
    _label_plainly(axes.xaxis, " ms")
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def cardinality_sweep(entries: Sequence[Entry]) -> Figure:
    series: dict[str, list[Entry]] = {}
    for entry in entries:
        series.setdefault(entry["sweep"]["series"].replace("_", " "), []).append(entry)
    figure = _figure(3.2)
    for axes, (name, points) in zip(_panels(figure, len(series)), series.items(), strict=True):
        groups = [point["sweep"]["groups"] for point in points]
        ours = [point["warm_ms"] if point["match"] else math.nan for point in points]
        axes.plot(groups, [point["duckdb_ms"] for point in points], ".-", color=ROUTE_COLOURS["duckdb"], label="DuckDB")
        axes.plot(groups, ours, ".-", color=ROUTE_COLOURS["kernel"], label="massively_duck")
        _finish_panel(axes, name, "Groups")
    _shared_legend(figure)
    return figure


def routing_crossover(cells: Sequence[Mapping[str, Any]]) -> Figure:
    """Each route's time against the table's size, for a few shapes of query, with the chosen route ringed."""
    shapes: dict[tuple[int, float, bool], list[Mapping[str, Any]]] = {}
    for cell in cells:
        if cell["selectivity"] == 1 or (cell["groups"] == 1 and cell["selectivity"] < 0.1):
            shapes.setdefault((cell["groups"], cell["selectivity"], cell["clustered"]), []).append(cell)
    figure = _figure(0.6 + 2.5 * math.ceil(len(shapes) / 3))
    for axes, (shape, points) in zip(_panels(figure, len(shapes), 3), shapes.items(), strict=True):
        rows = [point["rows"] for point in points]
        for route, colour in ROUTE_COLOURS.items():
            axes.plot(rows, [point["ms"].get(route, math.nan) for point in points], ".-", color=colour, label=route)
        chosen = [point["ms"][point["chosen"]] for point in points]
        axes.scatter(rows, chosen, s=80, facecolors="none", edgecolors=_INK, label="chosen", zorder=3)
        _finish_panel(axes, _shape_title(*shape), "Rows")
    _shared_legend(figure)
    return figure


def _shape_title(groups: int, selectivity: float, clustered: bool) -> str:
    kept = "all rows" if selectivity == 1 else f"{selectivity:.0%} of rows, {'clustered' if clustered else 'scattered'}"
    return f"sum of {kept}" if groups == 1 else f"{groups:,} groups, {kept}"


def time_by_route(totals_ms: Mapping[str, float], counts: Mapping[str, int]) -> Figure:
    figure = _figure(0.7 + 0.4 * len(totals_ms))
    axes = figure.subplots()
    bars = axes.barh(list(totals_ms), list(totals_ms.values()), 0.65, color=[ROUTE_COLOURS[name] for name in totals_ms])
    labels = [f"{format_duration(ms)}, {counts[name]:,} answered" for name, ms in totals_ms.items()]
    axes.bar_label(bars, labels, padding=5)
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    axes.set_xlabel("Total time (ms)")
    return figure


def predicted_against_actual(points: Mapping[str, Sequence[tuple[float, float]]]) -> Figure:
    figure = _figure(4.2)
    axes = figure.subplots()
    times = [ms for pairs in points.values() for pair in pairs for ms in pair]
    ends = [min(times) / 1.5, max(times) * 1.5]
    band = [end / 2 for end in ends], [end * 2 for end in ends]
    axes.fill_between(ends, *band, color="#eef1f5", label=f"within 2{TIMES}")
    axes.plot(ends, ends, color="#b8bfc9", linewidth=1)
    for route, pairs in points.items():
        predicted, actual = zip(*pairs, strict=True)
        axes.scatter(predicted, actual, s=16, alpha=0.65, linewidths=0, color=ROUTE_COLOURS[route], label=route)
    _finish_panel(axes, "", "Predicted (ms)")
    axes.set(xlim=ends, ylim=ends, ylabel="Actual (ms)")
    axes.legend(loc="lower right")
    return figure


def _figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def _panels(figure: Figure, count: int, most_columns: int = 5) -> Iterable[Axes]:
    columns = min(count, most_columns)
    grid = figure.subplots(math.ceil(count / columns), columns, sharex=True, sharey=True, squeeze=False)
    for axes in grid[:, 0]:
        axes.set_ylabel("Time (ms)")
    for axes in grid.flat[count:]:
        axes.remove()
    return list(grid.flat[:count])


def _finish_panel(axes: Axes, title: str, x_label: str) -> None:
    axes.set(xscale="log", yscale="log", title=title, xlabel=x_label)
    axes.tick_params(labelbottom=True)
    axes.grid()
    _label_plainly(axes.xaxis)
    _label_plainly(axes.yaxis)


def _shared_legend(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=len(labels))


def _label_plainly(axis: Axis, suffix: str = "") -> None:
    """Labels a logarithmic axis 0.1, 10, 1K, 1M. One that spans little more than a decade also gets 2, 5, 20."""

    def label(value: float, _: object) -> str:
        size, unit = (1e6, "M") if value >= 1e6 else (1e3, "K") if value >= 1e3 else (1, "")
        return f"{value / size:g}{unit}{suffix}"

    def minor_label(value: float, position: object) -> str:
        low, high = axis.get_view_interval()
        return label(value, position) if high / low < 200 and f"{value:e}"[0] in "25" else ""

    axis.set_major_formatter(FuncFormatter(label))
    axis.set_minor_formatter(FuncFormatter(minor_label))
