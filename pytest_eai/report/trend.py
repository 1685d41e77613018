"""Lays out the trend of an endpoint's gates and scans."""

from collections.abc import Sequence

from pytest_eai.records.trend import Step, Trend
from pytest_eai.report import numbers, wording
from pytest_eai.report.decision import first_sentence
from pytest_eai.report.numbers import MISSING
from pytest_eai.report.sections import Cell, Table

_LEAD = "Accuracy is a percent of the reference's, and speeds are medians."


def trend_table(trend: Trend, *, with_findings: bool = True) -> Table:
    """Has a row for each run, the oldest first, and only the columns that hold something."""
    rows = [_cells(step) for step in trend.steps]
    kept = [name for name in rows[0] if any(row[name] != MISSING for row in rows)]
    kept = [name for name in kept if with_findings or name != "findings"]
    title = f"{trend.model} at {trend.endpoint}, build by build{' (simulated)' * trend.simulated}"
    return Table(title, kept, ([row[name] for name in kept] for row in rows), _LEAD)


def latest(trends: Sequence[Trend]) -> str:
    """Says in a sentence each how the endpoints last fared."""

    def said(trend: Trend) -> str:
        last = trend.steps[-1]
        build = f", build {last.build}" if last.build else ""
        result = wording.GATES[last.gate] if last.gate != "off" else "not gated"
        return f"{trend.model} at {trend.endpoint}: {result} in run {last.run}{build}."

    return " ".join(map(said, trends))


def changes(step: Step) -> str:
    """Says what came and went, and why a run did not pass."""
    both = {"Came": step.came, "Went": step.went}
    said = [f"{word}: {', '.join(names)}" for word, names in both.items() if names]
    if step.reason and step.gate in ("fail", "undecided"):
        said.append(first_sentence(step.reason))
    return " ".join(f"{each}." for each in said)


def _cells(step: Step) -> dict[str, str | Cell]:
    first, pace = step.speed.first_token_seconds, step.speed.tokens_per_second
    return {
        "run": str(step.run),
        "build": step.build or MISSING,
        "date": numbers.day(step.date),
        "check": step.method,
        "result": wording.GATES[step.gate],
        "accuracy": numbers.ratio(step.ratio),
        "drift": numbers.distance(step.drift) + " by text" * (step.drift_evidence == "text"),
        "first token": numbers.seconds(first.median) if first else MISSING,
        "tokens/s": numbers.rate(pace.median) if pace else MISSING,
        "findings": changes(step) or ("As before." if step.findings else MISSING),
    }
