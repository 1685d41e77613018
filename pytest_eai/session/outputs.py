"""The files that a run leaves for the user. One that cannot be written costs no other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytest_eai.planning.options import Options
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import EaiError, UsageError
from pytest_eai.records.summary import Summary
from pytest_eai.report.files import check_writable, write_report
from pytest_eai.store.references import holds_outcomes


def check_outputs(options: Options, reference: Endpoint | Path | None) -> None:
    """Better to say so now than after ten hours."""
    outputs = {
        "--eai-save-reference": options.save_reference,
        "--eai-json": options.json,
        "--eai-html": options.html,
        "--eai-markdown": options.markdown,
        "--eai-prometheus": options.prometheus,
        "--junitxml": options.junit,
    }
    taken = {reference.resolve(): "the saved reference"} if isinstance(reference, Path) else {}
    for option, path in outputs.items():
        if path is None:
            continue
        check_writable(path)
        if os.path.isfile(path) or not os.path.exists(path):  # /dev/stdout takes any number
            if other := taken.get(path.resolve()):
                raise UsageError(f"{option} would overwrite {path}, {other}. Name another file.")
            taken[path.resolve()] = f"the file of {option}"
    check = options.check
    if not check.accuracy and options.save_reference and holds_outcomes(options.save_reference):
        raise UsageError(
            f"{options.save_reference} holds a whole reference, and with --eai-{check.name} only "
            "the probe would be saved in its place. Name another file."
        )


class Outputs:
    """Renderers are imported as they are needed: some take longer to load than to run."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except EaiError as error:
            self.problems.append(str(error))

    def write_reports(self, options: Options, summaries: Sequence[Summary], *, fleet: bool) -> None:
        if options.json:
            from pytest_eai.report.json_report import json_report, json_reports

            self._write(options.json, json_reports(summaries) if fleet else json_report(*summaries))
        if options.markdown:
            from pytest_eai.report.markdown_report import markdown_report

            self._write(options.markdown, markdown_report(summaries))
        if options.html:
            from pytest_eai.report.html_report import html_report

            self._write(options.html, html_report(summaries))
        if options.prometheus:
            from pytest_eai.report.prometheus import check_metrics

            with self.noting_problems():
                check_metrics(summaries).write(options.prometheus)

    def _write(self, path: Path, text: str) -> None:
        with self.noting_problems():
            write_report(path, text)
