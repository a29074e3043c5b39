"""Reads a file of either kind, and writes its page and charts."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from massively_duck.cli.errors import CommandError
from massively_duck.cli.report.benchmark import benchmark_page
from massively_duck.cli.report.charts import STYLE
from massively_duck.cli.report.content import Chart, Page
from massively_duck.cli.report.decisions import decisions_page


def write_report(source: Path, output: Path, charts_folder: Path | None, chart_format: str) -> list[Path]:
    """The files written."""
    if output.exists() and output.samefile(source):
        raise CommandError(f"The page would overwrite {source}. Name another file with -o.")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["data_url"] = _data_url
    written = [output]
    with matplotlib.rc_context(STYLE):
        page = _read_page(source)
        html = environment.get_template("page.html").render(page=page)
        output.write_text(html, encoding="utf-8", errors="replace")
        if charts_folder is not None:
            charts_folder.mkdir(parents=True, exist_ok=True)
            for chart in (section.chart for section in page.sections if section.chart):
                written.append(charts_folder / f"{chart.name}.{chart_format}")
                written[-1].write_bytes(_image(chart, chart_format))
    return written


def _read_page(source: Path) -> Page:
    document = _whole_json(source)
    if not (isinstance(document, dict) and "queries" in document):
        return decisions_page(source)
    try:
        return benchmark_page(document)
    except (KeyError, TypeError) as error:
        raise CommandError(f"{source} is not JSON that `bench` wrote: {error!r}") from error


def _whole_json(source: Path) -> Any:
    try:
        return json.loads(source.read_bytes())
    except (ValueError, RecursionError):
        return None


def _image(chart: Chart, image_format: str) -> bytes:
    image = io.BytesIO()
    chart.figure.savefig(image, format=image_format, metadata={"Date": None} if image_format == "svg" else None)
    return image.getvalue()


def _data_url(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(_image(chart, "svg")).decode()
