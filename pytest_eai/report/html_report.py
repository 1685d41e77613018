"""The HTML report: one file, with no script, that loads nothing."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from pytest_eai.records.summary import Summary
from pytest_eai.records.values import digest
from pytest_eai.report import (
    charts,
    decision,
    details,
    differences,
    numbers,
    quoting,
    scatter,
    tables,
    wording,
)
from pytest_eai.report.text import printable

MOST_BYTES = 1_900_000


def html_report(summaries: Sequence[Summary]) -> str:
    def page(examples: int) -> str:
        return _template().render(summaries=summaries, examples=examples) + "\n"

    return quoting.fitted(page, MOST_BYTES)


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
    modules = charts, decision, details, differences, numbers, quoting, scatter, tables, wording
    templates.globals.update({each.__name__.rpartition(".")[2]: each for each in modules})
    templates.globals["anchor"] = _anchor
    templates.filters["verbatim"] = lambda text: escape(printable(text))
    return templates.get_template("report.html")


def _anchor(summary: Summary, name: str) -> str:
    """Of an endpoint's details. Its name may hold any character."""
    return f"e{digest([summary.model, name])[:8]}"


def _printable(value: object) -> object:
    """A figure stays on one line with its interval."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value).replace(" ±", "\N{NO-BREAK SPACE}±")
    return value
