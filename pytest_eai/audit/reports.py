"""Draws an audit on the terminal, and as JSON, HTML and metrics."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby

from pytest_eai.audit.faults import KINDS, Among
from pytest_eai.audit.result import Audit, Finding, Rate, Read, rate_text
from pytest_eai.records.words import counted, listed
from pytest_eai.report import decision, numbers
from pytest_eai.report.html_report import template
from pytest_eai.report.prometheus import Metrics
from pytest_eai.report.screen import Screen
from pytest_eai.report.sections import Cell, Table
from pytest_eai.report.terminal import STYLES, draw_table

FORMAT = 1  # of the JSON. Scripts depend on its keys: add to them, and rename none
_LINES_SHOWN = 8
_LABEL_WIDTH = len("baseline")
_HABITS = "Sound models or servers do these too, so only a rise over a baseline counts"


def terminal_report(audit: Audit, *, color: bool) -> str:
    screen = Screen(color=color)
    screen.say(_title(audit), "bold")
    for label, text in _reading(audit):
        screen.entry(label, text, _LABEL_WIDTH)
    draw_table(screen, _table(audit))
    for each in audit.findings:
        screen.blank()
        screen.paragraph(screen.text(f"{each.id}:", "bold"), screen.text(f"{each.what}."))
        for label, text in _details(each, _LINES_SHOWN):
            screen.entry(label, text, _LABEL_WIDTH)
    screen.blank()
    for remark in _remarks(audit):
        screen.say(remark)
    screen.blank()
    screen.say(decision.line(audit.decision), STYLES[audit.decision.outcome or ""] or "bold")
    return str(screen)


def json_report(audit: Audit) -> str:
    made = audit.made.isoformat(timespec="seconds")
    return json.dumps({"format": FORMAT, **asdict(audit), "made": made}, indent=2) + "\n"


def html_report(audit: Audit) -> str:
    parts = {"title": _title(audit), "reading": _reading(audit), "table": _table(audit)}
    parts |= {"details": _details, "remarks": list(_remarks(audit)), "rate_text": rate_text}
    return template("audit.html").render(audit=audit, **parts) + "\n"


def metrics(audit: Audit, name: str) -> Metrics:
    """`name` keeps the series of several audits apart."""
    found, log = Metrics("eai_audit", audit=name), audit.log
    found.add("last_run_timestamp_seconds", "When the audit ended.", audit.made.timestamp())
    if audit.decision.outcome:
        found.add_outcome("The comparison with the baseline.", audit.decision.outcome)
    found.add("replies", "Replies that were read.", log.replies)
    found.add("unread_entries", "Entries of the log that could not be read.", log.unread)
    found.add("failed_requests", "Requests that ended in an error.", log.failed_requests)
    if rate := log.tool_call_error_rate:
        found.add("tool_call_error_ratio", "By OpenRouter's formula.", rate.value)
    by_id = {each.id: each for each in audit.findings}
    for fault in KINDS:  # with zeros, so that a fault's series is there before it first shows
        each, labels = by_id.get(fault), {"id": fault, "code": fault.partition("/")[0]}
        rate = each.rate if each else Rate(0, 0, 0, 0, 0)
        found.add("fault_replies", "Replies with the fault.", rate.count, **labels)
        found.add("fault_ratio", "Of the replies that could show it.", rate.value, **labels)
        found.add("fault_ratio_low", "The low end of its 95% interval.", rate.low, **labels)
        if audit.baseline:
            is_higher = bool(each and each.higher)
            found.add("fault_higher", "1 if clearly above the baseline.", is_higher, **labels)
    return found


def _title(audit: Audit) -> str:
    return f"Audit of {_files(audit.log)}"


def _files(read: Read) -> str:
    first, *rest = ("standard input" if name == "-" else name for name in read.files)
    return f"{first} and {counted(len(rest), 'other file')}" if rest else first


def _reading(audit: Audit) -> Iterator[tuple[str, str]]:
    for side, read in (("log", audit.log), ("baseline", audit.baseline)):
        if read is None:
            continue
        counts = {
            "replies read": read.replies,
            "requests that ended in an error": read.failed_requests,
            "records of other things": read.other_records,
            "entries that could not be read": read.unread,
        }
        said = [f"{what}: {n:,}" for what, n in counts.items() if n or what == "replies read"]
        named = f"{_files(read)}; " * (read is audit.baseline)
        first = f". The first is {read.first_cause}" if read.first_cause else ""
        yield side, f"{named}{'; '.join(said)}{first}."


def _with_interval(rate: Rate | None) -> str:
    if rate is None:
        return numbers.MISSING
    return f"{rate_text(rate.value)} ({rate_text(rate.low)} to {rate_text(rate.high)})"


def _table(audit: Audit) -> Table:
    def row(each: Finding) -> list[str | Cell]:
        cells: list[str | Cell] = [each.id, f"{each.rate.count:,}", _with_interval(each.rate)]
        if audit.baseline:
            cells.append(rate_text(each.baseline.value) if each.baseline else numbers.MISSING)
            word = "no clear rise" if each.baseline else "not compared"
            cells.append(Cell("higher", "fail") if each.higher else Cell(word, "none"))
        return cells

    headings = ["fault", "count", "rate (95% interval)"]
    headings += ["baseline", "result"] * bool(audit.baseline)
    return Table("Faults", headings, map(row, audit.findings))


def _details(finding: Finding, most_lines: int) -> Iterator[tuple[str, str]]:
    rate, theirs = finding.rate, finding.baseline
    before = f", and in {theirs.count:,} of the baseline's {theirs.of:,}" if theirs else ""
    yield "seen", f"in {rate.count:,} of {rate.of:,} {finding.among}{before}"
    for place in finding.where:
        there = f"{place.count:,} of {place.of:,} ({rate_text(place.count / place.of)})"
        elsewhere = f"{place.count_elsewhere:,} of {place.of_elsewhere:,} elsewhere"
        yield "where", f"{place.words}: {there}, against {elsewhere}"
    shown = finding.lines[:most_lines]
    files = (
        f"{file}: {', '.join(dict.fromkeys(str(each.line) for each in lines))}"
        for file, lines in groupby(shown, lambda each: each.file)
    )
    more = f" and {rate.count - len(shown):,} more" if rate.count > len(shown) else ""
    yield "lines", "; ".join(files) + more
    yield from (("quote", f"line {e.line}: {e.quote}") for e in finding.lines if e.quote)
    yield "remedy", finding.remedy


def _remarks(audit: Audit) -> Iterator[str]:
    log, before = audit.log, audit.baseline and audit.baseline.tool_call_error_rate
    if rate := log.tool_call_error_rate:
        errors = ", ".join(f"{name} {n:,}" for name, n in log.tool_call_errors.items() if n)
        yield (
            f"Tool-call error rate, by OpenRouter's formula: {_with_interval(rate)}, or "
            f"{rate.count:,} of {rate.of:,} requests that end in calls"
            + (f" ({errors})." if errors else ".")
            + (f" The baseline's is {_with_interval(before)}." if before else "")
        )
    slips = (
        e for e in audit.findings if e.among == Among.KNOWN_CALLS and not (e.higher or e.where)
    )
    if any(slips):
        yield "A model gets names and schemas wrong by itself too. A rise points at the server."
    if habits := [f"{each.id} in {each.rate.count:,}" for each in audit.habits]:
        yield f"{_HABITS}: {listed(habits)}."
    if audit.gone:
        yield f"Only in the baseline: {listed(audit.gone)}."
    if log.replies_without_prompt:
        count = f"{log.replies_without_prompt:,} of the replies"
        yield f"The log lacks the prompt of {count}, so a marker that was asked for may be counted."
    if log.calls_without_tools:
        count = f"{log.calls_without_tools:,} of the replies with calls"
        yield f"The log lacks the tools of {count}, so their names and schemas were not checked."
    if audit.findings and not any(line.quote for each in audit.findings for line in each.lines):
        yield "No text of the log is shown. Add --quote to see some of each fault."
