"""The tables and notes, for a pull request or a CI job's summary."""

import re

from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import details, tables, wording
from pytest_eai.report.text import one_line, printable

# Backslashes do not stop GitHub or GitLab from making links, mentions and emoji. Only a code
# span does, so every word that is not plainly harmless goes into one.
_HARMLESS = re.compile(r"""(?:[^\W_]|(?<=\w)_(?=[^\W_])|[-+=.,;%±·●○▼▲/?'"()])*:?|<|\$[\d.,;]+""")
_AUTOLINKED = re.compile(r"www\.|\b(?:gh|gl)-\d", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")


def markdown_report(summary: Summary) -> str:
    blocks = [f"## {_text(wording.headline(summary))}", _paragraph(wording.tally(summary))]
    if wording.shows_scores(summary):
        blocks += [_table(tables.ranking(summary)), _table(tables.evals(summary))]
        blocks.append(_paragraph(wording.legend(summary)))
    if "distances" in summary.outline.sections and summary.endpoints:
        blocks.append(_table(tables.drift(summary)))
    if "probes" in summary.outline.sections:
        blocks.append(_table(tables.probes(summary)))
    blocks += [_endpoint(summary, endpoint) for endpoint in wording.ranked(summary)]
    if summary.reference:
        blocks.append(_endpoint(summary, summary.reference))
    blocks.append("---")
    blocks += map(_paragraph, wording.run_remarks(summary))
    blocks.append(f"Fingerprint: `{summary.suite.fingerprint}`")
    return "\n\n".join(blocks) + "\n"


def _endpoint(summary: Summary, endpoint: EndpointSummary) -> str:
    gate = "" if endpoint.gate == "off" else f"**{wording.GATES[endpoint.gate]}**, "
    standing = _text(wording.standing(summary, endpoint))
    lines = [f"### {_text(endpoint.name)}", "", gate + standing, ""]
    for probe in details.missed_probes(endpoint):
        lines.append(f"- **{probe.status}**: {_text(f'{probe.name}: {probe.detail}')}")
        if probe.curl:
            lines.append(f"  To reproduce: {_code(printable(probe.curl))}")
    for detail in details.findings(summary, endpoint) + details.circumstances(summary, endpoint):
        ids = ", ".join(_code(one_line(attempt)) for attempt in detail.attempts)
        lines.append(f"- **{detail.label}**: {_text(detail.text)}")
        if ids:
            lines.append(f"  For `eai show`: {ids}")
    return "\n".join(lines)


def _table(table: tables.Table) -> str:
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
