"""Saves a reference to a file, and reads it back if it fits the run at hand."""

import os
from datetime import datetime, timedelta, timezone
from pathlib import Path

from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import EvalInfo, Measurement, Run, SuiteInfo
from pytest_eai.records.values import JsonObject
from pytest_eai.store.codec import Malformed, decode, dumps, loads
from pytest_eai.store.reference_format import (
    FORMAT,
    SavedEval,
    SavedReference,
    checksum_of,
    to_measurement,
    to_saved,
    to_text,
)

_SAVE_AGAIN = "save a new one with --eai-save-reference"
_CLOCKS_MAY_DIFFER = timedelta(hours=1)


def write_reference(path: Path, run: Run) -> None:
    """Replace `path` whole, or not at all."""
    if run.reference is None:
        raise UsageError("This run has no reference to save.")
    text = to_text(to_saved(run, run.reference))
    target = path.resolve()  # so that a link stays one
    draft = target.parent / f".{target.name}.{os.getpid()}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot save the reference to {path}: {error.strerror}.") from error


def read_reference(path: Path, model: str, suite: SuiteInfo | None) -> Measurement:
    """With no suite, as for the drift probe, only the model has to match."""
    try:
        document = loads(JsonObject, path.read_bytes())  # json takes a BOM in bytes
        saved = _parse(document, path)
        measurement = to_measurement(saved, path.name)
        # Files from before the checksum have none.
        if "checksum" in document and document["checksum"] != checksum_of(document):
            raise Malformed("its checksum shows a change, and only setup and note may be edited")
    except OSError as error:
        raise UsageError(f"Cannot read the saved reference {path}: {error.strerror}.") from error
    except Malformed as error:
        raise UsageError(
            f"{path} is damaged, or is not a saved reference ({error}). "
            f"Restore it, or {_SAVE_AGAIN}."
        ) from error
    if saved.date > datetime.now(timezone.utc) + _CLOCKS_MAY_DIFFER:
        raise UsageError(
            f"The saved reference {path} is dated {saved.date.isoformat()}, which is in the "
            f"future. Check this machine's clock, or {_SAVE_AGAIN}."
        )
    if saved.model != model:
        differences = [f"the model is {saved.model!r} there and {model!r} here"]
    else:
        differences = _differences(saved, suite) if suite else []
    if differences:
        raise UsageError(
            f"The saved reference {path} does not fit this run: {'; '.join(differences)}. "
            f"Use what it was measured with, or {_SAVE_AGAIN}."
        )
    return measurement


def holds_outcomes(path: Path) -> bool:
    try:
        return bool(_parse(loads(JsonObject, path.read_bytes()), path).evals)
    except (OSError, Malformed):
        return False


def _parse(document: JsonObject, path: Path) -> SavedReference:
    found = document.get("format")
    if isinstance(found, int) and found > FORMAT:
        raise UsageError(
            f"{path} has format {found}, and this version of pytest-eai reads up to {FORMAT}. "
            "Upgrade pytest-eai."
        )
    saved = decode(SavedReference, document)
    evals = tuple(
        EvalInfo(n, e.kind, 0, (), fingerprint=e.fingerprint) for n, e in saved.evals.items()
    )
    parts = SuiteInfo("", "", evals, judge=saved.suite.judge, sampling=saved.suite.sampling)
    if parts.fingerprint != saved.suite.fingerprint:
        raise Malformed("its fingerprint is not that of its evals, judge and sampling")
    return saved


def _differences(saved: SavedReference, suite: SuiteInfo) -> list[str]:
    if not saved.evals:
        return ["it holds no tasks, and serves only the check that saved it"]
    names = [info.name for info in suite.evals]
    found = []
    if set(names) != set(saved.evals):
        found.append(
            f"the evals are {', '.join(saved.evals)} there (suite {saved.suite.name} "
            f"{saved.suite.version}) and {', '.join(names)} here"
        )
    # An eval that --eai-eval leaves out is not loaded, and its judge may not be known.
    loaded = [info for info in suite.evals if info.tasks]
    for info in loaded:
        if info.name in saved.evals:
            found += _eval_differences(saved.evals[info.name], info)
    if suite.judge or len(loaded) == len(suite.evals):
        found += _setting_differences("the judge's", saved.suite.judge, suite.judge)
    return found + _setting_differences("the sampling's", saved.suite.sampling, suite.sampling)


def _eval_differences(saved: SavedEval, info: EvalInfo) -> list[str]:
    ids = {task.id for task in info.tasks}
    lone = {"there": saved.tasks.keys() - ids, "here": ids - saved.tasks.keys()}
    counts = [f"{len(v)} only {side}, such as {min(v)!r}" for side, v in lone.items() if v]
    if counts:
        return [f"the tasks of {info.name} differ ({' and '.join(counts)})"]
    if saved.kind != info.kind:
        return [f"the kind of {info.name} is {saved.kind} there and {info.kind} here"]
    if saved.fingerprint != info.fingerprint:
        return [f"{info.name} has the same task ids, but other data, prompts or grading"]
    return []


def _setting_differences(
    whose: str, there: JsonObject | None, here: JsonObject | None
) -> list[str]:
    # Through JSON, as the saved side went: a tuple here is a list there.
    there, here = there or {}, loads(JsonObject, dumps(here or {}))
    return [
        f"{whose} {name} is {dumps(there.get(name))} there and {dumps(here.get(name))} here"
        for name in sorted(there.keys() | here.keys())
        if there.get(name) != here.get(name)
    ]
