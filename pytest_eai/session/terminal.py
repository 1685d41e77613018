"""Writes to pytest's terminal, which `-p no:terminal` may have taken away."""

import re
import textwrap
from collections.abc import Callable

import pytest

from pytest_eai.records.words import counted
from pytest_eai.report.text import printable

WIDTH = 100
_ITEMS = re.compile(r"^(collect(?:ed|ing) |\d+ workers? \[)(\d+) items?")


def terminal_of(config: pytest.Config) -> pytest.TerminalReporter | None:
    terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin("terminalreporter")
    return terminal


class ItemCount:
    """Puts `words` in place of so many `attempts` in pytest's count of items, where that count says
    nothing of the work: most of a sample's attempts are never sent, and drift has no items."""

    def __init__(self, attempts: int, words: str) -> None:
        self._attempts, self._words = attempts, words

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Neither pytest nor xdist has a hook for that line, but both write it by these two."""
        if terminal := terminal_of(session.config):
            for name in ("write_line", "rewrite"):
                setattr(terminal, name, self._rewording(getattr(terminal, name)))
            vars(terminal)["_show_progress_info"] = False  # -v's percent would be of that count

    def _rewording(self, write: Callable[..., None]) -> Callable[..., None]:
        def reworded(found: re.Match[str]) -> str:
            others = int(found[2]) - self._attempts
            if others < 0:  # it is still collecting, or -k has chosen what to send
                return found[0]
            return found[1] + f"{counted(others, 'item')} and " * bool(others) + self._words

        def rewording(line: str | bytes, **markup: bool) -> None:
            is_a_count = isinstance(line, str) and "selected" not in line
            write(_ITEMS.sub(reworded, str(line)) if is_a_count else line, **markup)

        return rewording


def write_block(terminal: pytest.TerminalReporter, text: str) -> None:
    """For text that is already laid out and printable."""
    terminal.ensure_newline()
    for line in text.splitlines():
        terminal.write_line(line)


def write_sentence(terminal: pytest.TerminalReporter, text: str, **markup: bool) -> None:
    """A path or an option stays on one line, to be copied."""
    for line in textwrap.wrap(
        printable(text),
        WIDTH,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    ):
        terminal.write_line(line, **markup)
