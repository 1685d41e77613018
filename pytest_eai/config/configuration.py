"""A checked endpoints.yaml. Each part reads its variables only when it is asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_eai.config.endpoints import Variables, make_endpoint
from pytest_eai.config.endpoints_file import (
    FILE_NAME,
    EndpointEntry,
    EndpointsFile,
    ModelEntry,
)
from pytest_eai.config.places import Place, suggestion
from pytest_eai.config.profiles import default_profile, read_profile
from pytest_eai.config.suites import DEFAULT_SUITE, read_suite
from pytest_eai.config.validation import validated
from pytest_eai.config.yaml_file import read_yaml
from pytest_eai.records.endpoint import Endpoint, Profile
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE
from pytest_eai.records.suite import SuiteSpec

_JUDGE_MODEL = "gpt-5.6-luna"
_JUDGE_KEY = "OPENAI_API_KEY"
_JUDGE_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Configuration:
    file: EndpointsFile
    place: Place
    offline: bool  # nothing will be sent, so an endpoint's variables may be unset
    absent_from: Sequence[Path] | None = (
        None  # the folders that were searched, if none has the file
    )

    @classmethod
    def read(
        cls, given: Path | None, search_dirs: Sequence[Path], *, offline: bool = False
    ) -> "Configuration":
        path = given or next(filter(os.path.exists, (d / FILE_NAME for d in search_dirs)), None)
        if path is None:
            return cls(EndpointsFile(), Place(FILE_NAME), offline, search_dirs)
        data, place = read_yaml(path)
        return cls(validated(EndpointsFile, data, place), place, offline)

    def require_file(self) -> None:
        if self.absent_from is not None:
            folders = " or ".join(dict.fromkeys(map(str, self.absent_from)))
            raise UsageError(
                f"There is no {FILE_NAME} in {folders}. Write one with `eai init`, "
                "name one with --eai-config, or give --eai-base-url."
            )

    def require_model(self, model: str) -> None:
        self.require_file()
        if model not in self.file.models:
            advice = suggestion(model, self.file.models)
            raise (self.place / "models").error(f"there is no model {model!r}. {advice}")

    def suite(self, model: str, chosen: str | None) -> SuiteSpec:
        entry, place = self._model(model)
        if chosen is not None:
            suite = read_suite(chosen, named_at=Place("--eai-suite"))
        else:
            name = Variables().fill(entry.suite or DEFAULT_SUITE, place / "suite")
            suite = read_suite(name, named_at=place / "suite")
        return self.with_local_copies(suite)

    def names_suite(self, model: str) -> bool:
        return self._model(model)[0].suite is not None

    def profile(self, model: str, chosen: str | None = None) -> Profile:
        entry, place = self._model(model)
        if chosen is not None:
            return read_profile(chosen, Place("--eai-profile"))
        if entry.profile is None:
            return default_profile(model)
        return read_profile(Variables().fill(entry.profile, place / "profile"), place / "profile")

    def has_live_reference(self, model: str) -> bool:
        return isinstance(self._model(model)[0].reference, EndpointEntry)

    def reference(self, model: str) -> Endpoint | Path | None:
        entry, place = self._model(model)
        place /= REFERENCE
        if isinstance(entry.reference, str):
            return self._saved_reference(entry.reference, place)
        if entry.reference is None:
            return None
        return replace(self._make(entry.reference, place, REFERENCE, model), gate=False)

    def live_reference(self, model: str) -> Endpoint:
        if isinstance(reference := self.reference(model), Endpoint):
            return reference
        place = self.place / "models" / model / REFERENCE
        raise place.error("a live reference is needed here: an entry with a `base_url`")

    def endpoint(self, model: str, name: str) -> Endpoint:
        entry, place = self._model(model)
        place /= "endpoints"
        if name not in entry.endpoints:
            raise place.error(f"there is no endpoint {name!r}. {suggestion(name, entry.endpoints)}")
        return self._make(entry.endpoints[name], place / name, name, model)

    def endpoints(self, model: str) -> tuple[Endpoint, ...]:
        entry, place = self._model(model)
        if not entry.endpoints:
            raise place.error("the model has no `endpoints`. Add one, or give --eai-base-url")
        return tuple(self.endpoint(model, name) for name in entry.endpoints)

    def judge(self, has_own_tasks: bool = False) -> Endpoint:
        if self.file.judge:
            judge = self._make(self.file.judge, self.place / "judge", "judge", _JUDGE_MODEL)
            if judge.api != "chat":
                raise (self.place / "judge").error(f"a judge's API is chat, not {judge.api}")
            return judge
        if has_own_tasks and not self.offline:
            raise UsageError(
                "This suite needs a judge. Your own tasks go only to one that you name: add "
                f"`judge` to {self.place.file}, with its `base_url`, `model` and `api_key_env`."
            )
        if not (self.offline or os.environ.get(_JUDGE_KEY, "").strip()):
            raise UsageError(
                f"This suite needs a judge. Set {_JUDGE_KEY} to use {_JUDGE_MODEL} at OpenAI, "
                f"or name another under `judge` in {self.place.file}."
            )
        entry = EndpointEntry(base_url=_JUDGE_URL, api_key_env=_JUDGE_KEY)
        return self._make(entry, Place("the default judge"), "judge", _JUDGE_MODEL)

    def with_local_copies(self, suite: SuiteSpec) -> SuiteSpec:
        """An unset variable in a data set's path matters only if this suite reads it."""
        given = self.file.datasets.model_dump(by_alias=True) if self.file.datasets else {}
        place, kinds = self.place / "datasets", {spec.kind for spec in suite.evals}
        datasets = {
            name: (place / name).resolve(Variables().fill(path, place / name))
            for name, path in given.items()
            if path and name in kinds
        }
        return replace(suite, evals=tuple(replace(e, datasets=datasets) for e in suite.evals))

    def _model(self, model: str) -> tuple[ModelEntry, Place]:
        return self.file.models.get(model) or ModelEntry(), self.place / "models" / model

    def _make(self, entry: EndpointEntry, place: Place, name: str, model: str) -> Endpoint:
        return make_endpoint(entry, place, name=name, model=model, offline=self.offline)

    def _saved_reference(self, written: str, place: Place) -> Path | None:
        variables = Variables(optional=self.offline)
        path = variables.fill(written, place)
        if "://" in path:
            raise place.error("text here is a saved reference's path. Put a URL under `base_url`")
        return None if variables.any_unset else place.resolve(path)
