"""The HTML report: one file, with no script, that loads nothing."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from pytest_eai.records.summary import Summary
from pytest_eai.report import charts, details, numbers, tables, wording
from pytest_eai.report.text import printable


def html_report(summaries: Sequence[Summary]) -> str:
    return _template().render(summaries=summaries) + "\n"


@cache
def _template() -> Template:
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
    return templates.get_template("report.html")


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
