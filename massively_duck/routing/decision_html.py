"""A decision as a table for notebooks.

Text takes the page's colour and the greys are translucent, so it suits light and dark themes alike. Styles are inline,
since a notebook strips a style sheet from an untrusted output, and applies a trusted one's to every cell.
"""

from collections.abc import Sequence
from html import escape

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
ROUTE_COLOURS = {"kernel": "#0072b2", "zonemap": "#009e73", "duckdb": "#e69f00"}

_TABLE = "border-collapse:collapse;table-layout:fixed;width:100%;max-width:64em;margin:0;color:inherit"
_CELL = "padding:4px 8px;text-align:left;vertical-align:top;border-bottom:1px solid rgba(128,128,128,0.3)"
_CODE = "margin:0;padding:0;max-height:24em;overflow:auto;color:inherit;background:transparent;font-family:monospace"


def decision_table(route: str, facts: Sequence[tuple[str, str]], sql: str, plans: Sequence[tuple[str, str]]) -> str:
    """Facts and plans are a label and plain text. A plan scrolls, since wrapping would hide its indentation."""
    cells = [(label, escape(text)) for label, text in facts]
    cells.append(("query", f'<pre style="{_CODE};white-space:pre-wrap">{escape(sql.strip())}</pre>'))
    cells += [(label, f'<pre style="{_CODE};white-space:pre">{escape(text)}</pre>') for label, text in plans]
    rows = "".join(
        f'<tr style="background:transparent"><th scope="row" style="{_CELL};width:7em">{escape(label)}</th>'
        f'<td style="{_CELL};overflow-wrap:anywhere">{cell}</td></tr>'
        for label, cell in cells
    )
    # The classes keep MathJax from taking the text between two dollar signs for a formula.
    style = f"{_TABLE};border-left:4px solid {ROUTE_COLOURS[route]}"
    return f'<table class="tex2jax_ignore mathjax_ignore" style="{style}">{rows}</table>'
