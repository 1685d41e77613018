"""Removes the last run's reports as this one starts. Left there, a PASS would outlive a run that
ends in a mistake, a crash or a kill, and CI would publish it."""

import json
import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

_DEVICES = ("/dev/std", "/dev/fd/", "/proc/")


def remove_stale_reports(option: Namespace, here: Path) -> None:
    if option.eai_plan or option.collectonly:  # they replace none
        return

    def places(*written: str | None) -> set[str]:
        """A device such as /dev/stdout may lead to a file, which is then someone's log."""
        paths = (os.path.normpath(here / os.path.expanduser(each)) for each in written if each)
        return {os.path.realpath(p) for p in paths if not p.startswith(_DEVICES)}

    junit = os.path.expandvars(getattr(option, "xmlpath", None) or "")
    reports = places(option.eai_json, option.eai_html, option.eai_markdown, junit)
    inputs = option.eai_config, option.eai_suite, option.eai_reference, option.eai_save_reference
    for path in reports - places(*inputs, "endpoints.yaml"):
        with suppress(OSError):  # the check of the outputs says what is wrong with it
            if os.path.isfile(path) and os.access(path, os.W_OK) and not _is_a_reference(path):
                os.truncate(path, 0)  # a mounted file cannot be removed
                os.unlink(path)


def _is_a_reference(path: str) -> bool:
    """One that is named by mistake is refused later, and must be whole by then."""
    try:
        found = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(found, dict) and "served_model" in found and "endpoints" not in found
