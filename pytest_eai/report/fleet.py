"""What closes the terminal's report of several models: every gate in one table."""

from collections import Counter
from collections.abc import Sequence

from pytest_eai.records.summary import Summary
from pytest_eai.report import numbers, wording
from pytest_eai.report.screen import GATE_STYLES, Column, Screen

_WORST_FIRST = {"fail": "failed", "undecided": "undecided", "pass": "passed", "off": "not gated"}


def fleet_report(summaries: Sequence[Summary], *, color: bool) -> str:
    screen = Screen(color=color, encoding=None)
    rows = [(summary, endpoint) for summary in summaries for endpoint in summary.endpoints]
    rows.sort(key=lambda row: list(_WORST_FIRST).index(row[1].gate))
    gates = Counter(endpoint.gate for _, endpoint in rows)
    tally = ", ".join(f"{count} {_WORST_FIRST[gate]}" for gate, count in gates.items())
    counts = numbers.counted(len(summaries), "model"), numbers.counted(len(rows), "endpoint")
    screen.paragraph(screen.text(f"{', '.join(counts)}: {tally}", "bold"))
    screen.blank()
    text = screen.text
    screen.table(
        [
            Column(text("model", "dim"), [text(s.model) for s, _ in rows], widest=24),
            Column(text("endpoint", "dim"), [text(e.name) for _, e in rows], widest=16),
            Column(
                text("gate", "dim"),
                [text(wording.GATES[e.gate], GATE_STYLES[e.gate]) for _, e in rows],
            ),
            Column(text("", "dim"), [text(wording.standing(s, e)) for s, e in rows], widest=44),
        ]
    )
    return str(screen)
