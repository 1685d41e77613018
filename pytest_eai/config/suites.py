"""Suite files: the shipped ones and users' own have the same format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_eai.config.fields import Count, Line, Name, SentObject
from pytest_eai.config.files import SHIPPED, named_file
from pytest_eai.config.places import Place
from pytest_eai.config.validation import Entry, validated
from pytest_eai.config.yaml_file import read_yaml
from pytest_eai.records.suite import EvalSpec, SuiteSpec

DEFAULT_SUITE = "v1.0"

_AS_AN_OPTION = Place("the suite")


class EvalEntry(Entry):
    """One eval: tasks of one kind, and how often each is repeated."""

    name: Name = Field(description="Its name in reports and test ids.")
    kind: Line = Field(description="exact-answer, tool-calls, bfcl, hle, aa-lcr, or a plugin's.")
    repeats: Count = Field(description="Attempts at each task. A verdict needs two or more.")
    weight: float = Field(
        default=1.0, gt=0, le=1_000_000, description="Its share of the composite."
    )
    file: Line | None = Field(default=None, description="Its tasks, relative to this file.")
    ids: list[Line] | None = Field(default=None, min_length=1, description="Only these tasks.")
    options: SentObject = Field(default={}, description="Settings of its kind.")


class SuiteFile(Entry):
    """A set of evals that pytest-eai scores together."""

    name: Line | None = Field(default=None, description="Default: the file's name.")
    version: Line = Field(default="1", description="Shown in reports.")
    role: Literal["index", "smoke", "custom"] = Field(
        default="custom", description="What reports call it. Only shipped suites can be the Index."
    )
    evals: list[EvalEntry] = Field(min_length=1, description="Its evals, in the reports' order.")


def read_suite(
    name_or_file: str, datasets: dict[str, Path] | None = None, named_at: Place = _AS_AN_OPTION
) -> SuiteSpec:
    path = named_file(name_or_file, SHIPPED, "suite", named_at)
    data, place = read_yaml(path)
    file = validated(SuiteFile, data, place)
    if file.role == "index" and path.resolve().parent != SHIPPED:
        raise (place / "role").error("only a shipped suite can be the Index. Remove this line")
    _refuse_twice([entry.name for entry in file.evals], "eval name", place / "evals")
    evals = tuple(
        _eval_spec(entry, place / "evals" / position, datasets or {})
        for position, entry in enumerate(file.evals)
    )
    return SuiteSpec(file.name or path.stem, file.version, evals, file.role)


def _eval_spec(entry: EvalEntry, place: Place, datasets: dict[str, Path]) -> EvalSpec:
    _refuse_twice(entry.ids or (), "task id", place / "ids")
    return EvalSpec(
        name=entry.name,
        kind=entry.kind,
        repeats=entry.repeats,
        weight=entry.weight,
        file=(place / "file").resolve(entry.file) if entry.file else None,
        ids=tuple(entry.ids) if entry.ids else None,
        options=entry.options,
        datasets=datasets,
        place=str(place),
    )


def _refuse_twice(names: Sequence[str], what: str, place: Place) -> None:
    seen: set[str] = set()
    for position, name in enumerate(names):
        if name in seen:
            raise (place / position).error(f"the {what} {name!r} is given twice")
        seen.add(name)
