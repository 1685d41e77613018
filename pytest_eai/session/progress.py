"""Progress with the time left: one live line on a terminal, plain periodic lines in a log."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pytest

from pytest_eai.dispatch.link import OUTAGE_SECONDS
from pytest_eai.dispatch.progress import Progress
from pytest_eai.records.words import counted
from pytest_eai.report.text import printable
from pytest_eai.session.terminal import WIDTH, terminal_of, write_sentence

# A log gets a line early in each stage, then ever fewer: about 140 in ten hours.
FIRST_LOG_SECONDS = 5.0
MOST_LOG_SECONDS = 300.0


class ProgressDisplay:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._began = time.monotonic()
        self._logged_at = self._stage_began = 0.0
        self._stages: set[str] = set()
        self._told_stopped: set[str] = set()
        self._live_width = 0

    def open(self, lines: Iterable[str]) -> None:
        self._began = time.monotonic()
        if terminal := terminal_of(self._config):
            terminal.showfspath = False
        for line in lines:
            self._write(line)

    def tell_news(self, progress: Progress) -> None:
        """Prints each forecast, stop and outage once, on a line that stays."""
        stops = [
            f"{endpoint.name}: {words}"
            for endpoint in progress.endpoints
            for words in (endpoint.news, endpoint.stopped)
            if words
        ]
        stops += [
            f"{each.name} is down. The run will wait for it for up to {duration(OUTAGE_SECONDS)}."
            for each in progress.endpoints
            if each.waited_for_until
        ]
        if progress.judge_problem:
            stops.append(
                f"The judge cannot go on: {progress.judge_problem}. "
                "Replies are kept, and --eai-resume will grade them."
            )
        for stop in stops:
            if stop not in self._told_stopped:
                self._told_stopped.add(stop)
                self._write(stop)

    def show(self, progress: Progress) -> None:
        terminal = terminal_of(self._config)
        elapsed = time.monotonic() - self._began
        if terminal and terminal.isatty() and not terminal.showlongtestinfo:
            room = min(WIDTH, self._config.get_terminal_writer().fullwidth) - 1
            line = printable(progress_line(progress, elapsed))[:room]
            terminal.write(f"\r{line:{self._live_width}}", flush=True)
            self._live_width = len(line)
            return
        if new := {each.stage for each in progress.endpoints} - self._stages:
            self._stages, self._stage_began = self._stages | new, elapsed
        pause = min(max(FIRST_LOG_SECONDS, (elapsed - self._stage_began) / 3), MOST_LOG_SECONDS)
        if elapsed >= self._logged_at + pause:
            self._logged_at = elapsed
            self._write(progress_line(progress, elapsed))

    def close(self) -> None:
        if self._live_width and (terminal := terminal_of(self._config)):
            terminal.write(f"\r{'':{self._live_width}}\r", flush=True)
            self._live_width = 0

    def _write(self, text: str) -> None:
        self.close()
        if terminal := terminal_of(self._config):
            write_sentence(terminal, text)
            terminal.flush()


def joined(by_label: Mapping[str | None, Progress]) -> Progress:
    """A fleet's progress. Each part's dollars are already the whole's."""
    if None in by_label:
        return by_label[None]
    parts = list(by_label.values())
    at_judge = [part.judge_seconds_left for part in parts if part.judge_seconds_left is not None]
    return replace(
        parts[0],
        errored=sum(part.errored for part in parts),
        awaiting_judge=sum(part.awaiting_judge for part in parts),
        dollars=max(part.dollars for part in parts),
        endpoints=tuple(
            replace(endpoint, name=f"{label}/{endpoint.name}")
            for label, part in by_label.items()
            for endpoint in part.endpoints
        ),
        judge_problem=next((part.judge_problem for part in parts if part.judge_problem), None),
        judge_seconds_left=max(at_judge, default=None),
    )


def progress_line(progress: Progress, elapsed: float) -> str:
    """Tells of the stage that will end last. It counts over all sides, and so says nothing of how
    many answers were right."""
    going, parts = [each for each in progress.endpoints if not each.stopped], []
    active = [each for each in going if each.activity]
    last = max(active, key=lambda e: (e.count.total > 0, e.count.seconds_left or 0), default=None)
    sides = [each for each in going if last and each.stage == last.stage]
    counts, bound = [each.count for each in sides], last.count.bound if last else ""
    done, total = sum(c.done for c in counts), sum(max(c.total, c.done) for c in counts)
    if last and last.count.total:
        parts.append(f"{done:,} of {bound}{counted(total, counts[0].unit)}")
    elif done:
        parts.append(f"{counted(done, counts[0].unit)} so far")
    estimates = [each.seconds_left for each in counts if each.seconds_left is not None]
    if progress.judge_seconds_left is not None and (estimates or not sides):
        estimates.append(progress.judge_seconds_left)
    if down := [each for each in going if each.waited_for_until]:
        left = max(0, (down[0].waited_for_until or 0) - time.monotonic())
        parts.append(f"{down[0].name} is down, waiting up to {duration(left)} more")
    elif estimates:
        parts.append(f"{bound or 'about '}{duration(max(1, *estimates))} left")
    if progress.errored:
        parts.append(f"{progress.errored:,} errored")
    if progress.awaiting_judge:
        parts.append(f"{progress.awaiting_judge:,} at the judge")
    if progress.dollars >= 0.01:
        parts.append(f"${progress.dollars:,.2f} spent")
    parts += [f"{e.name} slowed to {e.slowed_to} at a time" for e in sides if e.slowed_to]
    activity = last.activity if last else "summing up"
    return f"[{duration(elapsed)}] {activity}{': ' * bool(parts)}{', '.join(parts)}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
