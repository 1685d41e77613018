"""The HTML report: one file, with no script, that loads nothing."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pytest_eai.records.summary import Summary
from pytest_eai.report import charts, details, numbers, tables, wording
from pytest_eai.report.text import printable


def html_report(summaries: Sequence[Summary]) -> str:
    templates = Environment(
        loader=PackageLoader("pytest_eai.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        charts=charts, details=details, numbers=numbers, tables=tables, wording=wording
    )
    return templates.get_template("report.html").render(summaries=summaries) + "\n"


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
