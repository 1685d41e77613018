"""Writes the CSV report: a row for each endpoint's composite and for each eval, in fractions."""

import csv
import io
from collections.abc import Iterator, Sequence

from pytest_eai.records.summary import EndpointSummary, Figure, Summary
from pytest_eai.records.trend import Step, Trend
from pytest_eai.report import details, numbers, wording
from pytest_eai.report.text import one_line

COLUMNS = (
    *("model", "suite", "suite_version", "method", "endpoint", "eval", "date"),
    *("score", "score_half_width", "ratio", "ratio_half_width", "verdict", "reason"),
    *("repeats", "errored", "notes", "due", "simulated", "fingerprint", "passed_over", "build"),
)
TREND_COLUMNS = (
    *("model", "endpoint", "run", "build", "date", "method", "gate", "findings", "came", "went"),
    *(
        "ratio",
        "ratio_half_width",
        "drift",
        "first_token_seconds",
        "tokens_per_second",
        "simulated",
    ),
)
_OPENS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


def csv_report(summaries: Sequence[Summary], trends: Sequence[Trend] = ()) -> str:
    """Trends are written only without summaries: among a ranking's rows, they would mislead."""
    rows = [row for s in summaries for each in wording.everyone(s) for row in _rows(s, each)]
    steps = [_step(trend, step) for trend in trends for step in trend.steps]
    buffer, columns = io.StringIO(), COLUMNS if summaries else TREND_COLUMNS
    writer = csv.DictWriter(buffer, columns, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for row in rows if summaries else steps:
        writer.writerow({column: _cell(value) for column, value in row.items()})
    return buffer.getvalue()


def _step(trend: Trend, step: Step) -> dict[str, object]:
    first, pace = step.speed.first_token_seconds, step.speed.tokens_per_second
    return {
        **{name: getattr(trend, name) for name in ("model", "endpoint", "simulated")},
        **{name: getattr(step, name) for name in ("run", "build", "method", "gate", "drift")},
        **{name: " ".join(getattr(step, name)) for name in ("findings", "came", "went")},
        **numbers.unrounded("ratio", step.ratio),
        "date": numbers.day(step.date),
        "first_token_seconds": first and first.median,
        "tokens_per_second": pace and pace.median,
    }


def _rows(summary: Summary, endpoint: EndpointSummary) -> Iterator[dict[str, object]]:
    shared = {
        "model": summary.model,
        "suite": summary.suite.name,
        "suite_version": summary.suite.version,
        "method": summary.method,
        "endpoint": endpoint.name,
        "due": endpoint.due,
        "simulated": summary.simulated,
        "fingerprint": summary.suite.fingerprint,
        "passed_over": " ".join(endpoint.passed_over),
        "build": endpoint.build,
    }
    yield {
        **shared,
        **_figures(endpoint.index, endpoint.ratio),
        "date": numbers.day(endpoint.date),
        "verdict": endpoint.verdict,
        "reason": endpoint.reason,
        "errored": details.errored(endpoint),
        "notes": " ".join(note.code for note in details.notes(endpoint)),
    }
    for name, result in endpoint.evals.items():
        yield {
            **shared,
            **_figures(result.score, result.ratio),
            "eval": name,
            "date": numbers.day(result.date or endpoint.date),
            "verdict": result.verdict,
            "reason": result.reason,
            "repeats": result.repeats,
            "errored": result.errored,
        }


def _figures(score: Figure | None, ratio: Figure | None) -> dict[str, float | None]:
    return numbers.unrounded("score", score) | numbers.unrounded("ratio", ratio)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.startswith(_OPENS_A_FORMULA) else text
