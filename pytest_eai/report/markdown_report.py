"""The decision, the tables and the notes, for a pull request or a CI job's summary."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from pytest_eai.records.examples import Example
from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import decision, details, quoting, tables, wording
from pytest_eai.report.differences import by_line
from pytest_eai.report.text import one_line, printable

MOST_BYTES = 60_000  # a comment on GitHub holds 65,536 characters

# Backslashes do not stop GitHub or GitLab from making links, mentions and emoji. Only a code
# span does, so every word that is not plainly harmless goes into one.
_HARMLESS = re.compile(r"""(?:[^\W_]|(?<=\w)_(?=[^\W_])|[-+=.,;%±·●○▼▲/?'"()])*:?|<|\$[\d.,;]+""")
_AUTOLINKED = re.compile(r"www\.|\b(?:gh|gl)-\d", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")


def markdown_report(summaries: Sequence[Summary]) -> str:
    return quoting.fitted(partial(_document, summaries), MOST_BYTES)


def _document(summaries: Sequence[Summary], examples: int) -> str:
    decided = decision.decision_of(summaries)
    word = f"**{wording.GATES[decided.outcome]}**: " if decided.outcome else ""
    blocks = [word + _text(decided.text) if word else _paragraph(decided.text)]
    if len(summaries) > 1 and not summaries[0].leaderboard:
        blocks.append(_table(tables.gates(summaries)))
    blocks += [block for summary in summaries for block in _blocks(summary, examples)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _blocks(summary: Summary, examples: int) -> Iterator[str]:
    yield f"## {_text(wording.headline(summary))}"
    yield _table(tables.stages(summary))
    if wording.shows_scores(summary):
        yield from (_table(tables.ranking(summary)), _table(tables.evals(summary)))
        yield _paragraph(wording.legend(summary))
    if "distances" in summary.outline.sections and summary.endpoints:
        yield _table(tables.drift(summary))
    for endpoint in filter(None, (*wording.gravest_first(summary), summary.reference)):
        yield _endpoint(summary, endpoint, examples)
    if "probes" in summary.outline.sections:
        yield from ("### Probes", _table(tables.probes(summary)))
    if speed := _table(tables.speed(summary)):
        yield from ("### Speed and price", speed, _paragraph(wording.SPEED))
    yield "---"
    yield from map(_paragraph, wording.run_remarks(summary))
    yield f"Fingerprint: `{summary.suite.fingerprint}`"


def _endpoint(summary: Summary, endpoint: EndpointSummary, examples: int) -> str:
    gate = "" if endpoint.gate == "off" else f"**{wording.GATES[endpoint.gate]}**, "
    standing = _text(wording.standing(summary, endpoint))
    lines = [f"### {_text(endpoint.name)}", "", gate + standing, ""]
    for detail in (
        *details.unexplained_probes(endpoint),
        *details.findings(summary, endpoint),
        *details.circumstances(summary, endpoint),
    ):
        lines.append(f"- **{detail.label}**: {_text(detail.text)}")
        if ids := ", ".join(_code(one_line(attempt)) for attempt in detail.attempts):
            lines.append(f"  For `eai show`: {ids}")
        for example in detail.examples[:examples]:
            lines += [f"  {line}" for line in "\n\n".join(_example(example)).split("\n")]
    return "\n".join(lines)


def _example(example: Example) -> Iterator[str]:
    yield "<details><summary>An example</summary>"
    yield from (f"{name}: {_code(one_line(text))}" for name, text in quoting.facts(example).items())
    if example.withheld:
        yield quoting.WITHHELD
    for label, text in (
        ("Request", quoting.request_text(example)),
        ("Reply", example.reply if example.reference_reply is None else ""),
    ):
        yield from (f"{label}:", _fenced(text)) if text else ()
    if example.reference_reply is not None:
        yield "The reference's reply (-) and this one (+):"
        yield _fenced(by_line(example.reply, example.reference_reply), "diff")
    if example.curl:
        yield _fenced(example.curl, "sh")
    yield "</details>\n"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _table(table: tables.Table) -> str:
    if not table.rows:
        return ""
    lines = [[_text(cell) for cell in row] for row in (table.headings, *table.rows)]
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
