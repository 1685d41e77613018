"""What the commands that read the store have in common."""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path

from pytest_eai.records.errors import UsageError
from pytest_eai.report.text import printable
from pytest_eai.store.store import Store, StoredAttempt

ATTEMPT_ID = "ENDPOINT/EVAL/TASK/REPEAT[@RUN]"
DEFAULT_DIRECTORY = Path(".eai")


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--eai-dir",
        "--dir",
        dest="directory",
        type=Path,
        default=DEFAULT_DIRECTORY,
        metavar="DIR",
        help="the store (default: .eai)",
    )


def add_attempt_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", dest="run_id", type=int, metavar="RUN", help="default: the latest that has it")
    add("--full", action="store_true", help="do not shorten what is long")
    add("--reveal", action="store_true", help="print confidential (HLE) text; only to a terminal")


def store_option(arguments: argparse.Namespace) -> str | None:
    return None if arguments.directory == DEFAULT_DIRECTORY else str(arguments.directory)


def has_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def open_store(arguments: argparse.Namespace) -> closing[Store]:
    return closing(Store(arguments.directory, create=False))


def find_attempt(store: Store, attempt_id: str, run_id: int | None) -> StoredAttempt:
    if attempt := store.attempt(attempt_id, run_id):
        return attempt
    where = "No stored run has the" if run_id is None else f"Run {run_id} has no"
    raise UsageError(
        printable(f"{where} attempt {attempt_id!r}. An id is {ATTEMPT_ID}, and ")
        + "`eai show ENDPOINT` lists some. Attempts that were never sent, and those of a saved "
        "reference, are not in the store."
    )


def may_print_text(attempt: StoredAttempt, *, reveal: bool) -> bool:
    """Confidential text must not reach a file or a CI log, from where it could be trained on."""
    if attempt.confidential and reveal and not sys.stdout.isatty():
        raise UsageError(
            f"The text of {attempt.result.key.eval} is confidential: --reveal prints it only to a "
            "terminal, not to a pipe, a file or a log."
        )
    return reveal or not attempt.confidential


def say(text: str) -> None:
    """Print anyone's words, in whatever characters the output can carry."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
