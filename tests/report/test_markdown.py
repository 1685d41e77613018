import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_eai.report.markdown_report import markdown_report
from pytest_eai.report.text import one_line
from tests.report import samples

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SHAPES = samples.shapes()
# What GitHub or GitLab would turn into a link, a mention, an emoji or a formula.
LIVE = re.compile(r"@\w|[#!]\d|://|www\.|GH-\d|:\w+:|\$[a-z]")
FRAGMENTS = [*"`*_~|\\[]()<>!#@$&:-+=.1a \n", "```", "---", "1. ", "www.", "GH-1", "&lt;", "://"]


def parsed(summary):
    return PARSER.parse(markdown_report([summary]))


def structure(tokens):
    inline = [child for token in tokens for child in token.children or ()]
    return [t.type for t in (*tokens, *inline) if t.type not in ("text", "code_inline")]


def shown(tokens):
    return ["".join(child.content for child in t.children) for t in tokens if t.children]


PLAIN = parsed(samples.written_by_others("plain"))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_endpoint_has_a_table_cell_and_a_heading(shape):
    texts = shown(parsed(SHAPES[shape]))
    summary = SHAPES[shape]
    for endpoint in summary.endpoints or (summary.reference,):
        assert texts.count(one_line(endpoint.name)) >= 2


def test_ordinary_text_needs_no_escapes():
    report = markdown_report([samples.summary()])
    assert "| capped | 46.8 ±0.8 | 83.2% ±2.4 | ▼ significantly below | FAIL |" in report
    assert "temperature: 0.6; top_p: not sent" in report
    assert "\\" not in report


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join).filter(str.strip))
@example(samples.HOSTILE)
@example("1. a")
@example("---")
@example("a\\|b")
@example("a__b__ _c_")
def test_others_text_stays_text(text):
    tokens = parsed(samples.written_by_others(text))
    assert structure(tokens) == structure(PLAIN)
    assert shown(tokens).count(one_line(text)) == shown(PLAIN).count("plain")
    prose = [c.content for t in tokens for c in t.children or () if c.type == "text"]
    assert not any(map(LIVE.search, prose))
