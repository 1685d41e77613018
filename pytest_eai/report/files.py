"""Writes a report where the user asked for it."""

from pathlib import Path

from pytest_eai.records.errors import UsageError


def write_report(path: Path, text: str) -> None:
    # In place, not by renaming: the path may be /dev/stdout or a CI runner's mounted file.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise UsageError(f"cannot write the report {path}: {error.strerror}") from error
