"""Two replies in two columns of a terminal."""

from rich.text import Text

from pytest_eai.report.differences import Span, marked
from pytest_eai.report.screen import GUTTER, WIDTH, Column, Screen


def side_by_side(names: tuple[str, str], reply: str, other: str, *, color: bool) -> str:
    """Without colour, what differs stands in [[double brackets]]."""
    screen = Screen(color=color, encoding=None)

    def shown(span: Span, tone: str) -> Text:
        if span.look == "differs":
            return screen.lines(span.text if color else f"[[{span.text}]]", f"underline {tone}")
        return screen.lines(span.text, "dim" if span.look == "aside" else "")

    sides = zip(names, marked(reply, other), ("red", "green"), strict=True)
    screen.table(
        [
            Column(
                screen.text(name, "bold"),
                [Text().join(shown(span, tone) for span in spans)],
                widest=(WIDTH - GUTTER) // 2,
            )
            for name, spans, tone in sides
        ]
    )
    return str(screen)
