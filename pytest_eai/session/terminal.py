"""Writes to pytest's terminal, which `-p no:terminal` may have taken away."""

import textwrap

import pytest

from pytest_eai.report.text import printable

WIDTH = 100


def terminal_of(config: pytest.Config) -> pytest.TerminalReporter | None:
    terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin("terminalreporter")
    return terminal


def write_block(terminal: pytest.TerminalReporter, text: str) -> None:
    """For text that is already laid out and printable."""
    terminal.ensure_newline()
    for line in text.splitlines():
        terminal.write_line(line)


def write_sentence(terminal: pytest.TerminalReporter, text: str, **markup: bool) -> None:
    for line in wrapped(text):
        terminal.write_line(line, **markup)


def wrapped(text: str) -> list[str]:
    """A path or an option stays on one line, to be copied."""
    return textwrap.wrap(
        printable(text),
        WIDTH,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
