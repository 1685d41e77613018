"""Draws the report in Markdown, for a pull request or a CI job's summary."""

import re
from collections.abc import Iterator, Sequence

from pytest_eai.records.examples import Example
from pytest_eai.records.summary import Summary
from pytest_eai.records.trend import Trend
from pytest_eai.report.files import NO_ROOM, Room, fitted
from pytest_eai.report.sections import Card, Report, Table
from pytest_eai.report.side_by_side import REPLAY, WITHHELD, by_line, facts, request_text
from pytest_eai.report.text import one_line, printable
from pytest_eai.report.trend import trend_table

MOST_BYTES = 60_000  # a comment on GitHub holds 65,536 characters

# Backslashes do not stop GitHub or GitLab from making links, mentions and emoji. Only a code
# span does, so every word that is not plainly harmless goes into one.
_HARMLESS = re.compile(r"""(?:[^\W_]|(?<=\w)_(?=[^\W_])|[-+=.,;%±·●○▼▲/?'"()])*:?|<|\$[\d.,;]+""")
_AUTOLINKED = re.compile(r"www\.|\b(?:gh|gl)-\d", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")


def markdown_report(summaries: Sequence[Summary], trends: Sequence[Trend] = ()) -> str:
    report, tables = Report(summaries), map(trend_table, trends)
    ending = [f"## {_text(t.title)}\n\n{_table(t)}\n\n{_paragraph(t.lead)}" for t in tables]
    return fitted(
        lambda room: "\n\n".join(filter(None, [*_blocks(report, room), *ending])) + "\n",
        MOST_BYTES,
        summaries,
    )


def _blocks(report: Report, room: Room) -> Iterator[str]:
    outcome, text = report.decision.outcome, report.decision.text
    yield f"**{outcome.upper()}**: {_text(text)}" if outcome else _paragraph(text)
    yield _table(report.fleet)
    for model in report.models:
        yield from (f"## {_text(model.headline)}", _table(model.stages))
        if model.chart:
            yield from (_table(model.ranking), _table(model.evals), _paragraph(model.legend))
        yield _table(model.drift)
        yield from (_card(card, room) for card in model.gravest_first)
        for table in filter(None, (model.probes, model.speed)):
            yield from (f"### {table.title}", _table(table), _paragraph(table.lead))
        yield from ("---", *map(_paragraph, model.remarks))
        yield f"Fingerprint: `{model.summary.suite.fingerprint}`"


def _card(card: Card, room: Room) -> str:
    gate = f"**{card.gate.text}**, " if card.is_gated else ""
    lines = [f"### {_text(card.name)}", "", gate + _text(card.standing), ""]
    for detail in (d for d in (*card.unexplained, *card.findings, *card.circumstances) if d.text):
        lines.append(f"- **{detail.label}**: {_text(detail.text)}")
        if hints := ", ".join(_code(one_line(card.command("show", a))) for a in detail.attempts):
            lines.append(f"  To read one: {hints}")
        blocks = [
            b for each in detail.examples[: room.examples] for b in _example(each, card, room)
        ]
        if detail.curl and room.examples:
            command = _command(detail.curl, card, room)
            blocks += ["<details><summary>Its command</summary>", command, "</details>\n"]
        lines += [f"  {line}" for line in "\n\n".join(blocks).split("\n") if blocks]
    return "\n".join(lines)


def _command(curl: str, card: Card, room: Room, attempt: str = "") -> str:
    if command := room.command(curl):
        return _fenced(command, "sh")
    return f"{NO_ROOM} {_code(one_line(card.way_to_a_command(attempt)))}"


def _example(example: Example, card: Card, room: Room) -> Iterator[str]:
    yield "<details><summary>An example</summary>"
    yield from (f"{name}: {_code(one_line(text))}" for name, text in facts(example).items())
    if example.withheld:
        yield WITHHELD
    for label, text in (
        ("Request", request_text(example)),
        ("Reply", example.reply if example.reference_reply is None else ""),
    ):
        yield from (f"{label}:", _fenced(text)) if text else ()
    if example.reference_reply is not None:
        yield "The reference's reply (-) and this one (+):"
        yield _fenced(by_line(example.reply, example.reference_reply), "diff")
    if example.curl:
        yield _command(example.curl, card, room, example.attempt)
    if example.replay:
        yield from (f"{REPLAY}:", _command(example.replay, card, room))
    yield "</details>\n"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _table(table: Table) -> str:
    if not table:
        return ""
    lines = [[_text(cell.text) for cell in row] for row in (table.headings, *table.rows)]
    lines.insert(1, ["---"] * len(table.headings))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraph(words: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _text(words))


def _text(words: str) -> str:
    # A bar is escaped outside any code span, where it is right both in a table and out of one.
    return " ".join(r"\|".join(map(_word, word.split("|"))) for word in one_line(words).split(" "))


def _word(word: str) -> str:
    return word if _HARMLESS.fullmatch(word) and not _AUTOLINKED.search(word) else _code(word)


def _code(text: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, space = "`" * (longest + 1), " " if longest else ""
    return f"{fence}{space}{text}{space}{fence}"
